import assert from "node:assert/strict";
import { consume } from "../../../../internal/jsclient/consumer.js";
import { consoleContext, enter, focusedId, openConsole, shownIds, shows, store, textsOf } from "../browser/console.js";
import { publishMany } from "../browser/follower.js";
import { dev, gapless, nodeClient, run, startRelay, test, uniqueStream, until } from "../harness/index.js";

const sql = (databaseURL, text) => run("psql", [databaseURL, "-XAtq", "-v", "ON_ERROR_STOP=1", "-c", text]);

/** Makes a consumer that has parked so many events, and returns their ids. */
async function park(t, name, count) {
  const client = await nodeClient(t);
  const ids = await publishMany(client, name, count);
  const stopping = new AbortController();
  const options = { after: ids[0] - 1, maxAttempts: 1, signal: stopping.signal, onError() {} };
  const working = consume(client, name, name, () => Promise.reject(new Error("no")), options);
  await until("the events to be parked", async () => {
    const { consumers } = await (await fetch(`${dev.url}/v1/consumers`)).json();
    return consumers.find((consumer) => consumer.name === name)?.parked === count;
  });
  stopping.abort();
  await working;
  return ids;
}

test("parked events load a page at a time, and a consumer that retention has overtaken is expired", async (t) => {
  const name = uniqueStream();
  const labels = (await park(t, name, 53)).map((id) => `Event ${id}`);
  const page = await openConsole(await consoleContext(t, dev.url), { view: "consumers", consumer: name });
  await page.click("#parked-more:visible");
  await shows(page, "#parked-rows a:focus", new RegExp(`^${labels[50]}$`));
  assert.deepEqual(await textsOf(page, "#parked-rows a"), labels);
  assert.ok(await page.isHidden("#parked-more"));

  const { id } = await store(name, "0");
  await gapless("trim", "--through", `${id}`, "--database-url", dev.databaseURL);
  await page.click("#tab-consumers");
  await shows(page, `#consumer-rows tr:has(b:text-is("${name}"))`, /expired.*Reset it/);
});

test("a blocked consumer names what holds it, and a list that is cut says so", async (t) => {
  const context = await consoleContext(t, dev.url);
  const blocked = (name, pid) => {
    const figures = { partitions: 4, workers: 1, waiting: 1, oldest_waiting_seconds: 40, parked: 0 };
    return { name, patterns: ["a"], ...figures, expired: false, blocked: [{ partition: 3, seconds: 40, pid }] };
  };
  // A real relay would need thousands of consumers, and a Postgres that allows prepared transactions.
  await context.route(/\/v1\/consumers\?/, (route) => {
    const consumers = route.request().url().includes("after=") ? [] : [blocked("a", 77), blocked("b", null)];
    return route.fulfill({ json: { consumers, more: true, next: "b" } });
  });
  const page = await openConsole(context, { view: "consumers" });
  await shows(page, "#consumer-rows", /blocked/);
  assert.deepEqual(
    [...(await textsOf(page, "#consumer-rows .badge + small")), await page.textContent("#consumers-note")],
    [
      "Postgres process 77 has held partition 3 for 40 s.",
      "A prepared transaction has held partition 3 for 40 s.",
      "Only the first 2 by name are shown. For all, run “gapless consumers list”.",
    ],
  );
});

test("until an upgrade is finished, the console follows and finds ids, and says why it cannot do more", async (t) => {
  const [stream, url] = [uniqueStream(), new URL(dev.databaseURL)];
  url.pathname = "/unfinished";
  await sql(dev.databaseURL, "CREATE DATABASE unfinished");
  await gapless("migrate", "up", "--database-url", url.href);
  await sql(url.href, "UPDATE gapless.meta SET oldest_version = 7");
  const relay = await startRelay(t, { flags: ["--console"], databaseURL: url.href });
  const client = await nodeClient(t, relay.url);
  const stored = await publishMany(client, stream, 3);
  const page = await openConsole(await consoleContext(t, relay.url), stream);
  const { id } = await client.publish(stream, "live");
  await until("the rows", async () => `${await shownIds(page)}` === `${[...stored, id].reverse()}`);
  await enter(page, "#place", `${stored[1]}`);
  await until("the jump", async () => (await focusedId(page)) === stored[1]);
  await enter(page, "#place", "5m");
  await shows(page, "#log-note", /migrate finish/);
  await until("the rows again", async () => (await shownIds(page)).length === 4);
  for (const view of ["streams", "consumers"]) {
    await page.click(`#tab-${view}`);
    await shows(page, `#${view}-note`, /migrate finish/);
  }
});

test("a stream whose name holds a byte order mark opens from its link", async (t) => {
  const stream = `${uniqueStream()}.\ufeffa`;
  const { id } = await store(stream, "1");
  const page = await openConsole(await consoleContext(t, dev.url), { follow: stream, event: id });
  assert.equal(await page.inputValue("#patterns"), stream);
  await shows(page, "#event-title", new RegExp(`^Event ${id}$`));
});
