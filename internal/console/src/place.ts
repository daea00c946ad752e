import { localTime, utcTime } from "./format.js";

/** Somewhere in the log: an event's id, or a time in RFC 3339. */
export type Place = number | string;

const UNIT_SECONDS: Record<string, number> = { s: 1, m: 60, h: 3600, d: 86_400 };
const ID = /^#?(\d{1,15})(?:-\d{16})?$/;
const AGO = /^-?(\d{1,5}) ?(s|sec|seconds?|m|min|minutes?|h|hours?|d|days?)(?: ago)?$/i;
const TIME =
  /^(\d{4}-\d\d-\d\d)?[T ]?(?:(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,9}))?)?)? ?(Z|UTC|[+-]\d\d(?::?\d\d)?)?$/i;

function microsOf(text: string): number {
  if (/^\d{16}$/.test(text)) return Number(text);
  const [, count, unit] = AGO.exec(text) ?? [];
  if (unit) return (Date.now() - Number(count) * Number(UNIT_SECONDS[unit.charAt(0).toLowerCase()]) * 1000) * 1000;

  const [, date, hour, minute = "00", second = "00", fraction = "", zone = ""] = TIME.exec(text) ?? [];
  if (!date && !hour) return Number.NaN;
  // Date would read February 30 as a day in March.
  if (date && new Date(date).getUTCDate() !== Number(date.slice(8))) return Number.NaN;
  const offset = /\d/.test(zone) ? `${zone.slice(0, 3)}:${zone.length > 3 ? zone.slice(-2) : "00"}` : zone && "Z";
  const on = (day: string) => Date.parse(`${day}T${(hour ?? "0").padStart(2, "0")}:${minute}:${second}${offset}`);
  // A time with no date is the latest such time that has passed.
  const days = date ? [date] : [1, 0, -1, -2].map((away) => localTime((Date.now() + away * 864e5) * 1000).slice(0, 10));
  const ms = days.map(on).find((time) => date || time <= Date.now()) ?? Number.NaN;
  return ms * 1000 + Number(fraction.padEnd(6, "0").slice(0, 6));
}

/** Reads what a person types or pastes. A time with no zone is in the browser's. */
export function parsePlace(typed: string): Place {
  const text = typed.trim().replace(/\s+/g, " ");
  const [, id] = ID.exec(text.replace(/,(?=\d{3}\b)/g, "")) ?? [];
  if (id) return Number(id);
  const ts = microsOf(text);
  if (Number.isSafeInteger(ts) && ts >= 0) return utcTime(ts);
  throw new Error("That is no id or time. Try 1234, 14:05, 2026-12-25 14:05:30 or 15m ago");
}
