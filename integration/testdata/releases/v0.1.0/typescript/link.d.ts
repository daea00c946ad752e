import type { SocketClass } from "./types.js";
import { type Frame, type Welcome } from "./wire.js";
export declare const CLOSE_SILENT = 4000;
export declare const CLOSE_UNAUTHORIZED = 4001;
export declare class Link {
    #private;
    readonly url: string;
    readonly token: string | undefined;
    readonly heartbeatMs: number;
    readonly ended: AbortSignal;
    readonly welcomed: Promise<Welcome>;
    retryAfterMs: number;
    onFrames: (frames: Frame[], bytesEach: number) => void;
    onBeat: () => void;
    constructor(WebSocket: SocketClass, url: string, token: string | undefined, heartbeatMs: number);
    send(frame: object | string): void;
    check(): void;
    fail(cause: Error, code?: number): void;
}
