import type { Address } from "./address.js";
import type { Stateful } from "./status.js";
import { type Subscription } from "./subscription.js";
import type { ClientOptions, GaplessEvent, HistoryEventsOptions, HistoryOptions, Page, PublishOptions, Receipt, Stats, SubscribeOptions } from "./types.js";
export type Patterns = string | readonly string[];
export interface Client extends Stateful {
    readonly stats: Stats;
    publish(stream: string, data: unknown, options?: PublishOptions): Promise<Receipt>;
    subscribe<Data = unknown>(patterns: Patterns, options?: SubscribeOptions): Promise<Subscription<Data>>;
    history<Data = unknown>(patterns: Patterns, options?: HistoryOptions): Promise<Page<Data>>;
    historyEvents<Data = unknown>(patterns: Patterns, options?: HistoryEventsOptions): AsyncGenerator<GaplessEvent<Data>, void>;
    refreshToken(options?: {
        signal?: AbortSignal | undefined;
    }): Promise<void>;
    close(): void;
}
export declare function connect(address: Address, options?: ClientOptions): Promise<Client>;
