import { type Erasure, type GaplessEvent, isErasedBy, type Page } from "served:client.js";
import { byId, explain, number, setText } from "./dom.js";
import { draw, type Row, toRow } from "./rows.js";

/** The most rows while following, and while reading back. */
const LIVE_ROWS = 400;
const MAX_ROWS = 1000;
/** When more came at once than the log holds, the next drawing will replace them too: a screenful will do. */
const FLOOD_ROWS = 60;
/** One load of history stops at this many rows, or pages: a page may be empty. */
const LOAD_ROWS = 50;
const LOAD_PAGES = 25;

type History = (before: number, limit: number) => Promise<Page>;

/** The Log shows an unbroken stretch of events, newest first. Rows that it removes can be loaded again from history. */
export class Log {
  readonly #scroller = byId("scroller");
  readonly #rows = byId("rows");
  readonly #end = byId("log-end");
  readonly #newest = byId("newest");
  readonly #older = byId("older");
  #history: History | undefined;
  /** The newest durable position. */
  #head = 0;
  /** Where history goes on below the last row. Replacing it cancels a load. */
  #tail = { before: 0, more: false, loading: false };
  /** The newest of the events that came since the last drawing, and how many came in all. */
  #waiting: Row[] = [];
  #arrived = 0;
  /** Rows were removed from the top to make room for history. */
  #topRemoved = false;

  constructor() {
    this.#older.onclick = () => {
      this.#scroller.scrollTop = this.#scroller.scrollHeight;
      void this.#loadOlder();
    };
    this.#scroller.onscroll = () => {
      const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
      if (scrollTop > 0 && scrollHeight - scrollTop < clientHeight * 1.5) void this.#loadOlder();
    };
    this.#newest.onclick = () => {
      for (const row of this.#rows.querySelectorAll("[open]")) row.removeAttribute("open");
      this.#scroller.focus();
      this.#scroller.scrollTop = 0;
      this.#catchUp();
    };
  }

  clear(): void {
    this.#rows.replaceChildren();
    this.#waiting = [];
    this.#arrived = 0;
    this.#topRemoved = false;
    this.#setTail(0, false);
    setText(this.#end, "");
  }

  start(head: number, history: History): void {
    this.#head = head;
    this.#history = history;
    this.#setTail(head + 1, true);
    void this.#loadOlder();
  }

  add(event: GaplessEvent): void {
    this.#head = Math.max(this.#head, event.id);
    this.#arrived++;
    this.#waiting.push(toRow(event, event.id < 0 ? this.#head + 1 : event.id));
    if (this.#waiting.length >= 2 * LIVE_ROWS) this.#waiting.splice(0, LIVE_ROWS);
  }

  erase(erasure: Erasure): void {
    const kept = this.#waiting.filter((row) => !isErasedBy(row, erasure));
    this.#arrived -= this.#waiting.length - kept.length;
    this.#waiting = kept;
    for (const row of [...this.#rows.children] as HTMLElement[]) {
      if (isErasedBy({ id: Number(row.dataset.id), stream: `${row.dataset.stream}` }, erasure)) row.remove();
    }
  }

  /** Draws what came, unless that would move rows that someone is reading. */
  render(): void {
    const frozen =
      this.#topRemoved || this.#scroller.scrollTop > 0 || this.#rows.querySelector("[open], :focus-visible");
    if (!frozen && this.#arrived > 0) this.#catchUp();
    this.#newest.hidden = !this.#topRemoved && this.#arrived === 0;
    setText(this.#newest, this.#arrived > 0 ? `Show ${number(this.#arrived)} newer` : "Back to newest");
  }

  #catchUp(): void {
    const fresh = this.#waiting.slice(this.#arrived > LIVE_ROWS ? -FLOOD_ROWS : 0).reverse();
    const broken = this.#topRemoved || this.#arrived > fresh.length;
    if (broken) this.#rows.replaceChildren();
    this.#rows.prepend(...fresh.map(draw));
    const excess = [...this.#rows.children].slice(LIVE_ROWS);
    for (const row of excess) row.remove();
    if (broken || excess.length > 0) {
      const last = this.#rows.lastElementChild as HTMLElement | null;
      this.#setTail(Number(last?.dataset.before ?? this.#head + 1), true);
    }
    if (this.#topRemoved) void this.#loadOlder();
    this.#waiting = [];
    this.#arrived = 0;
    this.#topRemoved = false;
    this.#describeEnd();
  }

  #setTail(before: number, more: boolean): void {
    this.#tail = { before, more, loading: false };
    this.#describeEnd();
  }

  #describeEnd(): void {
    const { more } = this.#tail;
    const empty = "Nothing here yet. Publish an event, or start the sample traffic.";
    const end = this.#rows.firstChild ? "No older events are kept." : empty;
    setText(this.#end, more ? "Older events may follow." : end);
    this.#older.ariaDisabled = `${!more}`;
  }

  async #loadOlder(): Promise<void> {
    const tail = this.#tail;
    if (!this.#history || tail.loading) return;
    tail.loading = true;
    try {
      for (let pages = 0, wanted = LOAD_ROWS; tail.more && wanted > 0 && pages < LOAD_PAGES; pages++) {
        const { events, more, next } = await this.#history(tail.before, wanted);
        if (tail !== this.#tail) return;
        Object.assign(tail, { before: Number.parseInt(next, 10), more });
        wanted -= events.length;
        this.#append(events);
      }
    } catch (error) {
      if (tail === this.#tail) setText(this.#end, `History failed. ${explain(error)}`);
    } finally {
      tail.loading = false;
    }
  }

  #append(events: GaplessEvent[]): void {
    this.#rows.append(...events.map((event) => draw(toRow(event, event.id))));
    while (this.#rows.childElementCount > MAX_ROWS) {
      this.#rows.firstElementChild?.remove();
      this.#topRemoved = true;
    }
    this.#describeEnd();
  }
}
