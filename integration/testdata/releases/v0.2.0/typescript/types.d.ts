export type Cursor = string;
export interface GaplessEvent<Data = unknown> {
    id: number;
    ts: number;
    stream: string;
    data: Data;
    from?: string;
    final?: boolean;
}
export interface Erasure {
    id: number;
    ts: number;
    stream: string;
    ids?: number[];
    through?: number;
}
export interface AccessChange {
    id: number;
    ts: number;
    added: string[];
    removed: string[];
    reset?: boolean;
}
export interface Socket {
    send(text: string): void;
    close(code?: number): void;
    addEventListener(type: "open" | "error", listener: (event: object) => void): void;
    addEventListener(type: "message", listener: (event: {
        data: unknown;
    }) => void): void;
    addEventListener(type: "close", listener: (event: {
        code: number;
        reason: string;
    }) => void): void;
}
export type SocketClass = new (url: string) => Socket;
export interface ClientOptions {
    token?: string | ((signal: AbortSignal) => string | Promise<string>) | undefined;
    WebSocket?: SocketClass | undefined;
    heartbeatMs?: number | undefined;
    bufferBytes?: number | undefined;
    queueBytes?: number | undefined;
    keepTrying?: boolean | undefined;
    signal?: AbortSignal | undefined;
}
export interface PublishOptions {
    key?: string | undefined;
    ephemeral?: boolean | undefined;
    expect?: number | undefined;
    final?: boolean | undefined;
    signal?: AbortSignal | undefined;
}
export interface Receipt {
    id: number;
    ts: number;
    duplicate: boolean;
}
export interface SubscribeOptions {
    after?: Cursor | number | null | undefined;
    since?: Date | number | null | undefined;
    last?: number | undefined;
    from?: "now" | "earliest" | undefined;
    latest?: boolean | undefined;
    allowed?: boolean | undefined;
    skipRemoved?: boolean | undefined;
    firstReplay?: boolean | undefined;
    onErased?: ((erasure: Erasure) => unknown) | undefined;
    onSkipped?: ((through: Cursor) => unknown) | undefined;
    onAccess?: ((change: AccessChange) => unknown) | undefined;
    onCheckpoint?: ((cursor: Cursor) => unknown) | undefined;
    onEphemeralLoss?: (() => void) | undefined;
    signal?: AbortSignal | undefined;
}
export interface HistoryOptions {
    after?: Cursor | number | null | undefined;
    since?: Date | number | null | undefined;
    before?: Cursor | number | null | undefined;
    reverse?: boolean | undefined;
    latest?: boolean | undefined;
    allowed?: boolean | undefined;
    limit?: number | undefined;
    skipRemoved?: boolean | undefined;
    signal?: AbortSignal | undefined;
}
export interface HistoryEventsOptions extends HistoryOptions {
    onErased?: ((erasure: Erasure) => unknown) | undefined;
    onSkipped?: (() => unknown) | undefined;
}
export interface Page<Data = unknown> {
    events: GaplessEvent<Data>[];
    more: boolean;
    next: Cursor;
    erased?: Erasure[];
    skipped?: boolean;
}
export interface Stats {
    events: number;
    signals: number;
    dropped: number;
    overflows: number;
    repairs: number;
    reconnects: number;
}
