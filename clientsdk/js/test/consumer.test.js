// Workers, against a relay that the test plays. Partition n has the stream "s.n" and the receipt "rn:".
import assert from "node:assert/strict";
import { test } from "node:test";
import { connect, GaplessError } from "../../../internal/jsclient/client.js";
import { consume } from "../../../internal/jsclient/consumer.js";
import { connected, settle, simulate, track } from "./simulation.js";

async function setUp(t, options = {}, handler = undefined) {
  const world = simulate(t);
  const connecting = connect("relay.invalid", { WebSocket: world.relay.WebSocket });
  const [{ peer }, client] = await Promise.all([world.accept(undefined, ["consumers"]), connecting]);
  const [calls, errors, stopper] = [[], [], new AbortController()];
  const scripted = (job) => new Promise((resolve, reject) => calls.push({ ...job, resolve, reject }));
  const onError = (error, job) => errors.push([error, job?.event.id]);
  const all = { signal: stopper.signal, onError, ...options };
  const scene = {
    ...world,
    peer,
    client,
    errors,
    outcome: track(consume(client, "c", "s.*", handler ?? scripted, all)),
    stop: () => stopper.abort(),
    /** Checks the next frame but ALIVE, given as its type, partition and id. */
    async expect(want) {
      const frame = await world.waitFor(want, () => scene.peer.frames.shift());
      if (frame.type === "ALIVE" && want !== "ALIVE") return scene.expect(want);
      assert.equal([frame.type, frame.partition, frame.id].join(" ").trim(), want);
      return frame;
    },
    async tell(...frames) {
      scene.peer.deliver(frames.map((frame) => ({ ...frame, sub: scene.asked.sub })));
      await settle();
    },
    async admit() {
      scene.asked = await scene.expect("CONSUME");
      await scene.tell({ type: "CONSUMING", partitions: 2 });
    },
    async reconnect() {
      scene.peer = (await world.accept(undefined, ["consumers"])).peer;
      await scene.admit();
    },
    assign: (partition) => scene.tell({ type: "ASSIGNED", partition, receipt: `r${partition}:` }),
    jobs: (partition, ...ids) =>
      scene.tell(...ids.map((id) => ({ type: "JOB", partition, id, ts: 7, stream: `s.${partition}`, data: id }))),
    async called(id) {
      await settle();
      assert.equal(calls[0]?.event.id, id);
      return calls.shift();
    },
    async quiet() {
      await world.pass(1000);
      assert.deepEqual([calls, scene.peer.frames], [[], []]);
    },
    ended: () => world.waitFor("the end", () => scene.outcome.done && scene.outcome),
  };
  await scene.admit();
  await scene.assign(0);
  await scene.assign(1);
  return scene;
}

test("partitions take turns within the bound, and share acknowledgements", async (t) => {
  const s = await setUp(t, { concurrency: 1, after: "4-5", partitions: 2, maxAttempts: 3 });
  const asked = { name: "c", streams: ["s.*"], after: 4, after_ts: 5, partitions: 2, max_attempts: 3 };
  assert.deepEqual(s.asked, { type: "CONSUME", sub: 1, ...asked });
  await s.jobs(0, 1, 2, 3, 4);
  await s.jobs(1, 5, 6, 7);
  const first = await s.called(1);
  assert.deepEqual(
    [first.event, first.attempt, first.receipt],
    [{ id: 1, ts: 7, stream: "s.0", data: 1 }, 1, "r0:1-7"],
  );
  await s.quiet();
  first.resolve();
  for (const id of [5, 2, 6, 3]) (await s.called(id)).resolve();
  await s.called(7);
  await s.expect("ACK 0 3");
  assert.equal((await s.expect("ACK 1 6")).receipt, "r1:");
  await s.quiet();
});

test("a failure is reported, and voids the partition's jobs until it is assigned again", async (t) => {
  const s = await setUp(t);
  await s.jobs(0, 1, 2);
  const failure = new Error(`x${"😀".repeat(5000)}`);
  (await s.called(1)).reject(failure);
  assert.equal((await s.expect("NACK 0 1")).message, `x${"😀".repeat(124)}`);
  assert.deepEqual(s.errors, [[failure, 1]]);
  await s.jobs(0, 3);
  await s.jobs(1, 4);
  (await s.called(4)).resolve();
  await s.expect("ACK 1 4");
  await s.assign(0);
  await s.tell({ type: "JOB", partition: 0, id: 1, ts: 7, stream: "s.0", data: null, attempt: 2 });
  const again = await s.called(1);
  assert.equal(again.attempt, 2);
  again.reject(Object.create(null));
  await s.expect("NACK 0 1");
  await s.tell({ type: "REVOKE", partition: 0 });
  await s.expect("RELEASE 0");
});

test("a slow handler keeps a revoked partition until it returns", async (t) => {
  const s = await setUp(t);
  await s.jobs(0, 1, 2);
  const slow = await s.called(1);
  await s.tell({ type: "REVOKE", partition: 0 });
  await s.pass(300_000);
  assert.equal(s.peer.frames.filter(({ type }) => type === "ALIVE").length, 60);
  assert.equal(slow.signal.aborted, false);
  slow.resolve();
  await s.expect("ACK 0 1");
  await s.expect("RELEASE 0");
  await s.quiet();
});

test("handlers that never wait still let the worker say that it is alive", async (t) => {
  let busyFor = 0;
  const s = await setUp(t, {}, () => {
    busyFor += 100;
  });
  const { now } = performance;
  performance.now = () => now.call(performance) + busyFor;
  await s.jobs(0, 1, 2, 3, 4, 5);
  assert.equal(busyFor, 200);
  await s.waitFor("the rest", () => busyFor === 500);
});

for (const [name, loseAndRegain] of Object.entries({
  "is revoked": (s) => s.tell({ type: "REVOKE", partition: 0, lost: true }),
  "is unavailable": (s) => s.tell({ type: "CLOSED", code: "unavailable", message: "scripted" }).then(s.admit),
  "loses its connection": (s) => s.peer.emit("close", { code: 1006, reason: "" }) ?? s.reconnect(),
  async "is behind a frozen relay"(s) {
    const began = Date.now();
    s.peer.mute = true;
    await s.reconnect();
    assert.ok(Date.now() - began < 20_000);
  },
})) {
  test(`a partition that ${name} aborts its handler, which its next job waits for`, async (t) => {
    const s = await setUp(t);
    await s.jobs(0, 1, 2);
    const old = await s.called(1);
    await loseAndRegain(s);
    assert.equal(old.signal.aborted, true);
    await s.assign(0);
    await s.jobs(0, 1);
    await s.quiet();
    old.resolve();
    const again = await s.called(1);
    await s.quiet();
    assert.equal(again.signal.aborted, false);
    again.resolve();
    await s.expect("ACK 0 1");
  });
}

test("erased jobs are acknowledged in order, and not handled", async (t) => {
  const s = await setUp(t);
  await s.jobs(0, 1, 2, 3);
  const first = await s.called(1);
  await s.tell({ type: "ERASED", id: 9, ts: 7, stream: "s.0", through: 8 });
  await s.quiet();
  first.resolve();
  await s.expect("ACK 0 3");
  await s.quiet();
});

for (const [name, answer, code] of [
  ["confirmed", (s, { ref }) => s.peer.deliver([{ type: "OK", ref }])],
  [
    "outrun by a loss",
    async (s, { ref }) => {
      await s.tell({ type: "REVOKE", partition: 0, lost: true });
      s.peer.deliver([{ type: "OK", ref }]);
    },
    "unavailable",
  ],
  [
    "refused",
    (s, { ref }) => s.peer.deliver([{ type: "ERROR", ref, code: "unavailable", message: "too late" }]),
    "unavailable",
  ],
  ["unanswered", () => {}, "unavailable"],
  ["cut off", (s) => s.peer.emit("close", { code: 1006, reason: "" }), "unavailable"],
]) {
  test(`a stop that is ${name} first finishes what is in hand`, async (t) => {
    const s = await setUp(t);
    await s.jobs(0, 1, 2);
    const inHand = await s.called(1);
    s.stop();
    await s.jobs(1, 3);
    await s.quiet();
    assert.equal(inHand.signal.aborted, false);
    inHand.resolve();
    await s.expect("ACK 0 1");
    await answer(s, await s.expect("STOP"));
    const { error } = await s.ended();
    assert.equal(error?.code, code);
    s.client.close();
    await settle();
    assert.equal(s.clock.countTimers(), 0);
  });
}

for (const heedsSignal of [true, false]) {
  test(`a stop aborts a handler that takes too long, and ${heedsSignal ? "heeds" : "ignores"} that`, async (t) => {
    const s = await setUp(t, { stopTimeoutMs: 60_000 });
    await s.jobs(0, 1);
    const [slow, began] = [await s.called(1), Date.now()];
    s.stop();
    await s.waitFor("the abort", () => slow.signal.aborted);
    assert.equal(Date.now() - began, 60_000);
    if (heedsSignal) {
      slow.reject(slow.signal.reason);
      s.peer.deliver([{ type: "OK", ref: (await s.expect("STOP")).ref }]);
    } else {
      await s.expect("UNSUBSCRIBE");
    }
    assert.equal((await s.ended()).error.code, "stop_timeout");
  });
}

test("a worker starts again while the relay is unavailable or silent, and ends with any other code", async (t) => {
  const onStart = t.mock.fn();
  const s = await setUp(t, { onStart });
  await s.tell({ type: "CLOSED", code: "unavailable", message: "scripted" });
  await s.expect("CONSUME");
  await s.expect("UNSUBSCRIBE");
  await s.admit();
  await s.tell({ type: "CLOSED", code: "consumer_deleted", message: "scripted" });
  const { error } = await s.ended();
  assert.deepEqual([error.code, error instanceof GaplessError], ["consumer_deleted", true]);
  assert.deepEqual([s.errors.length, onStart.mock.callCount()], [2, 1]);
});

test("closing the client ends its worker", async (t) => {
  const s = await setUp(t);
  await s.jobs(0, 1);
  const inHand = await s.called(1);
  s.client.close();
  assert.equal(inHand.signal.aborted, true);
  assert.equal((await s.ended()).error.code, "closed");
  await assert.rejects(
    consume(s.client, "c", "s", () => {}),
    { code: "closed" },
  );
});

test("bad options and a relay without consumers are refused", async (t) => {
  const { client, peer } = await connected(t);
  for (const [options, message] of [
    [{}, /does not offer "consumers"/],
    [{ partitions: 257 }, /^partitions is/],
    [{ maxAttempts: Number.NaN }, /^maxAttempts is/],
    [{ concurrency: 0 }, /^concurrency is/],
    [{ after: "x" }, /not a cursor/],
  ]) {
    const error = await consume(client, "c", "s", () => {}, options).catch((error) => error);
    assert.ok(error instanceof GaplessError);
    assert.match(error.message, message);
  }
  await assert.rejects(consume(client, "c", "s"), { code: "bad_request" });
  assert.deepEqual(peer.frames, []);
});
