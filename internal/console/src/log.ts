import { type Erasure, isErasedBy } from "served:client.js";
import { byId, isPlainClick, report, setText } from "./dom.js";
import { explain } from "./explain.js";
import { number } from "./format.js";
import type { History, TextEvent } from "./history.js";
import type { Place } from "./place.js";
import { RowFocus } from "./row-focus.js";
import { draw, type Row, type RowElement, toRow } from "./rows.js";

/** The most rows while following, and while reading back. */
const LIVE_ROWS = 400;
const MAX_ROWS = 1000;
/** When more came at once than the log holds, the next drawing will replace them too: a screenful will do. */
const FLOOD_ROWS = 60;
const LOAD_ROWS = 50;

/** Where history goes on past one end of the rows. Replacing an edge cancels its load. */
class Edge {
  loading = false;
  failure = "";

  constructor(
    public id: number,
    public more = true,
  ) {}
}

/**
 * The Log shows an unbroken stretch of events, newest first, and loads history at either end of it. While it follows,
 * it has no top edge, and live events are put on top. After a jump, or once rows at the top had to go, they only
 * wait, until the user goes back to the newest.
 */
export class Log {
  onOpen: (row: Row) => void = () => {};
  onNewest: () => void = () => {};

  readonly #scroller = byId("scroller");
  readonly #rows = byId("rows");
  readonly #focus = new RowFocus(this.#rows);
  #history: History | undefined;
  /** The newest durable position. */
  #head = 0;
  #top: Edge | undefined;
  #bottom = new Edge(0, false);
  /** The newest of the events that came since the last drawing, and how many came in all. */
  #waiting: Row[] = [];
  #arrived = 0;
  /** The latest notices, since a page of history that is on its way may have their events. */
  #erasures: Erasure[] = [];

  constructor() {
    byId("older").onclick = () => void this.#loadOlder();
    byId("newer").onclick = () => void this.#loadNewer();
    byId("newest").onclick = () => {
      this.#scroller.focus();
      this.showNewest();
      this.onNewest();
    };
    this.#scroller.onscroll = () => {
      const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
      if (scrollTop > 0 && scrollHeight - scrollTop < clientHeight * 1.5) void this.#loadOlder();
      if (scrollTop < clientHeight / 2) void this.#loadNewer();
    };
    this.#rows.onclick = (click) => {
      const drawn = (click.target as Element).closest<RowElement>(".row");
      if (!drawn || !isPlainClick(click)) return;
      click.preventDefault();
      this.onOpen(drawn.row);
    };
  }

  get #drawn(): RowElement[] {
    return [...this.#rows.children] as RowElement[];
  }

  clear(): void {
    this.#history = undefined;
    this.#head = 0;
    this.#waiting = [];
    this.#arrived = 0;
    this.#empty(undefined, new Edge(0, false));
  }

  start(head: number, history: History): void {
    const newest = Math.max(head, this.#head);
    this.clear();
    this.#head = newest;
    this.#history = history;
    this.#bottom = new Edge(newest + 1);
    void this.#loadOlder();
  }

  add(event: TextEvent): void {
    this.#head = Math.max(this.#head, event.id);
    this.#arrived++;
    this.#waiting.push(toRow(event, event.id < 0 ? this.#head + 1 : event.id));
    if (this.#waiting.length >= 2 * LIVE_ROWS) this.#waiting.splice(0, LIVE_ROWS);
  }

  erase(erasure: Erasure): void {
    this.#erasures = [erasure, ...this.#erasures.slice(0, 99)];
    const kept = this.#waiting.filter((row) => !isErasedBy(row, erasure));
    this.#arrived -= this.#waiting.length - kept.length;
    this.#waiting = kept;
    for (const drawn of this.#drawn) if (isErasedBy(drawn.row, erasure)) drawn.remove();
  }

  /** Shows the events around a place, and focuses the first at or after it. Returns that row. */
  async jump(place: Place): Promise<Row | undefined> {
    const history = this.#history;
    if (!history) return undefined;
    // Edges with nothing to load hold the log still until the place is found.
    const top = new Edge(0, false);
    this.#empty(top, new Edge(0, false));
    this.#bottom.loading = true;
    try {
      const start =
        typeof place === "number" ? { after: Math.max(0, Math.min(place - 1, this.#head)) } : { since: place };
      const newer = await history.from(start, LOAD_ROWS);
      const bound = newer.events[0]?.id ?? (newer.more ? newer.next : this.#head) + 1;
      const older = await history.before(bound, LOAD_ROWS);
      if (top !== this.#top) return undefined;
      this.#empty(new Edge(newer.next, newer.more), new Edge(older.next, older.more));
      const above = this.#drawAll(newer.events.reverse());
      this.#rows.append(...above, ...this.#drawAll(older.events));
      return this.#mark(above.at(-1) ?? this.#drawn[0], place);
    } catch (error) {
      if (top !== this.#top) return undefined;
      this.showNewest();
      report("log-note", explain(error), "failed");
      return undefined;
    }
  }

  #mark(found: RowElement | undefined, place: Place): Row | undefined {
    if (!found) return undefined;
    found.ariaCurrent = "true";
    if (typeof place === "number" && found.row.id !== place) {
      report("log-note", `These streams hold no event ${place}. The one beside it is marked.`);
    } else if (typeof place === "string" && found.row.ts / 1000 < Date.parse(place)) {
      report("log-note", "These streams hold nothing that late. The last event before it is marked.");
    }
    this.render();
    found.scrollIntoView({ block: "center" });
    found.focus({ preventScroll: true });
    return found.row;
  }

  showNewest(): void {
    report("log-note", "");
    this.#scroller.scrollTop = 0;
    this.#catchUp();
  }

  /** Loads again what failed to load. */
  retry(): void {
    if (this.#bottom.failure) void this.#loadOlder();
    if (this.#top?.failure) void this.#loadNewer();
  }

  /** Draws what came, unless that would move rows that someone is reading. */
  render(): void {
    const reading =
      this.#scroller.scrollTop > 0 || document.querySelector("#rows :is(:focus-visible, :active), dialog[open]");
    if (!this.#top && !reading && this.#arrived > 0) this.#catchUp();
    this.#focus.update();
    byId("newest").hidden = !this.#top && this.#arrived === 0;
    setText(byId("newest"), this.#arrived > 0 && !this.#top ? `Show ${number(this.#arrived)} newer` : "Back to newest");
    byId("newer").hidden = !this.#top?.more;
    setText(byId("newer"), this.#top?.failure ? `${this.#top.failure} Try again` : "Load newer");
    byId("older").hidden = !this.#bottom.more;
    setText(byId("log-end"), this.#describeEnd());
  }

  #describeEnd(): string {
    const { more, loading, failure } = this.#bottom;
    if (loading) return "Loading…";
    if (more || !this.#history) return failure;
    return this.#rows.firstChild
      ? "No older events are kept."
      : "Nothing here yet. Publish an event, or start the sample traffic.";
  }

  #empty(top: Edge | undefined, bottom: Edge): void {
    this.#rows.replaceChildren();
    this.#top = top;
    this.#bottom = bottom;
    report("log-note", "");
  }

  #catchUp(): void {
    const fresh = this.#waiting.slice(this.#arrived > LIVE_ROWS ? -FLOOD_ROWS : 0).reverse();
    const wasAway = this.#top !== undefined;
    const broken = wasAway || this.#arrived > fresh.length;
    if (broken) this.#rows.replaceChildren();
    this.#rows.prepend(...fresh.map(draw));
    const excess = this.#drawn.slice(LIVE_ROWS);
    for (const drawn of excess) drawn.remove();
    if (broken || excess.length > 0) this.#bottom = new Edge(this.#drawn.at(-1)?.row.before ?? this.#head + 1);
    this.#waiting = [];
    this.#arrived = 0;
    this.#top = undefined;
    if (wasAway) void this.#loadOlder();
  }

  #drawAll(events: TextEvent[]): RowElement[] {
    const kept = events.filter((event) => !this.#erasures.some((erasure) => isErasedBy(event, erasure)));
    return kept.map((event) => draw(toRow(event)));
  }

  #loadOlder(): Promise<void> {
    return this.#load(this.#bottom, (events) => {
      this.#rows.append(...this.#drawAll(events));
      const excess = this.#drawn.slice(0, -MAX_ROWS);
      for (const drawn of excess) drawn.remove();
      if (excess.length === 0) return;
      const { id, before } = (this.#drawn[0] as RowElement).row;
      this.#top = new Edge(id > 0 ? id : before - 1);
    });
  }

  #loadNewer(): Promise<void> {
    return this.#load(this.#top, (events) => {
      this.#rows.prepend(...this.#drawAll(events.reverse()));
      const excess = this.#drawn.slice(MAX_ROWS);
      for (const drawn of excess) drawn.remove();
      if (excess.length > 0) this.#bottom = new Edge((this.#drawn.at(-1) as RowElement).row.before);
    });
  }

  async #load(edge: Edge | undefined, insert: (events: TextEvent[]) => void): Promise<void> {
    const history = this.#history;
    if (!history || !edge?.more || edge.loading) return;
    edge.loading = true;
    try {
      const { events, more, next } = await (edge === this.#top
        ? history.from({ after: edge.id }, LOAD_ROWS)
        : history.before(edge.id, LOAD_ROWS));
      if (edge !== this.#top && edge !== this.#bottom) return;
      Object.assign(edge, { id: next, more, failure: "" });
      this.#keepingPlace(() => insert(events));
    } catch (error) {
      edge.failure = `History did not load. ${explain(error)}`;
    } finally {
      edge.loading = false;
    }
  }

  /** Not every browser keeps the visible rows still by itself, and none does at the very top. */
  #keepingPlace(change: () => void): void {
    const { top } = this.#scroller.getBoundingClientRect();
    const anchor = this.#drawn.find((drawn) => drawn.getBoundingClientRect().bottom > top);
    const before = anchor?.getBoundingClientRect().top ?? 0;
    change();
    if (anchor?.isConnected) this.#scroller.scrollTop += anchor.getBoundingClientRect().top - before;
  }
}
