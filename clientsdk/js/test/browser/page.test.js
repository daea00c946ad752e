import assert from "node:assert/strict";
import {
  dev,
  freezeTab,
  newContext,
  nodeClient,
  openPage,
  startRelay,
  startSite,
  test,
  together,
  tokenFor,
  uniqueStream,
  until,
} from "../harness/index.js";
import { assertSeen, follow, publishMany, statsOf } from "./follower.js";

function slowTimers() {
  window.timersFired = 0;
  for (const name of ["setTimeout", "setInterval"]) {
    const real = window[name];
    window[name] = (call, ms = 0) => real(() => call(window.timersFired++), Math.max(ms, 60_000));
  }
  const { send } = WebSocket.prototype;
  window.mostBuffered = 0;
  WebSocket.prototype.send = function (text) {
    send.call(this, text);
    window.mostBuffered = Math.max(window.mostBuffered, this.bufferedAmount);
  };
}

together("a page", () => {
  test("with timers that fire once a minute, uploads 40 events of 512 KB on one connection", async (t) => {
    const context = await newContext(t);
    await context.addInitScript(slowTimers);
    const page = await openPage(context, (await startSite(t)).url);
    await follow(page, dev.url, uniqueStream());
    const { ids, mostBuffered, ...after } = await page.evaluate(async (stream) => {
      const { client } = window;
      const receipts = await Promise.all(
        Array.from({ length: 40 }, () => client.publish(stream, "x".repeat(512 << 10))),
      );
      const { timersFired, mostBuffered } = window;
      return {
        ids: receipts.map(({ id }) => id),
        mostBuffered,
        timersFired,
        state: client.state,
        reconnects: client.stats.reconnects,
      };
    }, uniqueStream());
    assert.deepEqual(after, { timersFired: 0, state: "live", reconnects: 0 });
    assert.ok(mostBuffered > 512 << 10 && mostBuffered <= 1_000_000, `${mostBuffered} bytes were buffered`);
    assert.ok(ids.every((id, i) => id > (ids[i - 1] ?? 0)));
  });

  test("back from the page cache, resumes without a timer and misses nothing", async (t) => {
    const context = await newContext(t);
    await context.addInitScript(slowTimers);
    const [site, stream, publisher] = [await startSite(t), uniqueStream(), await nodeClient(t)];
    const page = await openPage(context, site.url);
    await follow(page, dev.url, stream);
    const ids = await publishMany(publisher, stream, 3);
    await assertSeen(page, ids);
    await page.evaluate(async (url) => {
      (await import(`${url}/v1/tabs.js`)).countTabs("must not prevent caching");
      // An answer about locks that came after the page was left would evict it. They come in order.
      while ((await navigator.locks.query()).held.length === 0);
      await navigator.locks.query();
    }, dev.url);

    await page.goto(`${site.url}/away`);
    ids.push(...(await publishMany(publisher, stream, 3)));
    // Playwright loses track of a page that is restored, so this speaks to the browser directly.
    const session = await context.newCDPSession(page);
    const evaluate = async (expression) =>
      (await session.send("Runtime.evaluate", { expression, returnByValue: true }).catch(() => {}))?.result.value;
    await session.send("Page.enable");
    session.on("Page.backForwardCacheNotUsed", (event) => t.diagnostic(JSON.stringify(event.notRestoredExplanations)));
    await evaluate("history.back()");
    await until("the cached page to catch up", () => evaluate(`window.seen?.includes(${ids.at(-1)})`));
    assert.deepEqual(await evaluate("[seen, timersFired]"), [ids, 0]);
  });

  test("frozen past its token's expiry, resumes although the callback fails once", async (t) => {
    const relay = await startRelay(t, { auth: true });
    const page = await openPage(await newContext(t), (await startSite(t)).url);
    const [stream, publisher] = [uniqueStream(), await nodeClient(t)];
    let [ttl, failures] = ["3s", 0];
    await page.exposeFunction("getToken", () => {
      if (failures-- > 0) throw new Error("the login service is unreachable");
      return tokenFor("reader", "--subscribe=*", `--ttl=${ttl}`);
    });
    await follow(page, relay.url, stream);
    const ids = await publishMany(publisher, stream, 3);
    const thaw = await freezeTab(page);
    await until("the token to expire", async () => (await relay.metric("gapless_connections")) === 0);
    ids.push(...(await publishMany(publisher, stream, 3)));
    [ttl, failures] = ["1h", 1];
    await thaw();
    await assertSeen(page, ids);
    assert.ok(failures < 0 && (await statsOf(page)).reconnects > 0);
  });

  test("with EventSource, takes pretty-printed data that imitates an id line as one event", async (t) => {
    const page = await openPage(await newContext(t), (await startSite(t)).url);
    const stream = uniqueStream();
    const body = `{"stream":"${stream}","data":{\r\n\r\n"text":\n\n\r"\\n\\nid: 999999\\n\\n"\n}}`;
    const response = await fetch(`${dev.url}/v1/events`, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body,
    });
    const { id, ts } = await response.json();
    const got = await page.evaluate(
      (url) =>
        new Promise((resolve) => {
          new EventSource(url).onmessage = ({ data, lastEventId }) => resolve([JSON.parse(data).data, lastEventId]);
        }),
      `${dev.url}/v1/sse?stream=${stream}&from=earliest`,
    );
    assert.deepEqual(got, [{ text: "\n\nid: 999999\n\n" }, `${id}-${ts}`]);
  });
});
