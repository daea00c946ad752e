// Presence, against a relay that the test plays.
import assert from "node:assert/strict";
import { test } from "node:test";
import { connect } from "../../../internal/jsclient/client.js";
import { presence } from "../../../internal/jsclient/presence.js";
import { settle, simulate, track } from "./simulation.js";

const FEATURES = ["removal", "presence"];
const change = (id, type, member, data = null) => ({
  type: "EVENT",
  id,
  ts: id,
  stream: "$presence.r",
  data: { type, member, data },
});

async function setUp(t, features = FEATURES) {
  const world = simulate(t);
  const connecting = connect("relay.invalid", { WebSocket: world.relay.WebSocket });
  let [{ peer }, client] = await Promise.all([world.accept(undefined, features), connecting]);
  let sub;
  const next = (type) => world.waitFor(type, () => peer.frames[0]?.type === type && peer.frames.shift());
  const deliver = async (frames) => {
    peer.deliver(frames);
    await settle();
    await world.pass(5);
  };
  const scene = {
    ...world,
    client,
    next,
    deliver,
    unsent: () => peer.frames.map(({ type }) => type),
    send: (...frames) => deliver(frames.map((frame) => ({ ...frame, sub }))),
    ok: ({ ref }) => deliver([{ type: "OK", ref, member: "me" }]),
    refuse: ({ ref }, code) => deliver([{ type: "ERROR", ref, code, message: "scripted" }]),
    drop: () => peer.emit("close", { code: 1006, reason: "" }),
    async reconnect() {
      ({ peer } = await world.accept(undefined, features));
      ({ sub } = await next("SUBSCRIBE"));
      await deliver([{ type: "SUBSCRIBED", sub, id: 10 }]);
    },
    /** Answers a load with these pages of names. The first has the cursor `id`. */
    async load(id, ...pages) {
      for (const [i, names] of pages.entries()) {
        const { ref, after_member } = await next("MEMBERS");
        assert.equal(after_member, pages[i - 1]?.at(-1));
        const members = names.map((member) => ({ member, data: null, since: 1 }));
        await deliver([{ type: "ROSTER", ref, members, more: i < pages.length - 1, id: id + i, ts: 7 }]);
      }
      const frame = await next("SUBSCRIBE");
      assert.deepEqual([frame.streams, frame.after, frame.after_ts], [["$presence.r"], id, 7]);
      sub = frame.sub;
      await scene.send({ type: "SUBSCRIBED", id, ts: 7 }, { type: "SYNCED", id, ts: 7 });
    },
    async watch(...pages) {
      return (await Promise.all([presence(client, "r"), scene.load(10, ...pages)]))[0];
    },
    async join() {
      const opening = presence(client, "r", { data: "first" });
      const join = await next("JOIN");
      await scene.ok(join);
      await scene.load(10, ["me"]);
      return { room: await opening, session: join.session };
    },
  };
  return scene;
}

const namesIn = (room) => [...room.members.keys()].sort();

test("a roster of several pages goes on from the first page's cursor", async (t) => {
  const { watch, send } = await setUp(t);
  const room = await watch(["a", "b"], ["c"]);
  assert.deepEqual([room.state, namesIn(room)], ["live", ["a", "b", "c"]]);
  const changes = [];
  room.onChange((names) => changes.push([...names]));
  await send(change(11, "join", "c"), change(12, "leave", "z"), change(13, "leave", "a"), change(14, "update", "b", 2));
  assert.deepEqual(changes, [["a", "b"]]);
  assert.deepEqual(room.members.get("b"), { member: "b", data: 2, since: 1 });
});

for (const frame of [
  { type: "ERASED", id: 11, ts: 1, stream: "$presence.r", ids: [3] },
  { type: "CLOSED", code: "cursor_expired", message: "scripted" },
  { type: "CLOSED", code: "cursor_invalid", message: "scripted" },
]) {
  test(`a roster is loaded again after ${frame.code ?? frame.type}, and reports only what differs`, async (t) => {
    const { watch, send, load, next } = await setUp(t);
    const room = await watch(["a", "b"]);
    const changed = [];
    room.onChange((names) => changed.push(...names));
    await send(frame);
    assert.deepEqual([room.state, namesIn(room)], ["repairing", ["a", "b"]]);
    if (frame.type === "ERASED") await next("UNSUBSCRIBE");
    await load(20, ["b", "c"]);
    assert.deepEqual([room.state, namesIn(room), changed], ["live", ["b", "c"], ["a", "c"]]);
  });
}

test("each join in a room of 5,000 reads a fixed number of entries", async (t) => {
  const { watch, deliver, send } = await setUp(t);
  const room = await watch([]);
  await send(...Array.from({ length: 5000 }, (_, i) => change(11 + i, "join", `m${i}`)));
  const isLarge = ({ this: map }) => map.size >= 5000;
  const spies = ["get", "keys", "values", "entries", "forEach", Symbol.iterator].map((name) =>
    t.mock.method(Map.prototype, name),
  );
  await send(change(6000, "join", "last"));
  await deliver([]);
  const calls = spies.map((spy) => spy.mock.calls);
  t.mock.restoreAll();
  const [gets, ...scans] = calls.map((list) => list.filter(isLarge).length);
  assert.deepEqual([room.members.size, gets <= 5, scans], [5001, true, [0, 0, 0, 0, 0]]);
});

test("a member tries to connect at least every 3 s, and joins again once, with its session and newest data", async (t) => {
  const { join, next, ok, refuse, drop, relay, waitFor, clock, reconnect, pass, unsent } = await setUp(t);
  const { room, session } = await join();
  await Promise.all([room.update("second"), next("JOIN").then(ok)]);
  drop();
  for (let i = 0; i < 20; i++) {
    const began = clock.now;
    const attempt = await waitFor("an attempt", () => relay.attempts.shift());
    assert.ok(clock.now - began <= 3000, `attempt ${i} came after ${clock.now - began} ms`);
    attempt.emit("close", { code: 1006, reason: "" });
  }
  await reconnect();
  for (let i = 0; i <= 20; i++) {
    const began = clock.now;
    const frame = await next("JOIN");
    assert.deepEqual([frame.session, frame.data, clock.now - began <= 3000], [session, "second", true]);
    await (i < 20 ? refuse(frame, "unavailable") : ok(frame));
  }
  await pass(10_000);
  assert.deepEqual(unsent(), []);
});

test("a client backs off as usual once it has left", async (t) => {
  const { join, next, ok, drop, relay, waitFor, clock } = await setUp(t);
  const { room } = await join();
  await Promise.all([room.close(), next("UNSUBSCRIBE").then(() => next("LEAVE").then(ok))]);
  const began = clock.now;
  drop();
  for (let i = 0; i < 5; i++) (await waitFor("an attempt", () => relay.attempts.shift())).emit("close", { code: 1006 });
  assert.ok(clock.now - began >= 29_000);
});

test("updates that wait are sent as one, and refused data is not kept", async (t) => {
  const { join, next, ok, refuse } = await setUp(t);
  const { room } = await join();
  const outcomes = ["a", "b", "c"].map((data) => track(room.update(data)));
  await ok(await next("JOIN"));
  const last = await next("JOIN");
  await refuse(last, "too_large");
  assert.deepEqual(
    [last.data, ...outcomes.map(({ error }) => error?.code)],
    ["c", undefined, "too_large", "too_large"],
  );
  assert.deepEqual([(await next("JOIN")).data, room.state], ["a", "live"]);
  await assert.rejects(room.update(1n), { code: "bad_request" });
});

test("a member that its roster lacks joins again, and so learns of a lost right", async (t) => {
  const { join, send, next, refuse, pass, unsent } = await setUp(t);
  const { room } = await join();
  await send(change(11, "leave", "me"));
  await send(change(12, "join", "me"));
  await pass(5000);
  assert.deepEqual(unsent(), []);
  await send(change(13, "leave", "me"));
  await refuse(await next("JOIN"), "forbidden");
  assert.deepEqual([room.state, room.cause.code], ["closed", "forbidden"]);
  await assert.rejects(room.update(1), { code: "forbidden" });
});

test("closing the client leaves before the socket closes", async (t) => {
  const { join, client, next, pass } = await setUp(t);
  const { room, session } = await join();
  client.close();
  assert.equal((await next("LEAVE")).session, session);
  await pass(5);
  assert.deepEqual([room.state, room.cause], ["closed", undefined]);
});

test("a LEAVE is tried again while the connection lasts, and close does not wait for another", async (t) => {
  const { join, next, refuse, drop, pass } = await setUp(t);
  const closing = track((await join()).room.close());
  await next("UNSUBSCRIBE");
  await refuse(await next("LEAVE"), "unavailable");
  await next("LEAVE");
  assert.equal(closing.done, false);
  drop();
  await pass(5);
  assert.deepEqual(closing, { done: true, value: undefined });
});

test("a relay that does not list presence is sent nothing", async (t) => {
  const { client, unsent } = await setUp(t, ["removal"]);
  for (const options of [{}, { data: 1 }]) {
    await assert.rejects(presence(client, "r", options), { code: "bad_request", message: /does not offer "presence"/ });
  }
  await settle();
  assert.deepEqual(unsent(), []);
});

test("an extension hears the frames that nothing else takes", async (t) => {
  const { client, deliver } = await setUp(t);
  const heard = [];
  client[Symbol.for("gapless.internals")].extensions.add({ onFrame: ({ type }) => heard.push(type) });
  await deliver([{ type: "NEWS" }, { type: "HEARTBEAT" }, { type: "OK", ref: 9 }, { type: "OTHER", sub: 9 }]);
  assert.deepEqual(heard, ["NEWS", "OTHER"]);
});
