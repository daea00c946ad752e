import { isErasedBy } from "./erasure.js";
import type { AccessChange, Erasure, GaplessEvent } from "./types.js";
import type { Position } from "./wire.js";

/** An event, a notice of an erase, a skip or a change of access, or else a marker that only moves the cursor or reports loss. */
export interface Item {
  event?: GaplessEvent;
  erasure?: Erasure;
  skipped?: Position;
  access?: AccessChange;
  /** The cursor once it is taken. */
  position: Position;
  /** Only a marker has none. */
  bytes: number;
  loss?: boolean;
  /** When an event came. */
  arrived?: number;
  next?: Item;
}

/** Queues what was received and not yet taken. Neighbouring markers merge, so bounding the bytes bounds it all. */
export class Inbox {
  events = 0;
  bytes = 0;
  /** Counted apart. Every resume begins with a change of access, so under one bound the next event might never fit. */
  accessBytes = 0;
  first: Item | undefined;
  #last: Item | undefined;

  add(item: Item): void {
    const last = this.#last;
    if (last && !last.bytes && !item.bytes) {
      last.position = item.position;
      last.loss = last.loss || item.loss;
      return;
    }
    if (last) last.next = item;
    else this.first = item;
    this.#last = item;
    this.#count(item, 1);
  }

  #count(item: Item, sign: 1 | -1): void {
    if (item.event) this.events += sign;
    if (item.access) this.accessBytes += sign * item.bytes;
    else this.bytes += sign * item.bytes;
  }

  take(): Item | undefined {
    const item = this.first;
    if (!item) return undefined;
    this.first = item.next;
    if (!item.next) this.#last = undefined;
    this.#count(item, -1);
    return item;
  }

  /** Drops the events that a notice covers. */
  erase(erasure: Erasure): void {
    if (this.events === 0) return;
    let item = this.first;
    this.first = this.#last = undefined;
    this.events = this.bytes = this.accessBytes = 0;
    while (item) {
      const { next, event } = item;
      item.next = undefined;
      if (!event || !isErasedBy(event, erasure)) this.add(item);
      item = next;
    }
  }
}
