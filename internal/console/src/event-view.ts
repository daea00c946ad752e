import { type Erasure, isErasedBy } from "served:client.js";
import { copy } from "./clipboard.js";
import { byId, type Content, element, link, report, setText } from "./dom.js";
import { explain } from "./explain.js";
import { ago, localTime, size, utcTime } from "./format.js";
import { History } from "./history.js";
import { indent } from "./json-text.js";
import { eventHref, hrefOf } from "./route.js";
import type { Row } from "./rows.js";

/** Tokens past this many are not coloured, since each colour takes an element. */
const COLOURED_TOKENS = 5000;
/** Deep nesting can make the indented text a hundred times as long as the data. */
const INDENTED_CHARACTERS = 4 << 20;

function layOut(json: string): Content[] {
  const coloured: Content[] = [];
  let rest = "";
  for (const [kind, text] of indent(json)) {
    if (coloured.length >= COLOURED_TOKENS) rest += text;
    else coloured.push(kind === "layout" ? text : element("span", kind, text));
    if (rest.length > INDENTED_CHARACTERS) return [json];
  }
  return [...coloured, rest];
}

async function wholeData({ id, stream, data, cut }: Row): Promise<string> {
  if (!cut) return data;
  if (id < 0) throw new Error("this ephemeral event was never stored, and the page no longer holds all of it");
  const event = await new History([stream], false).event(id);
  if (!event) throw new Error("this event is no longer kept");
  return event.data;
}

/** The EventView is the dialog that shows all of one event. */
export class EventView {
  readonly #dialog = byId<HTMLDialogElement>("event");
  #shown: { row: Row; data: Promise<string> } | undefined;

  constructor() {
    byId("event-close").onclick = () => this.close();
    // Only the backdrop has the dialog itself as its target. A click would also end a selection that is dragged there.
    this.#dialog.onpointerdown = ({ target }) => target === this.#dialog && this.close();
    byId("copy-data").onclick = () => this.#copy("Copied the data as stored.", this.#shown?.data);
    byId("copy-link").onclick = () =>
      this.#copy(
        "Copied a link. It holds no token.",
        this.#shown && new URL(eventHref(this.#shown.row), location.href).href,
      );
  }

  async open(row: Row): Promise<void> {
    const shown = { row, data: wholeData(row) };
    this.#shown = shown;
    setText(byId("event-title"), row.id < 0 ? "Ephemeral event" : `Event ${row.id}`);
    byId("copy-link").hidden = row.id < 0;
    this.#describe(row);
    setText(byId("event-data"), "");
    report("event-note", "Loading…");
    if (!this.#dialog.open) this.#dialog.showModal();
    try {
      const data = await shown.data;
      if (shown !== this.#shown) return;
      this.#describe(row, size(new Blob([data]).size));
      byId("event-data").replaceChildren(...layOut(data));
      report("event-note", "");
    } catch (error) {
      if (shown === this.#shown) report("event-note", explain(error), "failed");
    }
  }

  close(): void {
    this.#dialog.close();
  }

  erase(erasure: Erasure): void {
    if (!this.#shown || !isErasedBy(this.#shown.row, erasure)) return;
    this.#shown = undefined;
    setText(byId("event-data"), "");
    report("event-note", "This event has been erased.", "failed");
  }

  #describe({ id, ts, stream, from, final }: Row, bytes = "…"): void {
    const facts: Record<string, Content | undefined> = {
      Stream: link(hrefOf({ follow: stream, at: id > 0 ? `${id}` : undefined }), "stream", stream),
      Time: `${localTime(ts)}, ${ago(ts)}`,
      UTC: utcTime(ts),
      From: from,
      Size: bytes,
      Final: final ? "It ends its stream." : undefined,
    };
    byId("event-facts").replaceChildren(
      ...Object.entries(facts).flatMap(([name, fact]) =>
        fact ? [element("dt", "", name), element("dd", "", fact)] : [],
      ),
    );
  }

  async #copy(done: string, text: string | Promise<string> | undefined): Promise<void> {
    if (!text) return;
    try {
      await copy(await text);
      report("event-note", done, "passed");
    } catch (error) {
      report("event-note", `Nothing was copied. ${explain(error)}`, "failed");
    }
  }
}
