import { element, link } from "./dom.js";
import { localTime } from "./format.js";
import type { TextEvent } from "./history.js";
import { eventHref } from "./route.js";

/** Laying out text is what a row costs, so it has only the start of the data. */
const LINE_CHARACTERS = 200;
/** An ephemeral event cannot be read again, so the newest long ones are held whole, up to this much in all. */
const HELD_CHARACTERS = 4 << 20;

/** As much of an event as a list keeps. */
export interface Row extends TextEvent {
  /** `data` is only the start. */
  cut: boolean;
  /** The bound for the history that precedes this row. */
  before: number;
}

const held: Row[] = [];
let heldCharacters = 0;

function shorten(row: Row): void {
  // A slice would keep the whole string alive, and a clone does not.
  row.data = structuredClone(row.data.slice(0, LINE_CHARACTERS));
  row.cut = true;
}

function hold(row: Row): void {
  held.push(row);
  heldCharacters += row.data.length;
  while (heldCharacters > HELD_CHARACTERS) {
    const oldest = held.shift() as Row;
    heldCharacters -= oldest.data.length;
    shorten(oldest);
  }
}

export function toRow(event: TextEvent, before = event.id): Row {
  const row = { ...event, before, cut: false };
  if (row.data.length <= LINE_CHARACTERS) return row;
  if (row.id < 0) hold(row);
  else shorten(row);
  return row;
}

export type RowElement = HTMLElement & { row: Row };

export function draw(row: Row): RowElement {
  const { id, ts, stream, data, from } = row;
  const line = structuredClone(data.slice(0, LINE_CHARACTERS));
  const drawn = link(
    eventHref(row),
    id < 0 ? "row ephemeral" : "row",
    element("span", "id", id < 0 ? "ephemeral" : `${id}`),
    element("span", "time", localTime(ts)),
    element("span", "stream", stream),
    element("span", "data", ...(from ? [element("bdi", "from", from), " "] : []), line),
  );
  return Object.assign(drawn, { row, tabIndex: -1 });
}
