import { heldLocks, holdLock, onRelease } from "./locks.js";
import { randomText } from "./random.js";

const RECOUNT_MS = 60_000;
/** How long a tab without a lock has to answer a recount. */
const ANSWER_TIMEOUT_MS = 1_000;

export interface Tabs {
  /** How many tabs of this origin are counted under the name, this one included. */
  readonly count: number;
  /**
   * Calls the listener after each change, until the returned function is called.
   * It needs no binding: `useSyncExternalStore(tabs.onChange, () => tabs.count)`.
   */
  readonly onChange: (listener: (count: number) => void) => () => void;
  /** Stops counting, and being counted. */
  close(): void;
}

interface TabMessage {
  say: "who" | "here" | "bye";
  id: string;
  locked: boolean;
}

/** Counts the tabs that have called it with the same name. On a server the count stays 1. */
export function countTabs(name: string): Tabs {
  const listeners = new Set<(count: number) => void>();
  const lifetime = new AbortController();
  let visit = new AbortController();
  let count = 1;

  const report = (next: number) => {
    if (next === count) return;
    count = next;
    for (const listener of listeners) queueMicrotask(() => listeners.has(listener) && listener(next));
  };
  const enter = () => {
    visit.abort();
    visit = new AbortController();
    report(1);
    // A server has channels too, but no location and no tabs. An open channel would keep its process alive.
    if (!globalThis.location || !globalThis.BroadcastChannel) return;
    void joinCount(`gapless-tabs:${JSON.stringify(name)}:`, visit.signal, report);
  };
  // A lock or an open channel would keep the page out of the browser's page cache.
  globalThis.addEventListener?.("pagehide", () => visit.abort(), lifetime);
  globalThis.addEventListener?.("pageshow", (event) => event.persisted && enter(), lifetime);
  enter();

  return {
    get count() {
      return count;
    },
    onChange(listener) {
      listeners.add(listener);
      return () => void listeners.delete(listener);
    },
    close() {
      lifetime.abort();
      visit.abort();
    },
  };
}

async function joinCount(prefix: string, signal: AbortSignal, report: (count: number) => void): Promise<void> {
  const self = prefix + randomText();
  const locked = await holdLock(self, signal);
  if (signal.aborted) return;
  const channel = new BroadcastChannel(prefix);
  const say = (say: TabMessage["say"]) => channel.postMessage({ say, id: self, locked } satisfies TabMessage);
  /** Each other tab, and whether its lock shows when it is gone. */
  const others = new Map<string, boolean>();
  const unanswered = new Set<string>();
  let deadline: ReturnType<typeof setTimeout> | undefined;

  const remove = (id: string) => others.delete(id) && report(others.size + 1);
  const add = (id: string, hasLock: boolean) => {
    unanswered.delete(id);
    if (others.has(id) || id === self || signal.aborted) return;
    others.set(id, hasLock && locked);
    if (hasLock && locked) onRelease(id, signal, () => remove(id));
    report(others.size + 1);
  };
  const expectAnswers = () => {
    for (const [id, hasLock] of others) if (!hasLock) unanswered.add(id);
    clearTimeout(deadline);
    deadline = setTimeout(() => {
      for (const id of unanswered) remove(id);
      unanswered.clear();
    }, ANSWER_TIMEOUT_MS);
  };
  const recount = () => {
    expectAnswers();
    say("who");
  };

  channel.onmessage = ({ data }: MessageEvent<TabMessage>) => {
    // Every tab hears the answers to one tab's question, so all recount together.
    if (data.say !== "here") {
      expectAnswers();
      say("here");
    }
    if (data.say === "bye") remove(data.id);
    else add(data.id, data.locked);
  };
  const timer = setInterval(recount, RECOUNT_MS);
  signal.addEventListener("abort", () => {
    clearInterval(timer);
    clearTimeout(deadline);
    say("bye");
    channel.close();
  });
  recount();
  // A frozen tab cannot answer, but still holds its lock.
  if (locked) for (const id of await heldLocks()) if (id.startsWith(prefix)) add(id, true);
}
