import type { SocketClass } from "./types.js";
import { type Frame, type Welcome } from "./wire.js";
export declare class Connection {
    #private;
    readonly url: string;
    readonly token: string | undefined;
    readonly heartbeatMs: number;
    readonly ended: AbortSignal;
    readonly welcomed: Promise<Welcome>;
    retryAfterMs: number;
    onFrames: (frames: Frame[], bytesEach: number) => void;
    constructor(WebSocket: SocketClass, url: string, token: string | undefined, heartbeatMs: number);
    offers(feature: string): boolean;
    send(frame: object | string): void;
    flush(): void;
    check(): void;
    fail(cause: Error, code?: number): void;
}
