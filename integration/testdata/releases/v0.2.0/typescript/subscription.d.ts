import type { Stateful } from "./status.js";
import type { SubscriptionState } from "./subscription-state.js";
import type { Cursor, GaplessEvent, SubscribeOptions } from "./types.js";
export interface Subscription<Data = unknown> extends Stateful, AsyncIterable<GaplessEvent<Data>> {
    readonly cursor: Cursor;
    readonly firstReplay: boolean;
    readonly buffered: number;
    events(options?: {
        signal?: AbortSignal | undefined;
    }): AsyncGenerator<GaplessEvent<Data>, void>;
    close(): void;
}
export declare function startSubscription<Data>(subscription: SubscriptionState, options: SubscribeOptions): Promise<Subscription<Data>>;
