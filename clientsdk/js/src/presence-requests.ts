import { throwIfAborted } from "./abort.js";
import type { Client } from "./client.js";
import { codeOf } from "./errors.js";
import { internalsOf } from "./internals.js";
import { presenceDelay } from "./timing.js";
import { sleep } from "./wait.js";
import type { Answer } from "./wire.js";

export const feature = "presence";

/** Whether a refusal is worth another try. */
export const mayPass = (error: unknown) => ["unavailable", "rate_limited"].includes(codeOf(error));

/** Repeats a request until it succeeds, is refused for good, or the signal aborts. */
export async function untilAnswered(
  client: Client,
  fields: object,
  signal: AbortSignal,
  data?: string,
): Promise<Answer> {
  for (;;) {
    try {
      return await internalsOf(client).submit("repeatable", fields, { signal, feature, data });
    } catch (error) {
      throwIfAborted(signal);
      if (!mayPass(error)) throw error;
    }
    await sleep(presenceDelay(), signal);
  }
}

const holders = new WeakMap<object, { count: number; lifetime: AbortController }>();

/** Until the returned function is called, the client reconnects in time for the relay's grace. Its rooms share a timer. */
export function reconnectOften(client: Client): () => void {
  const { extensions, reconnectNow } = internalsOf(client);
  const held = holders.get(extensions) ?? { count: 0, lifetime: new AbortController() };
  holders.set(extensions, held);
  if (held.count++ === 0) {
    const { signal } = held.lifetime;
    let running = false;
    const hurry = async () => {
      if (running) return;
      running = true;
      while (client.state === "connecting" && !signal.aborted) {
        await sleep(presenceDelay(), signal);
        if (client.state === "connecting" && !signal.aborted) reconnectNow();
      }
      running = false;
    };
    signal.addEventListener("abort", client.onState(hurry));
    void hurry();
  }
  return () => {
    if (--held.count > 0) return;
    holders.delete(extensions);
    held.lifetime.abort();
  };
}
