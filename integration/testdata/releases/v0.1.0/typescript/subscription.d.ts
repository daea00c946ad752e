import type { Feed } from "./feed.js";
import type { Stateful } from "./status.js";
import type { Cursor, GaplessEvent, SubscribeOptions } from "./types.js";
export interface Subscription<Data = unknown> extends Stateful, AsyncIterable<GaplessEvent<Data>> {
    readonly cursor: Cursor;
    readonly buffered: number;
    events(options?: {
        signal?: AbortSignal | undefined;
    }): AsyncGenerator<GaplessEvent<Data>, void>;
    close(): void;
}
export declare function follow<Data>(feed: Feed, options: SubscribeOptions): Promise<Subscription<Data>>;
