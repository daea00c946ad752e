import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { join } from "node:path";
import { dev, newContext, openPage, root, run, scratch, test, until } from "../harness/index.js";
import { openReadme, sql } from "./readme.js";

/** Passes requests on to `dev`. Each of `faults` is done to one publish, in turn. */
async function startProxy(t) {
  const proxy = { faults: [], refusals: 0, streams: new Set() };
  const server = createServer((incoming, outgoing) => {
    const fault = incoming.method === "POST" ? proxy.faults.shift() : undefined;
    if (fault === "unavailable") {
      return incoming.resume().on("end", () => outgoing.writeHead(503, { "Retry-After": 0 }).end());
    }
    const forwarded = request(dev.url + incoming.url, { method: incoming.method, headers: incoming.headers });
    forwarded.on("error", () => outgoing.destroy());
    forwarded.on("response", (answer) => {
      if (answer.statusCode === 409) proxy.refusals++;
      if (fault === "lose the answer") outgoing.destroy();
      else answer.pipe(outgoing.writeHead(answer.statusCode, answer.headers));
    });
    incoming.pipe(forwarded);
    if (incoming.url.startsWith("/v1/sse")) proxy.streams.add(outgoing);
    outgoing.on("close", () => {
      proxy.streams.delete(outgoing);
      forwarded.destroy();
    });
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  return Object.assign(proxy, { url: `http://127.0.0.1:${server.address().port}` });
}

async function eventsOf(run) {
  const { events } = await (await fetch(`${dev.url}/v1/events?stream=run.${run}&limit=1000`)).json();
  return events;
}

const shows = (page, state) => until(`"${state}"`, async () => (await page.textContent("#state")) === state);

function assertWholeAnswer(text, prompt) {
  assert.ok(text.startsWith(`You asked: “${prompt}” I am only a stand-in`), text);
  assert.ok(text.endsWith("nothing can follow it. "), text);
}

test("the agent example", async (t) => {
  const proxy = await startProxy(t);
  const type = openReadme(t, "agent", proxy.url);
  await type();
  const [, site] = (await type(/Open (http:\S+)\n/)).match;
  const page = await openPage(await newContext(t), site);
  const start = (run, prompt) => fetch(`${site}/runs/${run}`, { method: "PUT", body: prompt });
  const hasWords = (count) => until("words", async () => (await page.textContent("#answer")).split(" ").length > count);
  let answer;

  await t.test("a page that is reloaded and cut off shows each token once, and then the end", async () => {
    await page.fill("input", "<b>Why?</b>");
    await page.press("input", "Enter");
    await page.waitForURL(/run=/);
    await hasWords(3);
    await page.reload();
    await hasWords(6);
    for (const stream of proxy.streams) stream.destroy();
    await shows(page, "Finished");

    const events = await eventsOf(new URL(page.url()).searchParams.get("run"));
    answer = await page.textContent("#answer");
    assert.equal(answer, events.map(({ data }) => data.token ?? "").join(""));
    assertWholeAnswer(answer, "<b>Why?</b>");
    assert.equal(events.at(-1).final, true);
    assert.equal(await page.textContent("#prompt"), "<b>Why?</b>");
    await page.waitForSelector("#stop", { state: "hidden" });

    await page.reload();
    await shows(page, "Finished");
    assert.equal(await page.textContent("#answer"), answer);
    await until("the page to leave the stream", () => proxy.streams.size === 0);
  });

  await t.test("two starts of one run, lost answers and a 503 still make one answer", async () => {
    proxy.faults = ["lose the answer", "lose the answer", "unavailable", undefined, undefined, "lose the answer"];
    const responses = await Promise.all([start("twice", "<b>Why?</b>"), start("twice", "<b>Why?</b>")]);
    assert.deepEqual([responses[0].status, responses[1].status], [204, 204]);
    await page.goto(`${site}/?run=twice`);
    await shows(page, "Finished");
    assert.equal(await page.textContent("#answer"), answer);
    assert.deepEqual(proxy.faults, []);
  });

  await t.test("Stop ends a run for its writer too", async () => {
    proxy.refusals = 0;
    await start("stopped", "Why?");
    await page.goto(`${site}/?run=stopped`);
    await page.click("#stop");
    await shows(page, "Stopped");
    await until("the writer to be refused", () => proxy.refusals === 1);
    assert.deepEqual((await eventsOf("stopped")).at(-1).data, { end: "Stopped" });
  });

  await t.test("a bad name or prompt is refused", async () => {
    const responses = await Promise.all([start("a.*", "Why?"), start("empty", ""), start("long", "x".repeat(10_000))]);
    assert.deepEqual(
      responses.map(({ status }) => status),
      [404, 400, 400],
    );
  });

  await t.test("two workers give each mention one reply, though one is killed", async () => {
    await run("go", ["build", "-o", join(scratch, "answerer"), "./examples/agent/answerer"], { cwd: root });
    const workers = [await type(/waiting for mentions/), await type(/waiting for mentions/)];
    await type();
    assert.match(await type(), /"stream":"reply.lobby".*You asked: “Are you there\?”/);

    const mention = (count) =>
      sql(`SELECT gapless.publish('mention.' || i % 20, '"Why?"') FROM generate_series(1, ${count}) i`);
    await until("both to answer", async () => {
      await mention(20);
      return workers.every(({ output }) => output().includes("answered"));
    });
    await mention(100);
    await workers[0].stop("SIGKILL");
    await sql("SELECT gapless.publish('mention.bad', '7')");
    await until("the bad one to be parked", async () => (await sql("SELECT count(*) FROM gapless.parked")) === "1");
    await until("the rest", async () => (await sql("SELECT waiting FROM gapless.consumers")) === "0");
    assert.equal(
      await sql(
        "SELECT data::json->>'to' FROM gapless.events WHERE stream LIKE 'reply.%' ORDER BY (data::json->>'to')::bigint",
      ),
      await sql("SELECT id FROM gapless.events WHERE stream LIKE 'mention.%' AND stream <> 'mention.bad' ORDER BY id"),
    );
  });

  await t.test("the README's rule expires a run, and its page says so", async () => {
    assert.equal(await sql("SELECT max_age = '1 day' FROM gapless.retention WHERE pattern = 'run.*'"), "t");
    await sql("SELECT gapless.set_retention('run.*', max_age => '1 second')");
    await until("the run to expire", async () => (await eventsOf("twice")).length === 0);
    await page.goto(`${site}/?run=twice`);
    await shows(page, "This run has expired, or never began.");
  });
});
