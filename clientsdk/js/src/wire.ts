import { badRequest, GaplessError } from "./errors.js";
import type { AccessChange, Cursor, Erasure, GaplessEvent } from "./types.js";

/** What the client lists in HELLO. */
export const FEATURES = ["sync", "removal", "access", "consumers"];

/** The one feature that a read must find listed. A relay that offers it offers the older ones too. */
export const newestFeature = (access: unknown, state: unknown, removal: unknown) =>
  access ? "access" : state ? "state" : removal ? "removal" : undefined;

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
  list: { stream: string; events: number; bytes: number; newest: number; newest_ts: number }[] | null;
  more?: boolean;
  next_stream?: string;
}

interface RosterFields {
  members: { member: string; data: unknown; since: number }[];
  more?: boolean;
}

export type Answer = { ref: number } & (
  | ({ type: "OK"; duplicate?: boolean; member?: string } & Position)
  | ({ type: "PAGE" } & PageFields)
  | ({ type: "STREAM_LIST" } & StreamListFields)
  | ({ type: "ROSTER" } & RosterFields & Position)
  | ({ type: "ERROR" } & Refusal)
);

export type Delivery = { sub: number } & (
  | ({ type: "EVENT" | "JOB" } & GaplessEvent)
  | ({ type: "ERASED" } & Erasure)
  | ({ type: "ACCESS" } & Position & Partial<AccessChange>)
  | ({ type: "SUBSCRIBED" | "SYNCED" | "SKIPPED" | "PROGRESS" } & Position)
  | { type: "SYNC_REQUIRED"; after: number; after_ts?: number; reason: string; dropped?: number }
  | ({ type: "CLOSED" } & Refusal)
);

export type Frame = Welcome | Answer | Delivery | { type: "HEARTBEAT" };

export const isAnswer = (frame: Frame): frame is Answer =>
  ["OK", "PAGE", "STREAM_LIST", "ROSTER", "ERROR"].includes(frame.type);

/** Checks the fields that move a cursor or reach the application. */
export function isWellFormed(frame: Frame | null): boolean {
  switch (frame?.type) {
    case "EVENT":
    case "JOB":
      return Number.isInteger(frame.id) && typeof frame.stream === "string" && frame.data !== undefined;
    case "ERASED":
      return Number.isInteger(frame.id) && typeof frame.stream === "string" && Array.isArray(frame.ids ?? []);
    case "SUBSCRIBED":
    case "SYNCED":
    case "SKIPPED":
    case "PROGRESS":
    case "ACCESS":
      return Number.isInteger(frame.id);
    case "SYNC_REQUIRED":
      return Number.isInteger(frame.after);
    default:
      return typeof frame?.type === "string";
  }
}

export const errorIn = ({ code, message, newest }: Refusal): GaplessError =>
  Object.assign(new GaplessError(code, message), code === "conflict" && { newest });

export const formatCursor = ({ id, ts }: Position): Cursor => (ts ? `${id}-${ts}` : `${id}`);

export function parseCursor(cursor: Cursor | number | null | undefined, refuse = badRequest): Position | undefined {
  if (cursor == null) return undefined;
  const [, id, ts = 0] = /^(\d+)(?:-(\d+))?$/.exec(`${cursor}`.trim()) ?? [];
  const position = { id: Number(id), ts: Number(ts) };
  if (Number.isSafeInteger(position.id) && Number.isSafeInteger(position.ts)) return position;
  throw refuse(`"${cursor}" is not a cursor; use a subscription's cursor or a durable event's id`);
}

/** JSON would turn NaN and Infinity into null, which a relay may take for a field that was left out. */
export const isWholeNumber = (value: unknown): boolean => Number.isSafeInteger(value) && (value as number) >= 0;

/** Returns microseconds. A number that reads as today's seconds or milliseconds would silently mean 1970. */
export function parseSince(since: Date | number | null | undefined): number | undefined {
  if (since == null) return undefined;
  const time = since instanceof Date ? +since * 1000 : since;
  if (isWholeNumber(time) && (time !== since || time < 1e9 || time > 1e14)) return time;
  throw badRequest(`since is ${since}; use a Date, or microseconds as in an event's ts`);
}

export const afterFields = (at: Position | undefined) => at && { after: at.id, after_ts: at.ts || undefined };

const encoder = new TextEncoder();
export const byteLength = (text: string) => encoder.encode(text).length;
