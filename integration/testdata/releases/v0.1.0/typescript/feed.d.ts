import { Inbox } from "./inbox.js";
import type { Link } from "./link.js";
import { Status } from "./status.js";
import type { Stats } from "./types.js";
import { type Delivery, type Position } from "./wire.js";
export interface Host {
    link: Link | undefined;
    syncs: boolean;
    readonly routes: Map<number, Feed>;
    readonly bufferBytes: number;
    readonly stats: Stats;
    nextRef(): number;
    stateChanged(feed: Feed): void;
}
export interface Start {
    after?: Position | undefined;
    last?: number | undefined;
    from?: string | undefined;
}
export declare class Feed extends Status {
    #private;
    readonly host: Host;
    readonly streams: readonly string[];
    readonly start: Start;
    inbox: Inbox;
    started: boolean;
    received: Position;
    wake: () => void;
    constructor(host: Host, streams: readonly string[], start: Start);
    proceed(): void;
    handle(frame: Delivery, bytes: number): void;
    checkAnswered(): void;
    resume(): void;
    disconnect(): void;
    end(cause?: Error): void;
}
