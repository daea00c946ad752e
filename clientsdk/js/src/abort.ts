// React Native's AbortController has neither `reason` nor `throwIfAborted`, so the client goes through these instead.

type Listener = (reason: Error) => void;

/** Node warns of a leak at a signal's eleventh listener, so all of ours on one signal share one. */
const watchers = new WeakMap<AbortSignal, Set<() => void>>();

const reasonOf = (signal: Partial<AbortSignal>): Error =>
  "reason" in signal ? signal.reason : Object.assign(new Error("the operation was aborted"), { name: "AbortError" });

export function abort(controller: AbortController, reason: Error): void {
  if (!("reason" in controller.signal)) Object.assign(controller.signal, { reason });
  controller.abort(reason);
}

export function throwIfAborted(signal: AbortSignal | undefined): void {
  if (signal?.aborted) throw reasonOf(signal);
}

function notify(this: AbortSignal): void {
  for (const call of watchers.get(this) ?? []) call();
  watchers.delete(this);
}

/** Calls the listener when the signal aborts, even if it already has. Returns a function that cancels this. */
export function onAbort(signal: AbortSignal | undefined, listener: Listener): () => void {
  if (signal?.aborted) listener(reasonOf(signal));
  if (!signal || signal.aborted) return () => {};
  const call = () => listener(reasonOf(signal));
  const calls = watchers.get(signal) ?? new Set();
  watchers.set(signal, calls.add(call));
  if (calls.size === 1) signal.addEventListener("abort", notify);
  return () => {
    if (calls.delete(call) && calls.size === 0) signal.removeEventListener("abort", notify);
  };
}

/** Settles as the promise does, unless the signal aborts first. */
export function unlessAborted<T>(signal: AbortSignal | undefined, promise: T | Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    void Promise.resolve(promise).then(resolve, reject).finally(onAbort(signal, reject));
  });
}
