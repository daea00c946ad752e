export type { Address } from "./address.js";
export { type Client, connect, type Patterns } from "./client.js";
export { isErasedBy } from "./erasure.js";
export { type ErrorCode, GaplessError } from "./errors.js";
export type { State, Stateful, StateListener } from "./status.js";
export type { Subscription } from "./subscription.js";
export type * from "./types.js";
