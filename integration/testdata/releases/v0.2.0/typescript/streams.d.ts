import type { Client, Patterns } from "./client.js";
export interface EraseOptions {
    signal?: AbortSignal | undefined;
}
export interface ListOptions {
    after?: string | undefined;
    limit?: number | undefined;
    signal?: AbortSignal | undefined;
}
export interface StreamInfo {
    stream: string;
    events: number;
    bytes: number;
    newest: number;
    newestTs: number;
}
export interface StreamList {
    streams: StreamInfo[];
    more: boolean;
    next: string;
}
export declare function erase(client: Client, stream: string, id: number, { signal }?: EraseOptions): Promise<void>;
export declare function eraseStream(client: Client, stream: string, { signal }?: EraseOptions): Promise<void>;
export declare function listStreams(client: Client, patterns: Patterns, options?: ListOptions): Promise<StreamList>;
