import { byId, cell, element, isPlainClick, link, redraw, report, setText } from "./dom.js";
import type { EventView } from "./event-view.js";
import { explainWithRights } from "./explain.js";
import { ago, counted, duration, localTime, number, some } from "./format.js";
import type { TextEvent } from "./history.js";
import { get } from "./relay.js";
import { eventHref, hrefOf, type Route } from "./route.js";
import { toRow } from "./rows.js";

const REFRESH_MS = 5000;
/** One load reads up to this many pages, each of which may be short or empty. */
const LOAD_PAGES = 50;
const PARKED_ROWS = 50;
/** The relay stops counting here. */
const MOST_WAITING = 10_000;
const BEHIND_SECONDS = 10;

interface Consumer {
  name: string;
  patterns: string[];
  partitions: number;
  workers: number;
  waiting: number;
  oldest_waiting_seconds: number;
  parked: number;
  expired: boolean;
  blocked: { partition: number; seconds: number; pid: number | null }[];
}

interface Parked extends TextEvent {
  attempts: number;
  error: string;
  parked_at: number;
}

function stateOf({ expired, blocked: [held], workers, oldest_waiting_seconds }: Consumer): [string, string, string] {
  if (expired) return ["bad", "expired", "Retention removed an event that it had not handled. Reset it."];
  if (held) {
    const holder = held.pid === null ? "A prepared transaction" : `Postgres process ${held.pid}`;
    return ["bad", "blocked", `${holder} has held partition ${held.partition} for ${duration(held.seconds)}.`];
  }
  if (workers === 0) return ["warn", "no workers", ""];
  return oldest_waiting_seconds >= BEHIND_SECONDS ? ["warn", "behind", ""] : ["good", "keeping up", ""];
}

function consumerRow(consumer: Consumer): HTMLElement {
  const { name, patterns, partitions, workers, waiting, oldest_waiting_seconds, parked } = consumer;
  const [tone, state, detail] = stateOf(consumer);
  const parkedLink = link(hrefOf({ view: "consumers", consumer: name }), "", counted(parked, "event"));
  return element(
    "tr",
    "",
    cell("", "name", element("b", "", name), link(hrefOf({ follow: `${patterns}` }), "stream", some(patterns))),
    cell("State", "", element("span", `badge ${tone}`, state), element("small", "", detail)),
    cell("Workers", "figure", number(workers), element("small", "", counted(partitions, "partition"))),
    cell("Waiting", "figure", `${number(waiting)}${waiting >= MOST_WAITING ? "+" : ""}`),
    cell("Lag", "figure", waiting > 0 ? duration(oldest_waiting_seconds) : "none"),
    cell("Parked", "figure", parked > 0 ? parkedLink : "none"),
  );
}

/** The ConsumersView lists the consumers that the token may work for, and the parked events of one. */
export class ConsumersView {
  /** A load whose route is no longer this one is dropped. */
  #route: Route = {};
  #timer: number | undefined;

  constructor(readonly eventView: EventView) {}

  show(route: Route): void {
    this.#route = route;
    clearTimeout(this.#timer);
    void this.#refresh(route);
    byId("parked").hidden = !route.consumer;
    byId("parked-rows").replaceChildren();
    if (!route.consumer) return;
    setText(byId("parked-name"), `by ${route.consumer}, oldest first`);
    byId("parked-title").focus();
    void this.#loadParked(route, undefined);
  }

  async #refresh(route: Route): Promise<void> {
    if (byId("consumers").hidden) return;
    if (!document.hidden) await this.#load(route);
    if (route === this.#route) this.#timer = setTimeout(() => this.#refresh(route), REFRESH_MS);
  }

  async #load(route: Route): Promise<void> {
    const consumers: Consumer[] = [];
    let failure = "";
    let more = true;
    try {
      for (let pages = 0, after = ""; more && pages < LOAD_PAGES; pages++) {
        const page = await get<{ consumers: Consumer[]; more: boolean; next: string }>("v1/consumers", { after });
        consumers.push(...page.consumers);
        ({ more, next: after } = page);
      }
    } catch (error) {
      failure = await explainWithRights(error);
    }
    if (route !== this.#route) return;
    redraw(byId("consumer-rows"), consumers.map(consumerRow));
    const none = "There are no consumers, or none on which the token has the right “consume”.";
    const cut = `Only the first ${number(consumers.length)} by name are shown. For all, run “gapless consumers list”.`;
    report("consumers-note", failure || (more ? cut : consumers.length > 0 ? "" : none), failure && "failed");
  }

  async #loadParked(route: Route, start: number | undefined): Promise<void> {
    const [list, button] = [byId("parked-rows"), byId("parked-more")];
    const first = list.childElementCount;
    let after = start;
    let more = true;
    button.hidden = true;
    report("parked-note", "Loading…");
    try {
      for (let pages = 0; more && list.childElementCount < first + PARKED_ROWS && pages < LOAD_PAGES; pages++) {
        const query = { consumer: route.consumer, after, limit: PARKED_ROWS };
        const page = await get<{ parked: Parked[]; more: boolean; next: number }>("v1/parked", query);
        if (route !== this.#route) return;
        list.append(...page.parked.map((parked) => this.#parkedRow(parked)));
        ({ more, next: after } = page);
      }
      report("parked-note", list.firstChild || more ? "" : "It has parked nothing that the token may read.");
    } catch (error) {
      const text = await explainWithRights(error);
      if (route !== this.#route) return;
      report("parked-note", text, "failed");
    }
    if (first > 0) list.children[first]?.querySelector("a")?.focus();
    button.hidden = !more;
    button.onclick = () => this.#loadParked(route, after);
  }

  #parkedRow(parked: Parked): HTMLElement {
    const row = toRow(parked);
    const opener = link(eventHref(row), "stream", `Event ${row.id}`);
    opener.onclick = (click) => {
      if (!isPlainClick(click)) return;
      click.preventDefault();
      void this.eventView.open(row);
    };
    return element(
      "tr",
      "",
      cell("", "name", opener, element("small", "", row.stream)),
      cell("Last error", "error", parked.error),
      cell("Attempts", "figure", number(parked.attempts)),
      cell("Parked", "", ago(parked.parked_at), element("small", "time", localTime(parked.parked_at).slice(0, 19))),
    );
  }
}
