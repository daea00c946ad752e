// How the package's other entry points reach a client's session, so that the main one need not hold their code.
import type { badRequest } from "./errors.js";
import type { Requests } from "./requests.js";

/** A registered symbol, since the modules that a relay serves are bundled apart and share no variable. */
export const INTERNALS = Symbol.for("gapless.internals");

export interface Internals {
  submit: Requests["submit"];
  /** Makes an error of the client's own class, which `instanceof` finds. */
  badRequest: typeof badRequest;
}
