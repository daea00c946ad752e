import assert from "node:assert/strict";
import { consoleContext, openConsole, publishFrom, shownIds, shows } from "../browser/console.js";
import { publishMany } from "../browser/follower.js";
import {
  dev,
  inFirefox,
  killTab,
  nodeClient,
  startRelay,
  test,
  tokenFor,
  uniqueStream,
  until,
} from "../harness/index.js";

test("serve has no console unless asked, and names the flag", async (t) => {
  const answer = await fetch((await startRelay(t)).url);
  assert.equal(answer.status, 404);
  assert.match(await answer.text(), /--console/);
});

test("on a narrow screen, the console publishes both kinds of event, and shows HTML as text", async (t) => {
  const context = await consoleContext(t, dev.url, { viewport: { width: 320, height: 640 } });
  const prefix = uniqueStream();
  const page = await openConsole(context, `${prefix}.*`);
  const [stream, data] = [`${prefix}.<img/src=x/onerror=alert(1)>`, '"<script>alert(2)</script><b>bold</b>"'];
  await publishFrom(page, stream, data);
  await shows(page, "#receipt", /Stored as event \d+/);
  assert.equal(await page.textContent("#rows .stream"), stream);
  assert.equal(await page.textContent("#rows .data"), data);
  assert.equal(await page.locator("#rows :is(img, script, b)").count(), 0);

  await publishFrom(page, stream, "plain words");
  await shows(page, "#receipt", /not JSON/);
  await publishFrom(page, `${prefix}.long`, "12345678901234567890123");
  await page.press("#ephemeral", "Space");
  await publishFrom(page, `${prefix}.typing`, "1");
  await shows(page, "#rows", /ephemeral.*typing/);
  const stored = await (await fetch(`${dev.url}/v1/events?stream=${prefix}.*`)).text();
  assert.match(stored, /"data":12345678901234567890123\b/);
  assert.equal(JSON.parse(stored).events.length, 2);
  assert.ok((await page.evaluate(() => document.documentElement.scrollWidth)) <= 320);
});

test("the console scrolls back through history, and holds new events meanwhile", async (t) => {
  const [client, stream] = [await nodeClient(t), uniqueStream()];
  const ids = (await publishMany(client, stream, 130)).reverse();
  const page = await openConsole(await consoleContext(t, dev.url), stream);
  await until("the first page", async () => (await shownIds(page)).length === 50);
  await until("the oldest event", async () => {
    await page.locator("#rows .row").last().press("End");
    return /No older/.test(await page.textContent("#log-end"));
  });
  const { id } = await client.publish(stream, "late");
  await shows(page, "#newest:visible", /1 newer/);
  assert.deepEqual(await shownIds(page), ids);
  await page.press("#newest", "Enter");
  await until("the newest event", async () => (await shownIds(page))[0] === id);
  assert.deepEqual(await shownIds(page), [id, ...ids]);
  assert.match(await page.textContent("#cursor"), new RegExp(`^${id}-\\d+$`));
});

test("the console takes a pasted token, and keeps it out of URLs and storage", async (t) => {
  const relay = await startRelay(t, { auth: true, flags: ["--console"] });
  const stream = uniqueStream();
  const token = await tokenFor("ada", `--subscribe=${stream}`, `--publish=${stream}`);
  const context = await consoleContext(t, relay.url);
  const urls = [];
  context.on("request", (request) => urls.push(request.url()));
  const page = await openConsole(context, "*", /closed/);
  await shows(page, "#problem:visible", /^This relay needs a token. Paste one into Token/);

  await page.fill("#token", ` Bearer ${token} `);
  await page.press("#token", "Enter");
  await shows(page, "#access", new RegExp(`may read: ${stream}\\.$`));
  await page.fill("#patterns", token);
  await page.press("#patterns", "Enter");
  assert.equal(await page.inputValue("#patterns"), "*");
  await shows(page, "#state", /live/);
  await publishFrom(page, stream, '"mine"');
  await shows(page, "#rows", /ada "mine"/);

  await page.click("#tab-streams");
  await page.fill("#find", token);
  const links = await page.$$eval("a", (all) => all.map((link) => link.href));
  assert.ok(![...urls, ...links, page.url()].join().includes(token));
  const kept = async () => [document.cookie, localStorage.length, sessionStorage.length, await indexedDB.databases()];
  assert.deepEqual(await page.evaluate(kept), ["", 0, 0, []]);
  await page.reload();
  assert.equal(await page.inputValue("#token"), "");
});

test("the console hints at other tabs with the same view, until they are closed or killed", async (t) => {
  const [context, stream] = [await consoleContext(t, dev.url), uniqueStream()];
  const open = () => openConsole(context, stream);
  const hint = (page, state) => page.waitForSelector("#hint", { state });
  const [first, second] = await Promise.all([open(), open()]);
  await Promise.all([hint(first, "visible"), hint(second, "visible")]);
  await second.bringToFront(); // in Firefox, a key presses no button of a tab that is behind
  await second.press("#hint-dismiss", "Enter");
  await hint(second, "hidden");
  assert.ok(await first.isVisible("#hint"));
  await second.close();
  await hint(first, "hidden");

  const third = await open();
  await hint(first, "visible");
  await third.fill("#patterns", uniqueStream());
  await third.press("#patterns", "Enter");
  await hint(first, "hidden");
  await third.fill("#patterns", stream);
  await third.press("#patterns", "Enter");
  await hint(first, "visible");
  // The harness gives up before the minute's recount, so only the tab's lock can reveal this.
  await (inFirefox ? third.close() : killTab(third));
  await hint(first, "hidden");
});

test("the console says when its relay is unreachable, and then shows what it missed", async (t) => {
  const relay = await startRelay(t, { flags: ["--console"] });
  const [client, stream] = [await nodeClient(t), uniqueStream()];
  const page = await openConsole(await consoleContext(t, relay.url), stream);
  await relay.stop("SIGKILL");
  await shows(page, "#state", /connecting/);
  await shows(page, "#problem:visible", /^The relay is unreachable. The page is retrying.$/);
  const ids = (await publishMany(client, stream, 3)).reverse();
  await relay.start();
  await shows(page, "#count-events", /^3$/);
  assert.deepEqual(await shownIds(page), ids);
  await page.waitForSelector("#problem", { state: "hidden" });
});
