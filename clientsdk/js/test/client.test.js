import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";
import { connect } from "../../../internal/jsclient/client.js";
import { INTERNAL_NAMES } from "../scripts/internal-names.js";
import { connected, settle, simulate, track } from "./simulation.js";

/** Gives the client a window and a document to listen to. */
function pretendPage(t) {
  const window = new EventTarget();
  const document = Object.assign(new EventTarget(), { hidden: false });
  Object.assign(globalThis, { document, addEventListener: window.addEventListener.bind(window) });
  t.after(() => Object.assign(globalThis, { document: undefined, addEventListener: undefined }));
  return { window, document };
}

test("the bundle under test is fresh, and the client is under 10 KB gzipped", () => {
  execFileSync(process.execPath, [fileURLToPath(new URL("../scripts/bundle.js", import.meta.url)), "--check"]);
  const { length } = gzipSync(readFileSync(new URL("../../../internal/jsclient/client.js", import.meta.url)));
  assert.ok(length < 10_000, `it is ${length} bytes`);
});

test("no name that the builds shorten is a member of a type that others see", () => {
  const core = "types wire client subscription errors internals port".split(" ");
  const faces = [...core, "streams", "tabs", "latest-view", "presence-room", "presence-roster"];
  for (const face of faces) {
    const source = readFileSync(new URL(`../src/${face}.ts`, import.meta.url), "utf8");
    const types = source.match(/^(export )?(interface .*?^}|type .*?;$(?!\n ))/gms)?.join("\n") ?? "";
    const members = [...types.replace(/\/\*.*?\*\//gs, "").matchAll(/(?:^|[{;]) *(?:readonly )?(\w+)\??[:(<]/gm)];
    const shortened = members.map(([, name]) => name).filter((name) => INTERNAL_NAMES.includes(name));
    assert.deepEqual(shortened, [], `${face}.ts has these; take them out of scripts/internal-names.js`);
  }
});

test("only undefined stands for a publish with no condition, and a time is a Date or microseconds", async (t) => {
  const world = simulate(t);
  const connecting = connect("relay.invalid", { WebSocket: world.relay.WebSocket });
  const [{ peer }, client] = await Promise.all([world.accept(undefined, ["removal", "state"]), connecting]);
  for (const expect of [Number.NaN, null, -1, 1.5, Infinity, 2 ** 53, "7", "", false, {}, 7n]) {
    await assert.rejects(client.publish("a", 1, { expect }), { code: "bad_request", message: /^expect is/ });
  }
  for (const since of [new Date("no date"), Number.NaN, -1, 0.5, "2026-12-29", Date.now(), Date.now() / 1000]) {
    await assert.rejects(client.subscribe("a", { since }), { code: "bad_request", message: /^since is/ });
    await assert.rejects(client.history("a", { since }), { code: "bad_request", message: /^since is/ });
  }
  track(client.publish("a", 1, { expect: undefined, final: false }));
  track(client.history("a", { since: new Date(1_798_531_200_123) }));
  await settle();
  const [publish, history, ...others] = peer.frames;
  assert.deepEqual(Object.keys(publish), ["type", "stream", "key", "ref", "data"]);
  assert.deepEqual([history.since, others], [1_798_531_200_123_000, []]);
});

for (const [address, url] of [
  [" Localhost:7480 ", "ws://localhost:7480/v1/ws"],
  ["[::1]:7480,", "ws://[::1]:7480/v1/ws"],
  ["HTTPS://relay.invalid/base/", "wss://relay.invalid/base/v1/ws"],
  [[new URL("wss://relay.invalid/v1/ws/")], "wss://relay.invalid/v1/ws"],
]) {
  test(`the address "${address}" is understood`, async (t) => {
    assert.equal((await connected(t, {}, address)).peer.url, url);
  });
}

test("bad addresses and options are refused, without quoting a password", async (t) => {
  const { WebSocket } = simulate(t).relay;
  const refusal = (error) => error.code === "bad_request" && !error.message.includes("hunter2");
  for (const address of [undefined, "", "/path", "a b", "a:99999", "postgres://u:hunter2@db", "ws://a?token=hunter2"]) {
    await assert.rejects(connect(address, { WebSocket }), refusal);
  }
  for (const options of [{ WebSocket: null }, { heartbeatMs: 25 }, { bufferBytes: 0 }, { token: Promise.resolve() }]) {
    await assert.rejects(connect("relay.invalid", { WebSocket, ...options }), refusal);
  }
});

test("a node that fails gives way to the next", async (t) => {
  const { relay, waitFor, accept } = simulate(t);
  const connecting = connect("a.invalid,b.invalid", { WebSocket: relay.WebSocket });
  const first = await waitFor("a connection", () => relay.attempts.shift());
  first.emit("error");
  assert.notEqual((await accept()).peer.url, first.url);
  assert.equal((await connecting).state, "live");
});

test("a refused token is the cause, although a later node is down", async (t) => {
  const { relay, waitFor } = simulate(t);
  const connecting = track(connect("a.invalid,b.invalid", { WebSocket: relay.WebSocket, token: "stale" }));
  for (const code of [4001, 1006]) {
    (await waitFor("a connection", () => relay.attempts.shift())).emit("close", { code, reason: "" });
  }
  await settle();
  assert.equal(connecting.error.code, "unauthorized");
});

test("a subscribe that would quietly miss events is refused", async (t) => {
  const { client, peer } = await connected(t);
  const outcomes = ["b", () => {}, { last: Infinity }].map((second) => track(client.subscribe("a", second)));
  await settle();
  assert.deepEqual(peer.frames, []);
  for (const { error } of outcomes) assert.equal(error.code, "bad_request");
});

test("bufferBytes holds when large events share messages with another subscription's small ones", async (t) => {
  const { client, peer } = await connected(t, { bufferBytes: 100_000 });
  const subscribing = [client.subscribe("large"), client.subscribe("small")];
  await settle();
  const [large, small] = peer.frames.map(({ sub }) => sub);
  peer.deliver([large, small].map((sub) => ({ type: "SUBSCRIBED", sub, id: 0, ts: 0 })));
  let id = 0;
  const event = (sub, data) => ({ type: "EVENT", sub, id: ++id, ts: 1, stream: "a", data });
  for (let i = 0; i < 10; i++) {
    peer.deliver([event(large, "x".repeat(30_000)), ...Array.from({ length: 20 }, () => event(small, 1))]);
  }
  assert.deepEqual(
    (await Promise.all(subscribing)).map(({ buffered }) => buffered),
    [3, 200],
  );
});

test("with timers that fire once a minute, a client stays connected for an hour", async (t) => {
  const { relay, accept, pass, clock } = simulate(t);
  for (const name of ["setTimeout", "setInterval"]) {
    globalThis[name] = (call, ms) => clock[name](call, Math.ceil(ms / 60_000) * 60_000);
  }
  const connecting = connect("relay.invalid", { WebSocket: relay.WebSocket });
  const { peer } = await accept();
  await pass(3_600_000);
  assert.deepEqual([(await connecting).state, peer.heartbeats, relay.attempts.length], ["live", 60, 0]);
});

for (const [target, type] of [
  ["window", "online"],
  ["window", "pageshow"],
  ["document", "visibilitychange"],
  ["document", "resume"],
]) {
  test(`${type} checks the connection, and cuts a wait for the next one short`, async (t) => {
    const page = pretendPage(t);
    const { client, peer, relay, pass } = await connected(t);
    const wake = () => page[target].dispatchEvent(new Event(type));
    wake();
    await pass(11_000);
    assert.deepEqual([client.state, peer.heartbeats], ["live", 1]);

    t.mock.method(Math, "random", () => 0.5);
    peer.mute = true;
    wake();
    await pass(10_000);
    assert.deepEqual([client.state, relay.attempts.length], ["connecting", 0]);
    wake();
    await settle();
    assert.equal(relay.attempts.length, 1);
    wake();
    relay.attempts[0].emit("error");
    await settle();
    assert.equal(relay.attempts.length, 2, "an attempt from before the page woke must not delay the next");
  });
}

test("an aborted publish is not sent again, and the queue has a bound", async (t) => {
  const { client, peer, accept } = await connected(t, { queueBytes: 1_500_000 });
  const leave = new AbortController();
  const outcomes = [leave, leave, {}, {}].map(({ signal }, i) =>
    track(client.publish("a", "x".repeat(600_000), { key: `${i}`, signal })),
  );
  leave.abort();
  await settle();
  assert.deepEqual(
    outcomes.map(({ error }) => error?.name),
    ["AbortError", "AbortError", undefined, "GaplessError"],
  );
  assert.equal(outcomes[3].error.code, "too_many");
  assert.equal(peer.frames.length, 1, "the aborted one may still be buffered, so it holds the next back");

  peer.emit("close", { code: 1006, reason: "" });
  const { peer: next } = await accept();
  await settle();
  assert.deepEqual(
    next.frames.map(({ key }) => key),
    ["2"],
  );
});

test("an ephemeral publish is not sent late because its timer is", async (t) => {
  const page = pretendPage(t);
  const { client, peer, accept, pass, clock } = await connected(t);
  globalThis.setTimeout = (call, ms) => clock.setTimeout(call, Math.ceil(ms / 60_000) * 60_000);
  peer.emit("close", { code: 1006, reason: "" });
  await settle();
  const outcome = track(client.publish("a", 1, { ephemeral: true }));
  await pass(2001);
  page.window.dispatchEvent(new Event("online"));
  const { peer: next } = await accept();
  await settle();
  assert.deepEqual([outcome.error?.code, next.frames], ["unavailable", []]);
});

test("signals end a subscription and a client, and leave no timer behind", async (t) => {
  const [leaveClient, leaveLoop] = [new AbortController(), new AbortController()];
  const { client, peer, relay, clock } = await connected(t, { signal: leaveClient.signal });
  const states = [];
  const { onState } = client;
  onState((state) => states.push(state));
  onState(() => assert.fail("this listener was removed"))();

  const subscribing = client.subscribe("a", { signal: leaveLoop.signal });
  await settle();
  peer.deliver([{ type: "SUBSCRIBED", sub: peer.frames.shift().sub, id: 0, ts: 0 }]);
  const subscription = await subscribing;
  const loop = subscription.events().next();
  await assert.rejects(subscription.events().next(), { code: "bad_request" });
  leaveLoop.abort();
  await assert.rejects(loop, { name: "AbortError" });
  await assert.rejects(client.subscribe("a", { signal: leaveLoop.signal }), { name: "AbortError" });
  assert.deepEqual(
    peer.frames.map(({ type }) => type),
    ["UNSUBSCRIBE"],
  );

  leaveClient.abort();
  await assert.rejects(client.subscribe("a"), { code: "closed" });
  assert.deepEqual([states, relay.sockets, clock.countTimers()], [["closed"], 0, 0]);
});

test("the cursor does not pass a notice whose callback failed, and the next loop gives it again", async (t) => {
  const { client, peer, waitFor } = await connected(t);
  let calls = 0;
  const subscribing = client.subscribe("a", { onErased: async () => assert.ok(++calls > 1, "a fault") });
  const { sub } = await waitFor("SUBSCRIBE", () => peer.frames.shift());
  peer.deliver([
    { type: "SUBSCRIBED", sub, id: 1, ts: 1 },
    { type: "ERASED", sub, id: 2, ts: 1, stream: "a", ids: [1] },
    { type: "EVENT", sub, id: 3, ts: 1, stream: "a", data: 3 },
  ]);
  const subscription = await subscribing;
  await assert.rejects(subscription.events().next(), /a fault/);
  assert.equal(subscription.cursor, "1-1");
  assert.deepEqual([(await subscription.events().next()).value.id, calls], [3, 2]);
});
