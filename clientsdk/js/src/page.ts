import { onAbort } from "./abort.js";

/** Tells of the moments when a page's connection may have changed unseen. Outside a browser, there are none. */
export function watchPage(signal: AbortSignal, onWake: () => void, onLoss: (why: string) => void): void {
  const listen = (target: Partial<EventTarget> | undefined, type: string, listener: () => void) => {
    target?.addEventListener?.(type, listener);
    onAbort(signal, () => target?.removeEventListener?.(type, listener));
  };
  const { document } = globalThis;
  listen(globalThis, "online", onWake);
  listen(globalThis, "pageshow", onWake);
  // An open socket can keep a page out of the browser's page cache.
  listen(globalThis, "pagehide", () => onLoss("the page was left"));
  // A socket can outlast the network, and would deliver all that it was given meanwhile, however stale.
  listen(globalThis, "offline", () => onLoss("the browser is offline"));
  listen(document, "resume", onWake);
  listen(document, "visibilitychange", () => document.hidden || onWake());
}
