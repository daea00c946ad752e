import assert from "node:assert/strict";
import { until } from "../harness/index.js";

/** Makes a page follow a stream with the relay's own modules. It gets the globals `client`, `seen` and `erased`. */
export function follow(page, url, stream, options = {}) {
  return page.evaluate(
    async ({ url, stream, options: { worker, ...options } }) => {
      const { connect } = await import(`${url}/v1/client.js`);
      if (worker) options.WebSocket = (await import(`${url}/v1/shared.js`)).sharedSocket(worker);
      window.client = await connect(url, { token: window.getToken && (() => window.getToken()), ...options });
      window.seen = [];
      window.erased = [];
      const subscription = await window.client.subscribe(stream, { onErased: ({ ids }) => window.erased.push(...ids) });
      (async () => {
        for await (const event of subscription) window.seen.push(event.id);
      })();
    },
    { url, stream, options },
  );
}

/** Publishes events of about so many bytes, and returns their ids. */
export async function publishMany(client, stream, count, bytes = 1) {
  const data = "x".repeat(bytes);
  const receipts = await Promise.all(Array.from({ length: count }, () => client.publish(stream, data)));
  return receipts.map(({ id }) => id);
}

export async function assertSeen(page, ids) {
  await until(`event ${ids.at(-1)}`, () => page.evaluate((id) => window.seen.includes(id), ids.at(-1)));
  assert.deepEqual(await page.evaluate(() => window.seen), ids);
}

export const statsOf = (page) => page.evaluate(() => window.client.stats);
