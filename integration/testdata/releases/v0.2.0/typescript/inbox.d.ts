import type { AccessChange, Erasure, GaplessEvent } from "./types.js";
import type { Position } from "./wire.js";
export interface Item {
    event?: GaplessEvent;
    erasure?: Erasure;
    skipped?: Position;
    access?: AccessChange;
    position: Position;
    bytes: number;
    loss?: boolean;
    arrived?: number;
    next?: Item;
}
export declare class Inbox {
    #private;
    events: number;
    bytes: number;
    accessBytes: number;
    first: Item | undefined;
    add(item: Item): void;
    take(): Item | undefined;
    erase(erasure: Erasure): void;
}
