import { onAbort, throwIfAborted } from "./abort.js";
import { GaplessError } from "./errors.js";
import {
  ANSWER_TIMEOUT_MS,
  MAX_BACKOFF_MS,
  MAX_TIMER_MS,
  MIN_REFRESH_MS,
  STAGE_TIMEOUT_MS,
  type Timer,
} from "./timing.js";
import type { ClientOptions } from "./types.js";
import { withTimeout } from "./wait.js";

export async function fetchToken(source: ClientOptions["token"], signal: AbortSignal): Promise<string | undefined> {
  if (typeof source !== "function") return source || undefined;
  try {
    const token: unknown = await withTimeout(STAGE_TIMEOUT_MS, signal, source);
    if (typeof token === "string") return token || undefined;
    throw new TypeError("it must return a string");
  } catch (cause) {
    throwIfAborted(signal);
    throw new GaplessError("token_failed", `the token callback failed: ${cause}`, { cause });
  }
}

/** Reads a JWT without verifying it, which is the relay's job. */
export function claimsOf(token: string | undefined): Record<string, unknown> | undefined {
  try {
    return JSON.parse(atob(token?.split(".")[1]?.replace(/-/g, "+").replace(/_/g, "/") ?? ""));
  } catch {
    return undefined;
  }
}

/** Returns when a JWT that was just accepted will expire. Its lifetime corrects for a wrong local clock. */
function expiryOf(token: string | undefined, renewed = false): number | undefined {
  const { exp, iat } = claimsOf(token) ?? {};
  if (typeof exp !== "number") return undefined;
  const left = exp * 1000 - Date.now();
  const lifetime = (exp - (Number(iat) || 0)) * 1000;
  // To a fast clock every token seems about to expire, and would be renewed in a tight loop.
  const least = renewed ? Math.min(lifetime / 4, 60_000) : 0;
  return Date.now() + (left <= 0 || left > lifetime ? lifetime : Math.max(left, least));
}

/**
 * Replaces a connection's token halfway to its expiry, and after a failure halfway through what is left.
 * Returns a function that replaces it now. One replacement runs at a time, so an older token never overtakes a newer
 * one, and all that are asked for meanwhile share the next.
 */
export function autoRefresh(
  source: ClientOptions["token"],
  { token, ended }: { token: string | undefined; ended: AbortSignal },
  authenticate: (token: string | undefined) => Promise<unknown>,
  report: (failure?: Error) => void,
): () => Promise<void> {
  let expiry = expiryOf(token);
  let timer: Timer | undefined;
  let last = Promise.resolve();
  let next: Promise<void> | undefined;

  async function replace(): Promise<void> {
    next = undefined;
    const fresh = await fetchToken(source, ended);
    if (fresh !== token) {
      await withTimeout(ANSWER_TIMEOUT_MS, ended, () => authenticate(fresh)).catch((cause) => {
        throw cause instanceof GaplessError ? cause : new GaplessError("token_failed", `the new token got ${cause}`);
      });
      token = fresh;
      expiry = expiryOf(fresh, true);
    }
    schedule();
  }

  function refresh(): Promise<void> {
    next ??= last.then(replace);
    last = next.catch(() => {});
    return next;
  }

  function schedule(failure?: Error): void {
    clearTimeout(timer);
    if (ended.aborted) return;
    report(failure);
    if (!expiry) return;
    const left = expiry - Date.now();
    const wait = left > 0 ? Math.min(Math.max(left / 2, MIN_REFRESH_MS), MAX_TIMER_MS) : MAX_BACKOFF_MS;
    timer = setTimeout(() => refresh().catch(schedule), wait);
  }

  onAbort(ended, () => clearTimeout(timer));
  schedule();
  return refresh;
}
