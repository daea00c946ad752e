import type { GaplessEvent } from "./types.js";
import type { Position } from "./wire.js";

/** An event, or else a marker that only moves the cursor or reports loss. */
export interface Item {
  event?: GaplessEvent;
  /** The cursor once it is taken. */
  position: Position;
  bytes: number;
  loss?: boolean;
  next?: Item;
}

/** Queues what was received and not yet taken. Neighbouring markers merge, so bounding the events bounds it all. */
export class Inbox {
  events = 0;
  bytes = 0;
  #first: Item | undefined;
  #last: Item | undefined;

  add(item: Item): void {
    const last = this.#last;
    if (last && !last.event && !item.event) {
      last.position = item.position;
      last.loss = last.loss || item.loss;
      return;
    }
    if (last) last.next = item;
    else this.#first = item;
    this.#last = item;
    if (item.event) this.events++;
    this.bytes += item.bytes;
  }

  take(): Item | undefined {
    const item = this.#first;
    if (!item) return undefined;
    this.#first = item.next;
    if (!item.next) this.#last = undefined;
    if (item.event) this.events--;
    this.bytes -= item.bytes;
    return item;
  }
}
