import assert from "node:assert/strict";
import {
  addressOf,
  consoleContext,
  enter,
  focusedId,
  openConsole,
  pasted,
  shownIds,
  shows,
  store,
} from "../browser/console.js";
import { publishMany } from "../browser/follower.js";
import { dev, gapless, nodeClient, openPage, startRelay, test, uniqueStream, until } from "../harness/index.js";

const IN_TOKYO = { timezoneId: "Asia/Tokyo" };
const tokyoTime = (ts) => new Date(ts / 1000 + 9 * 3600_000).toISOString().slice(0, 23).replace("T", " ");
const focuses = (page, id) => until(`the focus on event ${id}`, async () => (await focusedId(page)) === id);

async function storeBatches(prefix, batches) {
  const events = Array.from({ length: 10_000 }, (_, n) => ({ stream: `${prefix}.shop${n % 4}`, data: { n } }));
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(events) };
  for (let batch = 0; batch < batches; batch++) assert.ok((await fetch(`${dev.url}/v1/events`, request)).ok);
}

async function tabTo(page, selector, text = "") {
  const isThere = ([selector, text]) => document.querySelector(`${selector}:focus-visible`)?.textContent.includes(text);
  for (let presses = 0; !(await page.evaluate(isThere, [selector, text])); presses++) {
    assert.ok(presses < 20, `Tab does not reach ${selector}`);
    await page.keyboard.press("Tab");
  }
}

test("one old event among 100,000 is found by stream and time, and copied, by mouse and by keyboard alone", async (t) => {
  const prefix = uniqueStream();
  const stream = `${prefix}.shop2`;
  const data = `[${Array.from({ length: 2100 }, (_, n) => `{"z":1234567890123456789${n},"0":"\\u00e9é","a":1.50}`)}]`;
  assert.ok(data.length > 100_000);
  await storeBatches(prefix, 2);
  const { id, ts } = await store(stream, data);
  await storeBatches(prefix, 8);
  const context = await consoleContext(t, dev.url, IN_TOKYO);
  await until(
    "the list of streams",
    async () => (await (await fetch(`${dev.url}/v1/streams?stream=${stream}`)).json()).streams.length,
  );

  const page = await openConsole(context, {});
  await page.click("#tab-streams");
  await page.fill("#find", `${prefix}.`);
  await page.click(`#stream-rows a:text-is("${stream}")`);
  await page.fill("#place", tokyoTime(ts));
  await page.click("#jump button");
  await page.click("#rows [aria-current]");
  await shows(page, "#event-title", new RegExp(`^Event ${id}$`));
  await page.click("#copy-data");
  await shows(page, "#event-note", /Copied/);
  assert.equal(await pasted(page), data);
  await page.fill("#data", "something else");
  await page.press("#data", "ControlOrMeta+a");
  await page.press("#data", "ControlOrMeta+c");

  const typed = await openConsole(context, {});
  const { keyboard } = typed;
  await tabTo(typed, "#tab-streams");
  await keyboard.press("Enter");
  await tabTo(typed, "#find");
  await keyboard.type(stream);
  await shows(typed, "#stream-rows", /shop2/);
  await tabTo(typed, "#stream-rows a", stream);
  await keyboard.press("Enter");
  await tabTo(typed, "#place");
  await keyboard.type(tokyoTime(ts));
  await keyboard.press("Enter");
  await focuses(typed, id);
  await keyboard.press("Enter");
  await tabTo(typed, "#copy-data");
  await keyboard.press("Enter");
  await shows(typed, "#event-note", /Copied/);
  assert.equal(await pasted(typed), data);
});

test("a jump takes an id or a time as people write them, and shows dates and whole names", async (t) => {
  const [client, stream] = [await nodeClient(t), `${uniqueStream()}.${"long-name.".repeat(8)}end`];
  const ids = await publishMany(client, stream, 39);
  const { id, ts } = await client.publish(stream, "the fortieth");
  const { id: elsewhere } = await client.publish(uniqueStream(), 0);
  const later = await publishMany(client, stream, 1460);
  const page = await openConsole(await consoleContext(t, dev.url, IN_TOKYO), stream);
  const exactly = (time) => `${time}${`${ts % 1000}`.padStart(3, "0")}`;
  const utc = exactly(new Date(ts / 1000).toISOString().slice(0, 23));
  for (const place of [
    ` #${id.toLocaleString("en")} `,
    `${id}-${ts}`,
    `${ts}`,
    `${utc}Z`,
    `${exactly(tokyoTime(ts))}+09`,
    exactly(tokyoTime(ts)).replace(" ", "\u00a0 "),
    exactly(tokyoTime(ts).slice(11)),
  ]) {
    await enter(page, "#place", place);
    await focuses(page, id);
  }
  assert.equal(await page.textContent(".row:focus .time"), tokyoTime(ts));
  assert.equal(await page.textContent("#zone"), "UTC+09:00");
  assert.ok(await page.$eval(".row:focus .stream", (name) => name.scrollWidth <= name.clientWidth));

  await until("newer events", async () => {
    await page.keyboard.press("Home");
    return (await shownIds(page)).length > 150;
  });
  const shown = (await shownIds(page)).reverse();
  assert.deepEqual(shown, [...ids, id, ...later].slice(0, shown.length));

  for (const [place, found, note] of [
    [`${elsewhere}`, later[0], /hold no event/],
    ["2 days ago", ids[0], /^$/],
    ["2200-01-01", later.at(-1), /nothing that late/],
  ]) {
    await enter(page, "#place", place);
    await focuses(page, found);
    await shows(page, "#log-note", note);
  }
  await enter(page, "#place", "2026-02-30");
  await shows(page, "#log-note", /no id or time. Try/);
  const newest = await client.publish(stream, "new");
  await page.click("#newest");
  await until("the newest event", async () => (await shownIds(page))[0] === newest.id);
  assert.doesNotMatch(page.url(), /at=/);
});

test("the keyboard's focus shows in the log, and keeps its place as events come", async (t) => {
  const [client, stream] = [await nodeClient(t), uniqueStream()];
  const ids = await publishMany(client, stream, 5);
  const page = await openConsole(await consoleContext(t, dev.url), stream);
  await until("the rows", async () => (await shownIds(page)).length === 5);
  await page.focus("#place");
  await tabTo(page, ".row");
  await page.keyboard.press("ArrowDown");
  await page.keyboard.press("ArrowDown");
  const outline = await page.$eval(".row:focus", (row) =>
    ["outlineStyle", "outlineOffset"].map((name) => getComputedStyle(row)[name]),
  );
  assert.deepEqual(outline, ["solid", "-2px"]);
  await client.publish(stream, "late");
  await shows(page, "#newest:visible", /1 newer/);
  await page.keyboard.press("Enter");
  await shows(page, "#event-title", new RegExp(`^Event ${ids[2]}$`));
  await page.keyboard.press("Escape");
  await focuses(page, ids[2]);
  await page.focus("#place");
  await until("the late row", async () => (await shownIds(page)).length === 6);
  await tabTo(page, ".row");
  assert.equal(await focusedId(page), ids[2]);
});

test("on plain HTTP, an ephemeral event is copied whole, and an open event goes when it is erased", async (t) => {
  const relay = await startRelay(t, { flags: ["--console", "--allow-host=insecure.test"] });
  const [context, stream] = [await consoleContext(t, relay.url), uniqueStream()];
  const page = await openPage(context, addressOf(context, { follow: stream }).replace("127.0.0.1", "insecure.test"));
  await shows(page, "#state", /live/);
  assert.equal(await page.evaluate(() => isSecureContext), false);
  const data = `[1.0,"${"x".repeat(3000)}"]`;
  await page.fill("#data", data);
  await page.check("#ephemeral");
  await enter(page, "#stream", stream);
  await page.click("#rows .ephemeral");
  await page.click("#copy-data");
  await shows(page, "#event-note", /Copied/);
  assert.equal(await pasted(page), data);

  const { id } = await store(stream, '"a secret"');
  await page.click("#rows .row:not(.ephemeral)");
  await shows(page, "#event-data", /a secret/);
  assert.ok((await fetch(`${dev.url}/v1/events?stream=${stream}&id=${id}`, { method: "DELETE" })).ok);
  await shows(page, "#event-note", /erased/);
  assert.doesNotMatch(await page.textContent("body"), /a secret/);
});

test("a jump to before all that is kept shows the oldest event", async (t) => {
  const stream = uniqueStream();
  const trimmed = await store(stream, "1");
  const [kept] = [await store(stream, "2"), await store(stream, "3")];
  await gapless("trim", "--through", `${trimmed.id}`, "--database-url", dev.databaseURL);
  const page = await openConsole(await consoleContext(t, dev.url), { follow: stream, at: "2020-01-01T00:00:00Z" });
  await focuses(page, kept.id);
  await enter(page, "#place", "1");
  await shows(page, "#log-note", /no event 1\./);
});
