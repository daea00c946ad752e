import type { Connection } from "./connection.js";
import { Inbox } from "./inbox.js";
import { Status } from "./status.js";
import type { Stats, SubscribeOptions } from "./types.js";
import { type Delivery, type Position } from "./wire.js";
export interface Host {
    connection: Connection | undefined;
    lastReplayActivity: number;
    readonly routes: Map<number, SubscriptionState>;
    readonly bufferBytes: number;
    readonly stats: Stats;
    nextRef(): number;
    stateChanged(subscription: SubscriptionState): void;
}
export interface Start {
    after?: Position | undefined;
    since?: number | undefined;
    last?: number | undefined;
    from?: string | undefined;
}
export declare class SubscriptionState extends Status {
    #private;
    readonly host: Host;
    readonly streams: readonly string[];
    readonly start: Start;
    inbox: Inbox;
    started: boolean;
    received: Position;
    firstReplayEnd: number;
    wake: () => void;
    constructor(host: Host, streams: readonly string[], start: Start, { skipRemoved, firstReplay, latest, allowed }: SubscribeOptions);
    sendDueRequest(): void;
    handle(frame: Delivery, textBytes: number): void;
    checkTimeout(): void;
    reportLag(): void;
    resume(): void;
    disconnect(): void;
    end(cause?: Error): void;
}
