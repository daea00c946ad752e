import assert from "node:assert/strict";
import { consoleContext, openConsole, shownIds, shows, withoutWebSocketStream } from "../browser/console.js";
import { dev, gapless, inFirefox, nodeClient, startRelay, test, uniqueStream, until } from "../harness/index.js";

/** Firefox has no WebSocketStream, so there the relay cannot be made to feel a stall. */
const testPausing = inFirefox ? () => {} : test;

async function runDemo(page) {
  await page.press("#stall", "Enter");
  return page.getAttribute("#verdict[data-outcome]", "data-outcome");
}

/** Checks the log against the database, not against the demo's own count. */
async function assertDemoShownOnce(page, client, after) {
  const stored = [];
  for await (const { id } of client.historyEvents("demo.stall", { after })) stored.unshift(id);
  assert.equal(stored.length, 1 + 320); // with the one that tries the token
  await until("the last row", async () => (await shownIds(page))[0] === stored[0]);
  assert.deepEqual(
    (await shownIds(page)).filter((id) => id > after),
    stored,
  );
}

testPausing(
  "the console's stall button makes a relay with default settings drop a frame, and heals the gap",
  async (t) => {
    const relay = await startRelay(t, { flags: ["--console"] });
    const page = await openConsole(await consoleContext(t, relay.url), uniqueStream());
    const client = await nodeClient(t);
    const { id: start } = await client.publish(uniqueStream(), 0);
    assert.equal(await relay.metric("gapless_dropped_frames_total"), 0);

    assert.equal(await runDemo(page), "passed");
    const dropped = await relay.metric("gapless_dropped_frames_total");
    assert.ok(dropped > 0);
    assert.match(await page.textContent("#steps"), /SYNC_REQUIRED.*on the same socket/);
    assert.match(await page.textContent("#verdict"), /320 of 320/);
    await shows(page, "#count-dropped", new RegExp(`^${dropped}$`));
    await shows(page, "#count-repairs", /^[1-9]/);
    assert.ok(await page.getAttribute("#plot-repairs", "d"));
    await assertDemoShownOnce(page, client, start);
  },
);

test("where a socket cannot be paused, the console says so and heals a gap in the client", async (t) => {
  const context = await consoleContext(t, dev.url);
  await withoutWebSocketStream(context);
  const page = await openConsole(context, uniqueStream());
  assert.equal(await runDemo(page), "passed");
  const steps = await page.textContent("#steps");
  assert.match(steps, /cannot pause a socket.*opened in the client/);
  assert.doesNotMatch(steps, /SYNC_REQUIRED/);
});

testPausing("the console shows cursor_expired when the gap is trimmed away before its repair", async (t) => {
  const context = await consoleContext(t, dev.url);
  const client = await nodeClient(t);
  await context.exposeFunction("trimAll", async () => {
    const { id } = await client.publish(uniqueStream(), 0);
    await gapless("trim", "--through", `${id}`, "--database-url", dev.databaseURL);
  });
  await context.addInitScript(() => {
    const { write } = WritableStreamDefaultWriter.prototype;
    WritableStreamDefaultWriter.prototype.write = async function (text) {
      if (text.includes('"type":"SYNC"')) await window.trimAll();
      return write.call(this, text);
    };
  });
  const page = await openConsole(context, uniqueStream());
  assert.equal(await runDemo(page), "failed");
  assert.match(await page.textContent("#verdict"), /cursor_expired/);
  await shows(page, "#state", /closed/);
  await shows(page, "#problem:visible", /Events were missed.*cursor_expired/);
  assert.doesNotMatch(await page.textContent("#steps"), /Repaired/);
  assert.ok((await page.locator("#cells [data-mark=missing]").count()) > 0);
});

test("the console shows degraded while repairs make no progress", async (t) => {
  const context = await consoleContext(t, dev.url);
  await withoutWebSocketStream(context);
  await context.routeWebSocket(/\/v1\/ws$/, (socket) => {
    const relay = socket.connectToServer();
    let gap;
    socket.onMessage((text) => (text.includes('"type":"SYNC"') ? socket.send(gap) : relay.send(text)));
    relay.onMessage((text) => {
      socket.send(text);
      const synced = JSON.parse(text).find(({ type }) => type === "SYNCED");
      if (!synced) return;
      gap = JSON.stringify([{ type: "SYNC_REQUIRED", sub: synced.sub, after: synced.id, reason: "backpressure" }]);
      socket.send(gap);
    });
  });
  const page = await openConsole(context, uniqueStream(), /degraded/);
  await shows(page, "#problem:visible", /repair_failed/);
});
