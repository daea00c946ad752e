import type { GaplessEvent } from "./types.js";
import type { Position } from "./wire.js";
export interface Item {
    event?: GaplessEvent;
    position: Position;
    bytes: number;
    loss?: boolean;
    next?: Item;
}
export declare class Inbox {
    #private;
    events: number;
    bytes: number;
    add(item: Item): void;
    take(): Item | undefined;
}
