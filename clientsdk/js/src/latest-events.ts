import { isErasedBy } from "./erasure.js";
import { matching } from "./patterns.js";
import type { AccessChange, Erasure, GaplessEvent } from "./types.js";

/** Streams to read again, each with the id of the last notice that concerned it. */
export type Stale = ReadonlyMap<string, number>;

/** Patterns that were added and are yet to be read, each with a number that no other addition has. */
export type Unread = ReadonlyMap<string, number>;

/**
 * The newest event of each stream, as one `latest` subscription tells it.
 *
 * Erasing a stream's newest event makes an older one the newest, which a replay may have left out. That is so even if
 * the erased event never came. The stream is then stale until it has been read again, or a newer event comes. Such a
 * read races with the subscription, so its answer counts only if nothing has happened to the stream since it was
 * asked for. It may also be ahead of the subscription, so an event never replaces a newer one.
 *
 * When a right is added, the newest events of its streams lie before the cursor, so its pattern is unread until a read
 * of the same kind has been answered. Any erase meanwhile makes its stream stale, since the answer may predate it.
 */
export class LatestEvents<Data> {
  readonly events = new Map<string, GaplessEvent<Data>>();
  readonly #stale = new Map<string, number>();
  readonly #unread = new Map<string, number>();
  #additions = 0;
  /** What a subscription with `allowed` takes, once it has said so. */
  #allowed: Set<string> | undefined;

  constructor(readonly onChange: (stream: string) => void) {}

  get stale(): Stale {
    return this.#stale;
  }

  get unread(): Unread {
    return this.#unread;
  }

  get needsReads(): boolean {
    return this.#stale.size + this.#unread.size > 0;
  }

  mayRead(stream: string): boolean {
    return !this.#allowed || matching(this.#allowed, stream) !== undefined;
  }

  changeAccess({ added, removed, reset }: AccessChange): void {
    const allowed = this.#allowed;
    if (!allowed) {
      this.#allowed = new Set(added); // the first replay brings all of these
      return;
    }
    const kept = new Set(added);
    const gone = (reset ? [...allowed] : removed).filter((pattern) => !kept.has(pattern));
    for (const pattern of gone) {
      allowed.delete(pattern);
      this.#unread.delete(pattern);
    }
    for (const pattern of added) {
      if (!allowed.has(pattern)) this.#unread.set(pattern, ++this.#additions);
      allowed.add(pattern);
    }
    const suspects = gone.some((pattern) => pattern.endsWith("*"))
      ? [...this.events.keys(), ...this.#stale.keys()]
      : gone;
    for (const stream of suspects) {
      if (this.mayRead(stream)) continue;
      this.#stale.delete(stream);
      if (this.events.delete(stream)) this.onChange(stream);
    }
  }

  /** Takes an event from the subscription. */
  add(event: GaplessEvent<Data>): void {
    if (event.id < 0) return;
    this.#stale.delete(event.stream);
    this.#keepIfNewer(event);
  }

  erase(erasure: Erasure): void {
    const { stream, ids } = erasure;
    const held = this.events.get(stream);
    if (held && isErasedBy(held, erasure)) {
      this.events.delete(stream);
      this.onChange(stream);
    }
    const awaitsRead = this.#stale.has(stream) || matching(this.#unread, stream);
    if (awaitsRead || ids?.some((id) => id >= (held?.id ?? 0))) this.#stale.set(stream, erasure.id);
  }

  /** Takes the answer to a read of streams that were stale when it began. */
  async mend(asked: Stale, answer: AsyncIterable<GaplessEvent<Data>>): Promise<void> {
    const isUnchanged = (stream: string) => this.#stale.get(stream) === asked.get(stream);
    const empty = new Set(asked.keys());
    for await (const event of answer) {
      empty.delete(event.stream);
      if (isUnchanged(event.stream)) this.#keepIfNewer(event);
    }
    for (const stream of asked.keys()) {
      if (!isUnchanged(stream)) continue;
      this.#stale.delete(stream);
      // What is held may be erased too: retention takes a notice in silence once a newer event has followed it.
      if (empty.has(stream) && this.events.delete(stream)) this.onChange(stream);
    }
  }

  /** Takes the answer to a read of patterns that were unread when it began. */
  async fill(asked: Unread, answer: AsyncIterable<GaplessEvent<Data>>): Promise<void> {
    const isUnchanged = (pattern: string) => this.#unread.get(pattern) === asked.get(pattern);
    for await (const event of answer) {
      const pattern = matching(asked, event.stream);
      if (pattern && isUnchanged(pattern) && !this.#stale.has(event.stream)) this.#keepIfNewer(event);
    }
    for (const pattern of asked.keys()) if (isUnchanged(pattern)) this.#unread.delete(pattern);
  }

  #keepIfNewer(event: GaplessEvent<Data>): void {
    if (event.id <= (this.events.get(event.stream)?.id ?? 0)) return;
    this.events.set(event.stream, event);
    this.onChange(event.stream);
  }
}
