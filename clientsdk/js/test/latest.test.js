// The view of each stream's newest event, against a relay that the test plays.
import assert from "node:assert/strict";
import { test } from "node:test";
import { connect } from "../../../internal/jsclient/client.js";
import { latest } from "../../../internal/jsclient/latest.js";
import { settle, simulate } from "./simulation.js";

const event = (stream, id, ts = 1) => ({ type: "EVENT", id, ts, stream, data: id });
const erased = (stream, id, what) => ({ type: "ERASED", id, ts: 1, stream, ...what });
const synced = (id) => ({ type: "SYNCED", id, ts: 1 });
const access = (added, removed = []) => ({ type: "ACCESS", id: 1, ts: 1, added, removed });
const reset = (...added) => ({ ...access(added), reset: true });
const closed = (code) => ({ type: "CLOSED", code, message: "scripted" });

async function setUp(t, features = ["removal", "state"], options = {}) {
  const world = simulate(t);
  const connecting = connect("relay.invalid", { WebSocket: world.relay.WebSocket });
  const [{ peer }, client] = await Promise.all([world.accept(undefined, features), connecting]);
  const view = latest(client, "*", options);
  const changes = [];
  view.onChange((streams) => streams.size > 0 && changes.push([...streams].sort()));
  let sub;
  const next = (type) => world.waitFor(type, () => peer.frames[0]?.type === type && peer.frames.shift());
  const deliver = async (frames) => {
    peer.deliver(frames);
    await settle();
    await world.pass(5);
  };
  return {
    client,
    view,
    changes,
    next,
    deliver,
    unsent: () => peer.frames.map(({ type }) => type),
    send: (...frames) => deliver(frames.map((frame) => ({ ...frame, sub }))),
    answer: ({ ref }, ...events) => deliver([{ type: "PAGE", ref, events, more: false, next: 1 }]),
    refuse: ({ ref }, code) => deliver([{ type: "ERROR", ref, code, message: "scripted" }]),
    /** Answers the SUBSCRIBE of a load. */
    async begin() {
      const frame = await next("SUBSCRIBE");
      assert.deepEqual([frame.latest, frame.after, frame.allowed], [true, undefined, options.allowed]);
      sub = frame.sub;
      await deliver([{ type: "SUBSCRIBED", sub, id: 0 }]);
    },
    shows(state, ids) {
      const shown = Object.fromEntries([...view.events].map(([stream, { id }]) => [stream, id]));
      assert.deepEqual([view.state, shown], [state, ids]);
    },
  };
}

/** Returns a view that is live, with these events. */
async function loaded(t, ...events) {
  const scene = await setUp(t);
  await scene.begin();
  await scene.send(...events, synced(events.at(-1).id));
  scene.changes.length = 0;
  return scene;
}

test("a view shows its first load once it is complete, and then each change", async (t) => {
  const { view, begin, send, shows, changes } = await setUp(t);
  await begin();
  await send(event("a", 1), event("b", 2));
  shows("repairing", {});
  assert.equal(view.ready, false);
  await send(event("a", 3), synced(3));
  shows("live", { a: 3, b: 2 });
  assert.equal(view.ready, true);
  await send(event("b", 4), event("b", -1), event("typing", -2), event("b", 5));
  shows("live", { a: 3, b: 5 });
  assert.deepEqual(changes, [["a", "b"], ["b"]]);
});

test("a view of no events becomes ready, and says so", async (t) => {
  const { view, begin, send } = await setUp(t);
  await begin();
  const seen = [];
  view.onChange(() => seen.push([view.ready, view.state]));
  await send(synced(0));
  assert.deepEqual(seen, [[true, "live"]]);
});

test("a stream is read again after an erase, unless the view holds a newer event of it", async (t) => {
  const { send, shows, next, answer, unsent } = await loaded(t, event("a", 5), event("b", 6), event("c", 7));
  await send(erased("a", 8, { ids: [1, 4] }), erased("b", 9, { through: 3 }), erased("c", 10, { through: 7 }));
  shows("live", { a: 5, b: 6 });
  assert.deepEqual(unsent(), []);

  // The erased events of b and d never came, and may have hidden others from a replay.
  await send(erased("a", 20, { ids: [5] }), erased("b", 21, { ids: [2, 12] }), erased("d", 22, { ids: [14] }));
  shows("repairing", { b: 6 });
  const read = await next("HISTORY");
  assert.deepEqual([read.streams, read.latest], [["a", "b", "d"], true]);
  await answer(read, event("b", 11), event("d", 13));
  shows("live", { b: 11, d: 13 });
});

test("a stream that is read again and has no event leaves the view", async (t) => {
  const { send, shows, next, answer, changes } = await loaded(t, event("a", 1), event("b", 2));
  // While the client was away, 1 was erased, and retention took that notice since 5 had followed it.
  await send(erased("a", 6, { ids: [5] }));
  await answer(await next("HISTORY"));
  shows("live", { b: 2 });
  assert.deepEqual(changes, [["a"]]);
});

test("during a replay the reads wait, and a later event spares one", async (t) => {
  const { view, begin, send, shows, next, answer, unsent } = await setUp(t);
  await begin();
  await send(erased("a", 5, { ids: [3] }), erased("b", 6, { ids: [4] }));
  assert.deepEqual(unsent(), []);
  await send(event("b", 7), synced(7));
  const read = await next("HISTORY");
  assert.deepEqual([read.streams, view.ready], [["a"], false]);
  await answer(read, event("a", 1));
  shows("live", { a: 1, b: 7 });
});

test("a slow read neither replaces a newer event nor brings back an erased one", async (t) => {
  const { send, shows, next, answer } = await loaded(t, event("a", 11), event("b", 12), event("c", 13), event("d", 14));
  await send(...["a", "b", "c", "d"].map((stream, i) => erased(stream, 15 + i, { ids: [11 + i] })));
  const slow = await next("HISTORY");
  await send(event("a", 20), erased("b", 21, { ids: [2] }), erased("c", 22, { through: 3 }), event("d", 23));
  await send(event("d", 24));
  await send(erased("d", 25, { ids: [24] }));
  await answer(slow, event("a", 1), event("b", 2), event("c", 3), event("d", 4));
  shows("repairing", { a: 20 });
  const again = await next("HISTORY");
  assert.deepEqual(again.streams.sort(), ["b", "c", "d"]);
  await answer(again, event("d", 23));
  shows("live", { a: 20, d: 23 });
});

test("a read that is ahead of the subscription is not undone by it", async (t) => {
  const { send, shows, next, answer } = await loaded(t, event("a", 1));
  await send(erased("a", 2, { ids: [1] }));
  await answer(await next("HISTORY"), event("a", 4));
  await send(event("a", 3));
  shows("live", { a: 4 });
});

test("a read is retried while the relay is unavailable, and any other refusal closes the view", async (t) => {
  const { view, send, shows, next, answer, refuse } = await loaded(t, event("a", 2));
  await send(erased("a", 3, { ids: [2] }));
  await refuse(await next("HISTORY"), "unavailable");
  assert.deepEqual([view.state, view.cause.code], ["degraded", "unavailable"]);
  await answer(await next("HISTORY"), event("a", 1));
  shows("live", { a: 1 });

  await send(erased("a", 4, { ids: [1] }));
  await refuse(await next("HISTORY"), "forbidden");
  assert.deepEqual([view.state, view.cause.code], ["closed", "forbidden"]);
  await next("UNSUBSCRIBE");
});

for (const code of ["cursor_expired", "cursor_invalid"]) {
  test(`after ${code} a view loads again, and meanwhile shows all but what is erased`, async (t) => {
    const old = ["same", "gone", "erased", "reused"].map((stream, i) => event(stream, i + 1));
    const { view, begin, send, shows, changes, next, answer } = await loaded(t, ...old);
    await send(closed(code));
    await begin();
    await send(event("same", 1), event("reused", 4, 2), event("new", 5), erased("erased", 6, { ids: [3] }));
    shows("repairing", { same: 1, gone: 2, reused: 4 });
    assert.equal(view.ready, true);
    await send(synced(6));
    await answer(await next("HISTORY"));
    shows("live", { same: 1, reused: 4, new: 5 });
    assert.deepEqual(changes, [["erased"], ["gone", "new", "reused"]]);
  });
}

/** Returns a view with `allowed` that is live, with these rights and events. */
async function loadedWith(t, patterns, ...events) {
  const scene = await setUp(t, ["removal", "state", "access"], { allowed: true });
  await scene.begin();
  await scene.send(reset(...patterns), ...events, synced(50));
  assert.deepEqual([scene.view.state, scene.unsent()], ["live", []]);
  return scene;
}

test("a view drops the streams whose right went, and reads those of a right that came", async (t) => {
  const events = [event("a", 1), event("b.x.1", 2), event("b.y", 3)];
  const { send, shows, next, answer } = await loadedWith(t, ["a", "b.*"], ...events);
  await send(access([], ["a"]));
  shows("live", { "b.x.1": 2, "b.y": 3 });
  await send(access(["b.x.*", "c"], ["b.*"]));
  shows("repairing", { "b.x.1": 2 });
  const read = await next("HISTORY");
  assert.deepEqual([read.streams, read.latest, read.allowed], [["b.x.*", "c"], true, undefined]);
  await answer(read, event("b.x.1", 2), event("c", 4));
  shows("live", { "b.x.1": 2, c: 4 });
});

test("a reset counts for how it differs from the rights that a view knew", async (t) => {
  const { send, shows, next, answer, unsent } = await loadedWith(t, ["a", "b"], event("a", 1), event("b", 2));
  await send(reset("a", "b"));
  assert.deepEqual(unsent(), []);
  await send(reset("b", "c"));
  const read = await next("HISTORY");
  assert.deepEqual(read.streams, ["c"]);
  await answer(read, event("c", 3));
  shows("live", { b: 2, c: 3 });
});

test("the read of a new right brings back nothing that was replaced, erased or disallowed meanwhile", async (t) => {
  const { send, shows, next, answer } = await loadedWith(t, []);
  await send(access(["r.*", "gone", "back"]));
  const slow = await next("HISTORY");
  await send(
    event("r.new", 51),
    erased("r.erased", 52, { through: 51 }),
    access([], ["gone", "back"]),
    access(["back"]),
  );
  await answer(slow, ...["r.new", "r.erased", "r.quiet", "gone", "back"].map((stream, i) => event(stream, i + 1)));
  shows("repairing", { "r.new": 51, "r.quiet": 3 });
  await answer(await next("HISTORY"));
  await answer(await next("HISTORY"), event("back", 53));
  shows("live", { "r.new": 51, "r.quiet": 3, back: 53 });
});

test("a read that is forbidden is made again, without the rights that have gone", async (t) => {
  const { send, shows, next, answer, refuse } = await loadedWith(t, []);
  await send(access(["a", "b"]));
  await refuse(await next("HISTORY"), "forbidden");
  await send(access([], ["a"]));
  shows("repairing", {});
  const again = await next("HISTORY");
  assert.deepEqual(again.streams, ["b"]);
  await answer(again, event("b", 1));
  shows("live", { b: 1 });
});

test("a stream whose right went leaves a view that is loading again at once", async (t) => {
  const { begin, send, shows } = await loadedWith(t, ["*"], event("a", 1), event("b", 2));
  await send(closed("cursor_expired"));
  await begin();
  await send(reset("b"));
  shows("repairing", { b: 2 });
});

test("a load of 100,000 streams is one change, and 2,500 erases take three reads", async (t) => {
  const { view, begin, send, changes, next, answer, unsent } = await setUp(t);
  const thousand = (first, make) => Array.from({ length: 1000 }, (_, i) => make(first + i));
  await begin();
  for (let first = 1; first < 100_000; first += 1000) await send(...thousand(first, (id) => event(`s${id}`, id)));
  await send(...Array.from({ length: 2500 }, (_, i) => erased(`s${i + 1}`, 100_001 + i, { ids: [i + 1] })));
  await send(synced(102_500));
  for (const count of [1000, 1000, 500]) {
    const read = await next("HISTORY");
    assert.equal(read.streams.length, count);
    await answer(read);
  }
  assert.deepEqual([view.state, view.events.size, changes.length, unsent()], ["live", 97_500, 1, []]);
});

test("a view ends when it or its client is closed, or if the relay does not offer state", async (t) => {
  await t.test("itself", async (t) => {
    const { view, next, shows } = await loaded(t, event("a", 1));
    view.close();
    await next("UNSUBSCRIBE");
    shows("closed", { a: 1 });
    assert.equal(view.cause, undefined);
  });
  await t.test("its client", async (t) => {
    const { view, client } = await loaded(t, event("a", 1));
    client.close();
    await settle();
    assert.deepEqual([view.state, view.cause], ["closed", undefined]);
  });
  await t.test("an older relay", async (t) => {
    const { view, unsent } = await setUp(t, ["removal"]);
    await settle();
    assert.deepEqual([view.state, view.cause.code, unsent()], ["closed", "bad_request", []]);
  });
});

for (const [when, secondsBefore, reloads] of [
  ["before its load began", 60, false],
  ["while it was cut off", 0, true],
]) {
  test(`a view that resumes its first replay ${reloads ? "loads again" : "goes on"} if a skip is of events from ${when}`, async (t) => {
    const { begin, send, next, deliver, shows, unsent } = await setUp(t);
    const headTs = 1e15;
    await begin();
    await send(event("a", 1), { type: "SKIPPED", id: 2, ts: headTs }, event("b", 3));
    assert.deepEqual(unsent(), [], "a skip in an unbroken replay hides no notice");
    await send(closed("unavailable"));
    const { sub } = await next("SUBSCRIBE");
    const skipped = { type: "SKIPPED", id: 8, ts: headTs - secondsBefore * 1e6 };
    await deliver([{ type: "SUBSCRIBED", id: 3 }, skipped, synced(9)].map((frame) => ({ ...frame, sub })));
    shows("repairing", {});
    await deliver([{ type: "SUBSCRIBED", sub: (await next("SUBSCRIBE")).sub, id: 9, ts: headTs }]);
    await next("UNSUBSCRIBE");
    if (reloads) {
      await next("UNSUBSCRIBE");
      await begin();
      await send(event("b", 3), synced(9));
    }
    shows("live", reloads ? { b: 3 } : { a: 1, b: 3 });
  });
}
