import type { Cursor, GaplessEvent } from "./types.js";
export interface Job<Data = unknown> {
    event: GaplessEvent<Data>;
    attempt: number;
    receipt: string;
    signal: AbortSignal;
}
export type Handler<Data = unknown> = (job: Job<Data>) => unknown;
export interface ConsumeOptions<Data = unknown> {
    from?: "now" | "earliest" | undefined;
    after?: Cursor | number | undefined;
    partitions?: number | undefined;
    maxAttempts?: number | undefined;
    concurrency?: number | undefined;
    signal?: AbortSignal | undefined;
    stopTimeoutMs?: number | undefined;
    onStart?: (() => void) | undefined;
    onError?: ((error: unknown, job?: Job<Data>) => void) | undefined;
}
