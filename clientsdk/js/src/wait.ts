import { abort, onAbort, throwIfAborted, unlessAborted } from "./abort.js";
import type { Timer } from "./timing.js";

/** Resolves after the time, or as soon as the signal aborts. */
export function sleep(ms: number, signal: AbortSignal): Promise<void> {
  let timer: Timer;
  let removeListener: () => void;
  return new Promise<void>((resolve) => {
    timer = setTimeout(resolve, ms);
    removeListener = onAbort(signal, () => resolve());
  }).finally(() => {
    clearTimeout(timer);
    removeListener();
  });
}

/** Times out even if the work ignores its signal. */
export async function withTimeout<T>(ms: number, outer: AbortSignal, work: (signal: AbortSignal) => T | Promise<T>) {
  throwIfAborted(outer);
  const inner = new AbortController();
  const timer = setTimeout(() => abort(inner, new Error(`no answer in ${ms / 1000} s`)), ms);
  const removeListener = onAbort(outer, (reason) => abort(inner, reason));
  try {
    return await unlessAborted(inner.signal, work(inner.signal));
  } finally {
    clearTimeout(timer);
    removeListener();
  }
}
