import type { GaplessEvent } from "served:client.js";
import { element, number } from "./dom.js";

/** How much of the data an open row shows, and a closed one: laying out text is what a row costs. */
const SHOWN_CHARACTERS = 4000;
const LINE_CHARACTERS = 160;

/** As much of an event as the log keeps. */
export interface Row extends GaplessEvent<string> {
  /** The bound for the history that precedes this row. */
  before: number;
}

export function toRow(event: GaplessEvent, before: number): Row {
  const json = JSON.stringify(event.data);
  const rest = json.length - SHOWN_CHARACTERS;
  // A slice would keep the whole string alive, and a clone does not.
  const data = rest > 0 ? `${structuredClone(json.slice(0, SHOWN_CHARACTERS))}… and ${number(rest)} more` : json;
  return { ...event, data, before };
}

function clock(ts: number): string {
  const date = new Date(ts / 1000);
  return `${date.toTimeString().slice(0, 8)}.${`${date.getMilliseconds()}`.padStart(3, "0")}`;
}

export function draw({ id, ts, stream, data, from, before }: Row): HTMLElement {
  const text = new Text(data.slice(0, LINE_CHARACTERS));
  const summary = element(
    "summary",
    "",
    element("span", "id", id < 0 ? "ephemeral" : `${id}`),
    element("span", "time", clock(ts)),
    element("span", "stream", stream),
    element("span", "data", ...(from ? [element("span", "id", `${from} `)] : []), text),
  );
  const row = element("details", id < 0 ? "ephemeral" : "", summary);
  Object.assign(row.dataset, { id, stream, before });
  row.ontoggle = () => {
    text.data = data;
  };
  return row;
}
