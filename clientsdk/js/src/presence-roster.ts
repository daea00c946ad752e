import { throwIfAborted } from "./abort.js";
import type { Client } from "./client.js";
import { codeOf } from "./errors.js";
import { untilAnswered } from "./presence-requests.js";
import type { Stateful } from "./status.js";
import { now, repairDelay, STABLE_AFTER_MS } from "./timing.js";
import type { GaplessEvent } from "./types.js";
import { sleep } from "./wait.js";
import { type Answer, formatCursor } from "./wire.js";

/** A subject that is present on a stream. */
export interface Member<Data = unknown> {
  member: string;
  /** That of its latest join or update. */
  data: Data;
  /** When it joined, in microseconds since the Unix epoch. */
  since: number;
}

interface Change<Data> {
  type: string;
  member: string;
  data: Data;
}

const MEMBERS_PER_PAGE = 1000;

/** A Roster loads a stream's members and applies their events. It loads again when those cannot bring it up to date. */
export class Roster<Data> {
  members = new Map<string, Member<Data>>();
  #subscription: Stateful | undefined;

  constructor(
    readonly client: Client,
    readonly stream: string,
    readonly signal: AbortSignal,
    /** A member may have come, changed or gone, or with no name, the roster was loaded or its state has changed. */
    readonly onChange: (name?: string) => void,
  ) {}

  get status(): Pick<Stateful, "state" | "cause"> {
    const { state = "closed", cause } = this.#subscription ?? {};
    return state === "closed" ? { state: "repairing", cause: undefined } : { state, cause };
  }

  /** Resolves if the client is closed, and otherwise throws why it cannot go on. */
  async run(): Promise<void> {
    for (let failures = 0; ; failures++) {
      const began = now();
      try {
        if (!(await this.#follow())) return;
        failures = 0;
      } catch (error) {
        if (!["cursor_expired", "cursor_invalid"].includes(codeOf(error))) throw error;
        if (now() - began >= STABLE_AFTER_MS) failures = 0;
      }
      await sleep(repairDelay(failures + 1), this.signal);
      throwIfAborted(this.signal);
    }
  }

  /** Resolves with whether it stopped at an erase, which may have hidden a leave. */
  async #follow(): Promise<boolean> {
    const { members, after } = await this.#load();
    let erased = false;
    const onErased = () => {
      erased = true;
      subscription.close();
    };
    const options = { after, onErased, signal: this.signal };
    const subscription = await this.client.subscribe<Change<Data>>(`$presence.${this.stream}`, options);
    this.#subscription = subscription;
    subscription.onState(() => this.onChange());
    this.#replace(members);
    for await (const event of subscription) this.#apply(event);
    return erased;
  }

  /** Returns the first page's cursor, since the events after it also cover what later pages missed. */
  async #load(): Promise<{ members: Map<string, Member<Data>>; after: string }> {
    const members = new Map<string, Member<Data>>();
    let after: string | undefined;
    for (let last: string | undefined; ; ) {
      const fields = { type: "MEMBERS", stream: this.stream, after_member: last, limit: MEMBERS_PER_PAGE };
      const page = (await untilAnswered(this.client, fields, this.signal)) as Answer & { type: "ROSTER" };
      after ??= formatCursor(page);
      for (const member of page.members) {
        members.set(member.member, member as Member<Data>);
        last = member.member;
      }
      if (!page.more) return { members, after };
    }
  }

  #replace(members: Map<string, Member<Data>>): void {
    const old = this.members;
    this.members = members;
    for (const name of [...old.keys(), ...members.keys()]) this.onChange(name);
    this.onChange();
  }

  /** Takes an event as an upsert or a delete, since a later page may already have shown it. */
  #apply({ ts, data: { type, member, data } }: GaplessEvent<Change<Data>>): void {
    if (type === "leave") this.members.delete(member);
    else if (type === "join" || type === "update") {
      this.members.set(member, { member, data, since: this.members.get(member)?.since ?? ts });
    } else return;
    this.onChange(member);
  }
}
