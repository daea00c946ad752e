import type { Client } from "served:client.js";
import { byId, setText } from "./dom.js";
import { counted, number } from "./format.js";

const SECONDS = 60;
/** The plot's units, as in its viewBox: the width of a second, and the height. */
const STEP = 10;
const HEIGHT = 100;
/** The top of the plot holds a lane of marks for repairs, and one for drops. */
const MARK = 9;
const BARS = HEIGHT - 2 * MARK - 8;

const SERIES = ["events", "dropped", "repairs"] as const;
type Counts = Record<(typeof SERIES)[number], number>;
const zero = (): Counts => ({ events: 0, dropped: 0, repairs: 0 });

const bar = (slot: number, top: number, height: number) =>
  `M${slot * STEP + 1} ${top}h${STEP - 2}v${height}h${2 - STEP}z`;

/** Activity totals and plots what the page's readers have counted, one reader after another. */
export class Activity {
  readonly #totals = zero();
  readonly #seconds = new Map<number, Counts>();
  #reader: Client | undefined;
  #last = zero();

  render(reader: Client | undefined): void {
    const now = Math.floor(performance.now() / 1000);
    for (const second of this.#seconds.keys()) if (second <= now - SECONDS) this.#seconds.delete(second);
    this.#sample(now);
    if (reader !== this.#reader) {
      this.#reader = reader;
      this.#last = zero();
    }
    for (const name of SERIES) setText(byId(`count-${name}`), number(this.#totals[name]));
    this.#plot(now);
  }

  #sample(now: number): void {
    const stats = this.#reader?.stats ?? zero();
    const second = this.#seconds.get(now) ?? zero();
    for (const name of SERIES) {
      second[name] += stats[name] - this.#last[name];
      this.#totals[name] += stats[name] - this.#last[name];
    }
    this.#seconds.set(now, second);
    this.#last = stats;
  }

  #plot(now: number): void {
    const peak = Math.max(...[...this.#seconds.values()].map((counts) => counts.events));
    const paths = { events: "", dropped: "", repairs: "" };
    for (const [second, { events, dropped, repairs }] of this.#seconds) {
      const slot = SECONDS - 1 - (now - second);
      const height = Math.ceil((BARS * events) / Math.max(peak, 10));
      if (events) paths.events += bar(slot, HEIGHT - height, height);
      if (dropped) paths.dropped += bar(slot, MARK + 2, MARK);
      if (repairs) paths.repairs += bar(slot, 0, MARK);
    }
    for (const name of SERIES) byId(`plot-${name}`).setAttribute("d", paths[name]);
    setText(byId("plot-peak"), `peak ${counted(peak, "event")} a second`);
  }
}
