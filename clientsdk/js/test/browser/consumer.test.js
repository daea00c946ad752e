import assert from "node:assert/strict";
import { EventEmitter } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { consume } from "../../../../internal/jsclient/consumer.js";
import { erase } from "../../../../internal/jsclient/streams.js";
import {
  dev,
  newContext,
  nodeClient,
  openPage,
  root,
  startSite,
  test,
  together,
  uniqueStream,
  until,
} from "../harness/index.js";

/** Starts a worker for the streams that begin with its name, and returns a function that stops it. */
async function hire(client, name, handler, options) {
  const stopper = new AbortController();
  let working;
  await new Promise((onStart, reject) => {
    working = consume(client, name, `${name}.*`, handler, { ...options, onStart, signal: stopper.signal });
    working.catch(reject);
  });
  return () => stopper.abort() ?? working;
}

/** Sends one event to each of so many streams, and returns their ids. */
async function publishEach(client, name, streams) {
  const receipts = await Promise.all(Array.from({ length: streams }, (_, i) => client.publish(`${name}.${i}`, i)));
  return receipts.map(({ id }) => id);
}

together("consumers", () => {
  test("the manual's worker retries a failure, and stops on SIGTERM", async (t) => {
    const [client, process, sent] = [await nodeClient(t), new EventEmitter(), []];
    const [id] = await publishEach(client, "signup", 1);
    const [, code] = /```js\r?\nimport .*?;(.*?)```/s.exec(readFileSync(join(root, "docs/workers.md"), "utf8"));
    async function sendWelcome(_, { idempotencyKey }) {
      if (sent.push(idempotencyKey) === 1) throw "this first try fails on purpose";
      process.emit("SIGTERM");
    }
    await sendWelcome.constructor("consume, client, process, sendWelcome", code)(consume, client, process, sendWelcome);
    assert.deepEqual(sent, [`welcome-${id}`, `welcome-${id}`]);
  });

  test("an event that keeps failing is parked, and one that is erased while it waits is passed over", async (t) => {
    const [client, name, calls] = [await nodeClient(t), uniqueStream(), []];
    const ids = await publishEach(client, name, 4);
    async function handler({ event, attempt }) {
      calls.push(`${event.data}/${attempt}`);
      if (event.data !== 0) return;
      if (attempt === 1) await erase(client, `${name}.2`, ids[2]);
      throw new Error("no");
    }
    const stop = await hire(client, name, handler, { from: "earliest", partitions: 1, maxAttempts: 3, onError() {} });
    await until("the last event", () => calls.includes("3/1"));
    await stop();
    assert.deepEqual(calls, ["0/1", "0/2", "0/3", "1/1", "3/1"]);
  });

  test("a tab on a shared socket takes its share and stops, and nothing is handled twice", async (t) => {
    const [client, name, handled] = [await nodeClient(t), uniqueStream(), []];
    const stop = await hire(client, name, ({ event }) => handled.push(event.id), { partitions: 2 });
    const site = await startSite(t, { "/worker.js": `import "${dev.url}/v1/worker.js";` });
    const tab = await openPage(await newContext(t), site.url);
    await tab.exposeFunction("handle", (id) => handled.push(id));
    const work = async ([url, name]) => {
      const modules = await Promise.all(["client", "shared", "consumer"].map((name) => import(`${url}/v1/${name}.js`)));
      const { connect, sharedSocket, consume } = Object.assign({}, ...modules);
      window.WebSocket = undefined; // so that the tab cannot fall back on a socket of its own
      const client = await connect(url, { WebSocket: sharedSocket("/worker.js") });
      await client.history(name); // from here on, the tab's numbers differ from the connection's
      await (await connect(url, { WebSocket: sharedSocket("/worker.js") })).history(name);
      const stopper = new AbortController();
      const handler = ({ event }) => window.handle(event.id).then(() => stopper.abort());
      await consume(client, name, `${name}.*`, handler, { signal: stopper.signal });
    };
    let stopped = false;
    const working = tab.evaluate(work, [dev.url, name]).finally(() => {
      stopped = true;
    });
    const ids = [];
    await until("the tab to stop", async () => ids.push(...(await publishEach(client, name, 10))) && stopped);
    await working;
    await until("every event", () => ids.every((id) => handled.includes(id)));
    await stop();
    assert.deepEqual(
      handled.sort((a, b) => a - b),
      ids,
    );
  });
});
