import type { Patterns } from "./client.js";
import { type StateAndCause } from "./react-client.js";
import type { GaplessEvent, SubscribeOptions } from "./types.js";
export type SubscriptionOptions = Omit<SubscribeOptions, "signal">;
export interface EventsOptions extends SubscriptionOptions {
    keep?: number | undefined;
}
export declare function useSubscription<Data = unknown>(patterns: Patterns | null | undefined, onEvent: (event: GaplessEvent<Data>) => unknown, options?: SubscriptionOptions): StateAndCause;
export declare function useEvents<Data = unknown>(patterns: Patterns | null | undefined, { keep, ...options }?: EventsOptions): StateAndCause & {
    events: readonly GaplessEvent<Data>[];
};
