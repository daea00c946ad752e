import type { Erasure } from "served:client.js";
import { Activity } from "./activity.js";
import { byId, onSubmit, report, setText } from "./dom.js";
import type { EventView } from "./event-view.js";
import { explain } from "./explain.js";
import { type Audience, Follower } from "./follower.js";
import { some } from "./format.js";
import type { History, TextEvent } from "./history.js";
import { Log } from "./log.js";
import { parsePlace } from "./place.js";
import { typedToken } from "./relay.js";
import { describeRights } from "./rights.js";
import { hrefOf, patternsIn, type Route } from "./route.js";
import { TabsHint } from "./tabs-hint.js";

const covers = (pattern: string, other: string) =>
  pattern.endsWith("*") ? other.startsWith(pattern.slice(0, -1)) : pattern === other;

/** The EventsView is the first screen. Its follower goes on behind the other views, and gives the page its state. */
export class EventsView implements Audience {
  readonly log = new Log();
  follower: Follower | undefined;

  readonly #patterns = byId<HTMLInputElement>("patterns");
  readonly #place = byId<HTMLInputElement>("place");
  readonly #hint = new TabsHint();
  readonly #activity = new Activity();
  #route: Route = {};

  constructor(
    readonly eventView: EventView,
    navigate: (route: Route) => void,
  ) {
    onSubmit("follow", () => navigate({ follow: this.typedPatterns }));
    onSubmit("jump", () => {
      try {
        navigate({ follow: this.typedPatterns, at: this.#place.value.trim() && `${parsePlace(this.#place.value)}` });
      } catch (error) {
        report("log-note", explain(error), "failed");
      }
    });
    this.log.onOpen = (row) => void eventView.open(row);
    this.log.onNewest = () => navigate({ follow: this.#route.follow });
    const [, zone] = /GMT(\S+)/.exec(`${new Date()}`) ?? [];
    setText(byId("zone"), zone === "+0000" ? "UTC" : `UTC${zone?.replace(/\d\d$/, ":$&")}`);
  }

  get typedPatterns(): string {
    return `${patternsIn(this.#patterns.value)}`;
  }

  show(route: Route): void {
    this.#route = route;
    const patterns = patternsIn(route.follow);
    this.#patterns.value = patterns.join(", ");
    if (!route.at || !this.#place.matches(":focus")) this.#place.value = route.event ?? route.at ?? "";
    if (`${patterns}` !== `${this.follower?.patterns}` || !this.#isCurrent()) void this.#follow(patterns);
    else if (route.at || route.event) void this.#goToPlace();
    else this.log.showNewest();
  }

  /** Follows with the token in the field, while another view shows. */
  connect(): void {
    this.#route = { follow: this.#route.follow };
    if (!this.#isCurrent()) void this.#follow(patternsIn(this.#route.follow));
  }

  /** Follows a stream too, on a new connection. */
  async reopenWith(stream: string): Promise<Follower> {
    const patterns = patternsIn(this.#route.follow);
    if (!patterns.some((pattern) => covers(pattern, stream))) patterns.push(stream);
    this.#route = { follow: `${patterns}` };
    this.#patterns.value = patterns.join(", ");
    this.#place.value = "";
    history.replaceState(null, "", hrefOf(this.#route));
    return this.#follow(patterns);
  }

  render(): void {
    this.#activity.render(this.follower?.reader);
    this.log.render();
  }

  start(head: number, history: History): void {
    this.log.start(head, history);
    void this.#goToPlace();
  }

  add(event: TextEvent): void {
    this.log.add(event);
  }

  erase(erasure: Erasure): void {
    this.log.erase(erasure);
    this.eventView.erase(erasure);
  }

  async access(readable: string[]): Promise<void> {
    const { follower } = this;
    const asked = follower?.patterns ?? [];
    const whole = asked.every((pattern) => readable.some((allowed) => covers(allowed, pattern)));
    const none = `The token does not allow reading ${some(asked)}.`;
    report("access", whole ? "" : readable.length > 0 ? `Showing what the token may read: ${some(readable)}.` : none);
    if (readable.length > 0) return;
    const rights = await describeRights();
    if (follower === this.follower && byId("access").textContent === none)
      report("access", `${none} ${rights}`, "failed");
  }

  #isCurrent(): boolean {
    return this.follower?.token === typedToken() && !this.follower.ended.aborted;
  }

  async #follow(patterns: string[]): Promise<Follower> {
    const follower = new Follower(patterns, typedToken(), this);
    this.follower?.end(new Error("the page began to follow afresh"));
    this.follower = follower;
    this.#hint.watch(patterns);
    this.log.clear();
    report("access", "");
    await follower.open();
    return follower;
  }

  async #goToPlace(): Promise<void> {
    const route = this.#route;
    const place = route.event ?? route.at;
    if (!place) return;
    try {
      const row = await this.log.jump(parsePlace(place));
      if (route === this.#route && row && `${row.id}` === route.event) await this.eventView.open(row);
    } catch (error) {
      report("log-note", explain(error), "failed");
    }
  }
}
