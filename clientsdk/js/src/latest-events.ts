import { isErasedBy } from "./erasure.js";
import type { Erasure, GaplessEvent } from "./types.js";

/** Streams to read again, each with the id of the last notice that concerned it. */
export type Stale = ReadonlyMap<string, number>;

/**
 * The newest event of each stream, as one `latest` subscription tells it.
 *
 * Erasing a stream's newest event makes an older one the newest, which a replay may have left out. That is so even if
 * the erased event never came. The stream is then stale until it has been read again, or a newer event comes. Such a
 * read races with the subscription, so its answer counts only if nothing has happened to the stream since it was
 * asked for. It may also be ahead of the subscription, so an event never replaces a newer one.
 */
export class LatestEvents<Data> {
  readonly events = new Map<string, GaplessEvent<Data>>();
  readonly #stale = new Map<string, number>();

  constructor(readonly onChange: (stream: string) => void) {}

  get stale(): Stale {
    return this.#stale;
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
    if (this.#stale.has(stream) || ids?.some((id) => id >= (held?.id ?? 0))) this.#stale.set(stream, erasure.id);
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

  #keepIfNewer(event: GaplessEvent<Data>): void {
    if (event.id <= (this.events.get(event.stream)?.id ?? 0)) return;
    this.events.set(event.stream, event);
    this.onChange(event.stream);
  }
}
