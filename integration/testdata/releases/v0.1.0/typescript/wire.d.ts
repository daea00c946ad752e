import { GaplessError } from "./errors.js";
import type { Cursor, GaplessEvent } from "./types.js";
export interface Position {
    id: number;
    ts: number;
}
export interface Limits {
    max_event_bytes: number;
    max_message_bytes: number;
    max_in_flight: number;
    max_in_flight_bytes: number;
}
export interface Welcome {
    type: "WELCOME";
    features?: string[] | null;
    limits?: Partial<Limits> | null;
}
interface Refusal {
    code: string;
    message: string;
}
export type Answer = {
    ref: number;
} & (({
    type: "OK";
    duplicate?: boolean;
} & Position) | {
    type: "PAGE";
    events: GaplessEvent[] | null;
    more?: boolean;
    next: number;
    next_ts?: number;
} | ({
    type: "ERROR";
} & Refusal));
export type Delivery = {
    sub: number;
} & (({
    type: "EVENT";
} & GaplessEvent) | ({
    type: "SUBSCRIBED" | "SYNCED";
} & Position) | {
    type: "SYNC_REQUIRED";
    after: number;
    after_ts?: number;
    reason: string;
    dropped?: number;
} | ({
    type: "CLOSED";
} & Refusal));
export type Frame = Welcome | Answer | Delivery | {
    type: "HEARTBEAT";
};
export declare const isAnswer: (frame: Frame) => frame is Answer;
export declare function isWellFormed(frame: Frame | null): boolean;
export declare const errorIn: (frame: Refusal) => GaplessError;
export declare const formatCursor: ({ id, ts }: Position) => Cursor;
export declare function parseCursor(cursor: Cursor | number | null | undefined): Position | undefined;
export declare const afterFields: (at: Position | undefined) => {
    after: number;
    after_ts: number | undefined;
} | undefined;
export declare const byteLength: (text: string) => number;
export {};
