import { byId, cell, element, link, onSubmit, redraw, report, setText } from "./dom.js";
import { explainWithRights } from "./explain.js";
import { ago, counted, localTime, number, size, some } from "./format.js";
import { get } from "./relay.js";
import { hrefOf, patternsIn, type Route } from "./route.js";

/** The relay lists by name, so the page sorts and searches what it has loaded: up to this many pages. */
const LOAD_PAGES = 10;
const PAGE_STREAMS = 1000;
const SHOWN_ROWS = 50;
/** Members take a request for each stream, so they are read only for the rows that show, and a few at a time. */
const MEMBER_REQUESTS = 3;
const NAMED_MEMBERS = 3;

interface Stream {
  stream: string;
  events: number;
  bytes: number;
  newest_ts: number;
}

const SORT_KEYS = new Map<string | undefined, "events" | "bytes" | "newest_ts">([
  ["events", "events"],
  ["bytes", "bytes"],
  ["recent", "newest_ts"],
]);

interface Listing {
  streams: Stream[];
  /** The relay has more than were loaded. */
  partial: boolean;
  /** Who is present, by stream, in words. */
  members: Map<string, string>;
}

async function list(patterns: string[]): Promise<Listing> {
  const listing: Listing = { streams: [], partial: true, members: new Map() };
  for (let pages = 0, after = ""; listing.partial && pages < LOAD_PAGES; pages++) {
    const query = { stream: patterns, after, limit: PAGE_STREAMS };
    const page = await get<{ streams: Stream[]; more: boolean; next: string }>("v1/streams", query);
    listing.streams.push(...page.streams);
    listing.partial = page.more;
    after = page.next;
  }
  return listing;
}

async function membersOf(stream: string): Promise<string> {
  try {
    const query = { stream, limit: NAMED_MEMBERS };
    const { members, count } = await get<{ members: { member: string }[]; count: number }>("v1/presence", query);
    const names = members.map(({ member }) => member);
    return some(names, count);
  } catch {
    return "unknown";
  }
}

/** The StreamsView lists the streams that the token may read. */
export class StreamsView {
  readonly #find = byId<HTMLInputElement>("find");
  #route: Route = {};
  #listing: Listing | undefined;
  #shown = SHOWN_ROWS;
  /** Count the loads and the drawings, so that one which has been overtaken stops. */
  #loads = 0;
  #drawings = 0;

  constructor(navigate: (route: Route) => void) {
    onSubmit("find-streams", () =>
      navigate({ view: "streams", find: this.#find.value.trim(), sort: this.#route.sort }),
    );
    this.#find.oninput = () => this.#draw();
    byId("streams-more").onclick = () => {
      this.#shown += SHOWN_ROWS;
      this.#draw();
      byId("stream-rows").children[this.#shown - SHOWN_ROWS]?.querySelector("a")?.focus();
    };
  }

  async show(route: Route): Promise<void> {
    const load = ++this.#loads;
    const find = route.find ?? "";
    this.#route = route;
    this.#find.value = find;
    this.#shown = SHOWN_ROWS;
    this.#draw();
    report("streams-note", "Loading…");
    try {
      let listing = await list(patternsIn(find.includes("*") ? find : ""));
      // Among more than the page can search, the text is taken for a whole name or the start of some.
      if (listing.partial && /^[^*\s,]+$/.test(find)) listing = await list([find, `${find.replace(/\.$/, "")}.*`]);
      if (load !== this.#loads) return;
      this.#listing = listing;
      this.#draw();
    } catch (error) {
      const text = await explainWithRights(error);
      if (load !== this.#loads) return;
      this.#listing = undefined;
      this.#draw();
      report("streams-note", text, "failed");
    }
  }

  #draw(): void {
    const find = this.#find.value.trim();
    const part = find.includes("*") ? "" : find.toLowerCase();
    const found = (this.#listing?.streams ?? []).filter(({ stream }) => stream.toLowerCase().includes(part));
    const key = SORT_KEYS.get(this.#route.sort);
    if (key) found.sort((a, b) => b[key] - a[key]);
    const shown = found.slice(0, this.#shown);
    const largest = found.reduce((most, { bytes }) => Math.max(most, bytes), 1);
    redraw(
      byId("stream-rows"),
      shown.map((stream) => this.#row(stream, largest)),
    );
    byId("streams-more").hidden = found.length <= shown.length;
    for (const heading of byId("streams").querySelectorAll<HTMLElement>("[data-sort]")) {
      const sort = heading.dataset.sort || undefined;
      heading.querySelector("a")?.setAttribute("href", hrefOf({ view: "streams", find, sort }));
      heading.ariaSort = SORT_KEYS.get(sort) !== key ? null : key ? "descending" : "ascending";
    }
    this.#summarise(found);
    void this.#fillMembers(shown);
  }

  #summarise(found: Stream[]): void {
    const total = (key: "events" | "bytes") => found.reduce((sum, stream) => sum + stream[key], 0);
    const sums = `${counted(found.length, "stream")}, ${counted(total("events"), "event")}, ${size(total("bytes"))}`;
    setText(byId("streams-total"), this.#listing ? sums : "Streams");
    if (!this.#listing) return;
    const loaded = number(this.#listing.streams.length);
    const partial = `Only the first ${loaded} by name are sorted and searched. Find a pattern such as orders.*, or run “gapless streams”.`;
    report("streams-note", this.#listing.partial ? partial : found.length === 0 ? "No such stream holds events." : "");
  }

  #row({ stream, events, bytes, newest_ts }: Stream, largest: number): HTMLElement {
    const share = element("i", "share");
    share.style.setProperty("--share", `${bytes / largest}`);
    return element(
      "tr",
      "",
      cell("", "name", link(hrefOf({ follow: stream }), "stream", stream)),
      cell("Events", "figure", number(events)),
      cell("Size", "figure", size(bytes), share),
      cell("Last event", "", ago(newest_ts), element("small", "time", localTime(newest_ts).slice(0, 19))),
      cell("Present", "members", this.#listing?.members.get(stream) ?? ""),
    );
  }

  async #fillMembers(shown: Stream[]): Promise<void> {
    const drawing = ++this.#drawings;
    const known = this.#listing?.members;
    const cells = byId("stream-rows").querySelectorAll(".members");
    const queue = shown.entries();
    const work = async () => {
      for (const [at, { stream }] of queue) {
        if (drawing !== this.#drawings) return;
        const members = known?.get(stream) ?? (await membersOf(stream));
        known?.set(stream, members);
        setText(cells.item(at), members);
      }
    };
    await Promise.all(Array.from({ length: MEMBER_REQUESTS }, work));
  }
}
