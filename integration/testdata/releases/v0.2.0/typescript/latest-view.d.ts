import type { Client, Patterns } from "./client.js";
import type { State } from "./status.js";
import type { GaplessEvent } from "./types.js";
export interface LatestOptions {
    allowed?: boolean | undefined;
    signal?: AbortSignal | undefined;
}
export interface LatestView<Data = unknown> {
    readonly events: ReadonlyMap<string, GaplessEvent<Data>>;
    readonly ready: boolean;
    readonly state: State;
    readonly cause: Error | undefined;
    readonly onChange: (listener: (streams: ReadonlySet<string>) => void) => () => void;
    close(): void;
}
export declare function latest<Data = unknown>(client: Client, patterns: Patterns, options?: LatestOptions): LatestView<Data>;
