import assert from "node:assert/strict";
import { dev, nodeClient, test, together, uniqueStream, until } from "../harness/index.js";
import { publishMany } from "./follower.js";

async function collect(events, count = Infinity) {
  const ids = [];
  for await (const { id } of events) if (ids.push(id) === count) break;
  return ids;
}

together("using the client", () => {
  test("history pages both ways, and a small buffer and a saved cursor lose nothing", async (t) => {
    const [client, stream] = [await nodeClient(t, dev.url, { bufferBytes: 10_000 }), uniqueStream()];
    const subscription = await client.subscribe(stream);
    const ids = await publishMany(client, stream, 100, 1000);
    await until("an overflow", () => client.stats.overflows);
    assert.deepEqual(await collect(subscription, 60), ids.slice(0, 60));
    assert.deepEqual(
      await collect(await client.subscribe([stream], { after: subscription.cursor }), 40),
      ids.slice(60),
    );
    assert.deepEqual(await collect(client.historyEvents(stream, { limit: 7 })), ids);
    assert.deepEqual(await collect(client.historyEvents(stream, { limit: 7, reverse: true })), ids.toReversed());
  });

  test("bad input fails alone, with a code", async (t) => {
    const [client, stream] = [await nodeClient(t), uniqueStream()];
    const nested = (depth) => Array.from({ length: depth }).reduce((inner) => [inner], 0);
    await client.publish(stream, 1, { key: "k" });
    const calls = [
      ...["", "a b", "a.*", "\ud800", undefined, 7].map((name) => ["bad_request", client.publish(name, 1)]),
      ...[undefined, 1n, nested(200), nested(20_000)].map((data) => ["bad_request", client.publish(stream, data)]),
      ...[{ key: "" }, { key: 7 }, { key: "k", ephemeral: true }].map((o) => [
        "bad_request",
        client.publish(stream, 1, o),
      ]),
      ...[[], undefined, "a*b"].map((patterns) => ["bad_request", client.subscribe(patterns)]),
      ...[{ after: -1 }, { after: "" }, { last: 1001 }, { last: "x" }, { from: "x" }].map((o) => [
        "bad_request",
        client.subscribe(stream, o),
      ]),
      ["bad_request", client.history(stream, { limit: -1 })],
      ["too_large", client.publish(stream, "é".repeat(600_000))],
      ["key_conflict", client.publish(stream, 2, { key: "k" })],
      ["cursor_invalid", client.subscribe(stream, { after: 2 ** 50 })],
    ];
    const codes = await Promise.all(calls.map(([, call]) => call.catch((error) => error.code)));
    assert.deepEqual(
      codes,
      calls.map(([code]) => code),
    );
    assert.equal((await client.publish(stream, 1, { key: "k" })).duplicate, true);
    assert.deepEqual([client.state, client.stats.reconnects], ["live", 0]);
  });
});
