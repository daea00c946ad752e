import { badRequest, GaplessError } from "./errors.js";
import type { AccessChange, Cursor, Erasure, GaplessEvent } from "./types.js";
export declare const FEATURES: string[];
export declare const newestFeature: (access: unknown, state: unknown, removal: unknown) => "access" | "removal" | "state" | undefined;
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
    newest?: number;
}
interface PageFields {
    events: GaplessEvent[] | null;
    more?: boolean;
    next: number;
    next_ts?: number;
    erased?: Erasure[] | null;
    skipped?: boolean;
}
interface StreamListFields {
    list: {
        stream: string;
        events: number;
        bytes: number;
        newest: number;
        newest_ts: number;
    }[] | null;
    more?: boolean;
    next_stream?: string;
}
interface RosterFields {
    members: {
        member: string;
        data: unknown;
        since: number;
    }[];
    more?: boolean;
}
export type Answer = {
    ref: number;
} & (({
    type: "OK";
    duplicate?: boolean;
    member?: string;
} & Position) | ({
    type: "PAGE";
} & PageFields) | ({
    type: "STREAM_LIST";
} & StreamListFields) | ({
    type: "ROSTER";
} & RosterFields & Position) | ({
    type: "ERROR";
} & Refusal));
export type Delivery = {
    sub: number;
} & (({
    type: "EVENT" | "JOB";
} & GaplessEvent) | ({
    type: "ERASED";
} & Erasure) | ({
    type: "ACCESS";
} & Position & Partial<AccessChange>) | ({
    type: "SUBSCRIBED" | "SYNCED" | "SKIPPED" | "PROGRESS";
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
export declare const errorIn: ({ code, message, newest }: Refusal) => GaplessError;
export declare const formatCursor: ({ id, ts }: Position) => Cursor;
export declare function parseCursor(cursor: Cursor | number | null | undefined, refuse?: typeof badRequest): Position | undefined;
export declare const isWholeNumber: (value: unknown) => boolean;
export declare function parseSince(since: Date | number | null | undefined): number | undefined;
export declare const afterFields: (at: Position | undefined) => {
    after: number;
    after_ts: number | undefined;
} | undefined;
export declare const byteLength: (text: string) => number;
export {};
