import assert from "node:assert/strict";
import { consume } from "../../../../internal/jsclient/consumer.js";
import { presence } from "../../../../internal/jsclient/presence.js";
import { consoleContext, enter, openConsole, pasted, shows, store, textsOf } from "../browser/console.js";
import { dev, gapless, nodeClient, startRelay, test, tokenFor, uniqueStream, until } from "../harness/index.js";

const MARKUP = "<img/src=x/onerror=alert(1)>";
const PHONE = { viewport: { width: 320, height: 640 } };

async function assertFitsAsText(page) {
  assert.equal(await page.locator(":is(main, dialog) img").count(), 0);
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
}

test("on a phone, the list of streams shows sizes and members as text, sorts, and opens a stream", async (t) => {
  const [client, prefix] = [await nodeClient(t), uniqueStream()];
  const [small, large, recent] = [`${prefix}.a`, `${prefix}.b${MARKUP}${"long".repeat(20)}`, `${prefix}.c`];
  for (const data of ["1", "2", "3"]) await store(small, data);
  await store(large, `"${"x".repeat(2046)}"`);
  await store(recent, "1234");
  for (const member of [MARKUP, "ann", "bob", "cy"]) await presence(client, large, { member, data: {} });
  await until("the figures", async () =>
    /"bytes":4,/.test(await (await fetch(`${dev.url}/v1/streams?stream=${recent}`)).text()),
  );

  const page = await openConsole(await consoleContext(t, dev.url, PHONE), { view: "streams", find: `${prefix}.*` });
  await shows(page, "#stream-rows", /and 1 more/);
  const [name, events, size, last, members] = await textsOf(page, "#stream-rows tr:nth-child(2) td");
  assert.deepEqual([name, events, size, members], [large, "1", "2.0 KiB", `${MARKUP}, ann, bob and 1 more`]);
  assert.match(last, /^\d+ s ago\d{4}-/);
  assert.equal(await page.textContent("#streams-total"), "3 streams, 5 events, 2.0 KiB");
  for (const [sort, first] of [
    ["bytes", large],
    ["events", small],
    ["recent", recent],
  ]) {
    await page.click(`[data-sort=${sort}] a`);
    assert.equal(await page.textContent("#stream-rows a"), first);
  }
  await assertFitsAsText(page);
  await page.click("#stream-rows a:has-text('long')");
  await page.click("#rows .row");
  assert.equal(await page.textContent("#event-facts .stream"), large);
  await assertFitsAsText(page);
  await page.evaluate(() => history.back());
  await shows(page, "#streams:visible [aria-sort]", /Last event/);
});

test("among more streams than the page loads, it says so, and still finds one by its name", async (t) => {
  const prefix = uniqueStream();
  const events = Array.from({ length: 10_000 }, (_, n) => ({ stream: `${prefix}.a${n}`, data: 0 }));
  const headers = { "Content-Type": "application/json" };
  assert.ok((await fetch(`${dev.url}/v1/events`, { method: "POST", headers, body: JSON.stringify(events) })).ok);
  await store(`${prefix}.z`, "0");
  await until("the last stream", async () =>
    /"events":1/.test(await (await fetch(`${dev.url}/v1/streams?stream=${prefix}.z`)).text()),
  );
  const page = await openConsole(await consoleContext(t, dev.url), { view: "streams", find: `${prefix}.*` });
  await shows(page, "#streams-note", /Only the first 10,000/);
  assert.equal(await page.locator("#stream-rows tr").count(), 50);
  await enter(page, "#find", `${prefix}.z`);
  await shows(page, "#streams-total", /^1 stream,/);
  // Later tests search all streams.
  const { id } = await store(prefix, "0");
  await gapless("trim", "--through", `${id}`, "--database-url", dev.databaseURL);
  await until("the streams to go", async () => {
    const { streams } = await (await fetch(`${dev.url}/v1/streams?stream=${prefix}.*&limit=1`)).json();
    return streams.length === 0;
  });
});

test("the console shows a consumer's lag and parked events, within the token's rights", async (t) => {
  const [client, prefix] = [await nodeClient(t), uniqueStream()];
  const name = `${prefix}${MARKUP}`;
  const data = `{"n":1234567890123456789,"pad":"${"x".repeat(500)}"}`;
  const before = await store(uniqueStream(), "0");
  const { id } = await store(`${prefix}.open`, data);
  await store(`${prefix}.secret`, "2");
  const stopping = new AbortController();
  const fail = () => Promise.reject(new Error(`no ${MARKUP}`));
  const options = { after: before.id, maxAttempts: 1, signal: stopping.signal, onError() {} };
  const working = consume(client, name, `${prefix}.*`, fail, options);
  await until("two parked events", async () => {
    const { consumers } = await (await fetch(`${dev.url}/v1/consumers`)).json();
    return consumers.find((consumer) => consumer.name === name)?.parked === 2;
  });
  stopping.abort();
  await working;
  for (const data of ["3", "4", "5"]) await store(`${prefix}.open`, data);

  const relay = await startRelay(t, { auth: true, flags: ["--console"] });
  const page = await openConsole(await consoleContext(t, relay.url, PHONE), { view: "consumers" }, /closed/);
  await enter(page, "#token", await tokenFor("ada", `--subscribe=${prefix}.open`));
  await shows(page, "#consumers-note", /no consumers.*right “consume”/);
  await enter(page, "#token", await tokenFor("ada", `--subscribe=${prefix}.open`, `--consume=${name}`));
  await shows(page, "#consumer-rows", /no workers/);
  const [title, , , waiting, lag] = await textsOf(page, "#consumer-rows td");
  assert.deepEqual([title, waiting], [`${name}${prefix}.*`, "3"]);
  assert.match(lag, /^\d+ s$/);
  await page.click("#consumer-rows a:text-is('2 events')");
  await shows(page, "#parked-rows", /Event/);
  assert.deepEqual(await textsOf(page, "#parked-rows a"), [`Event ${id}`]);
  assert.ok((await page.textContent("#parked-rows .error")).includes(`no ${MARKUP}`));
  await assertFitsAsText(page);
  await page.click("#parked-rows a");
  await page.click("#copy-data");
  await shows(page, "#event-note", /Copied/);
  await page.keyboard.press("Escape");
  await page.click("#tab-events");
  assert.equal(await pasted(page), data);
});
