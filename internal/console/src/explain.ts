import { GaplessError } from "served:client.js";
import { typedToken } from "./relay.js";
import { describeRights } from "./rights.js";

export const hasCode = (error: unknown, ...codes: string[]) =>
  error instanceof GaplessError && codes.includes(error.code);

const sentence = (text: string) => `${text.charAt(0).toUpperCase()}${text.slice(1).replace(/\.$/, "")}.`;

function explainRefusedToken(message: string): string {
  if (!typedToken()) return "This relay needs a token. Paste one into Token, above; “gapless token” prints one.";
  const [, fate] = /(expired|revoked)/.exec(message) ?? [];
  const cause = fate ? `the token has ${fate === "revoked" ? "been revoked" : fate}` : message.split(/;| \(/)[0];
  return `${sentence(`${cause}`)} Paste another into Token, above.`;
}

/** Words an error for someone at this page. The remedies in the relay's messages are for those who write clients. */
export function explain(error: unknown): string {
  if (!(error instanceof GaplessError)) return sentence(error instanceof Error ? error.message : `${error}`);
  const [cause = "", ...remedies] = error.message.split("; ");
  switch (error.code) {
    case "unauthorized":
      return explainRefusedToken(error.message);
    case "connection_failed":
      return "The relay is unreachable.";
    case "forbidden":
      return sentence(cause);
    case "cursor_expired":
    case "cursor_invalid":
      return `Events were missed and cannot be repaired (${error.code}). Follow starts again from now.`;
    case "repair_failed":
      return `Repairs of a gap make no progress (${error.code}).`;
    default:
      return sentence([cause, ...remedies.filter((remedy) => !/HELLO|(^|\s)--\w/.test(remedy))].join("; "));
  }
}

/** Adds to a refusal what the token does allow, which takes a request. */
export async function explainWithRights(error: unknown): Promise<string> {
  return hasCode(error, "forbidden") ? `${explain(error)} ${await describeRights()}`.trim() : explain(error);
}
