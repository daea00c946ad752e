// The client as frameworks hold it, and on platforms that are not a plain page.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { getEventListeners } from "node:events";
import { test } from "node:test";
import { AbortController as ReactNativeAbortController } from "abort-controller";
import { ref } from "vue";
import { connected, settle, track } from "./simulation.js";

/** Subscribes, and returns the subscription with a function that delivers events to it by id. */
async function subscribed(client, peer, options) {
  const subscribing = client.subscribe("a", options);
  await settle();
  const { sub } = peer.frames.shift();
  peer.deliver([{ type: "SUBSCRIBED", sub, id: 0, ts: 0 }]);
  const deliver = (...ids) => peer.deliver(ids.map((id) => ({ type: "EVENT", sub, id, ts: 0, stream: "a", data: 1 })));
  return { subscription: await subscribing, deliver };
}

/** Starts a loop as an effect would. */
function startLoop(subscription, body) {
  const controller = new AbortController();
  const run = async () => {
    for await (const { id } of subscription.events(controller)) await body(id);
  };
  return Object.assign(track(run()), { abort: () => controller.abort() });
}

function gate() {
  let open;
  const opened = new Promise((resolve) => {
    open = resolve;
  });
  return { open, opened };
}

test("a loop may start as soon as a waiting one is aborted, as in StrictMode", async (t) => {
  const { client, peer } = await connected(t);
  const { subscription, deliver } = await subscribed(client, peer);
  const seen = [];
  const first = startLoop(subscription, () => assert.fail("the aborted loop got an event"));
  first.abort();
  const second = startLoop(subscription, (id) => seen.push(id));
  await settle();
  deliver(1, 2);
  await settle();
  assert.deepEqual([first.error.name, second.error, seen], ["AbortError", undefined, [1, 2]]);
  await assert.rejects(subscription.events().next(), /another loop/);
});

test("a loop that was replaced while busy does not checkpoint the event in its successor's hand", async (t) => {
  const { client, peer } = await connected(t);
  const [saved, slow] = [[], gate()];
  const { subscription, deliver } = await subscribed(client, peer, { onCheckpoint: (cursor) => saved.push(cursor) });
  deliver(1, 2);
  const first = startLoop(subscription, () => slow.opened);
  await settle();
  first.abort();
  startLoop(subscription, () => gate().opened);
  await settle();
  slow.open();
  await settle();
  assert.deepEqual([first.error.name, subscription.cursor, saved], ["AbortError", "2", ["0", "1"]]);
});

test("checkpoints stay in order when a loop is replaced during one", async (t) => {
  const { client, peer } = await connected(t);
  const [saved, slow] = [[], gate()];
  const delays = [slow.opened];
  const onCheckpoint = async (cursor) => {
    await delays.shift();
    saved.push(cursor);
  };
  const { subscription, deliver } = await subscribed(client, peer, { onCheckpoint });
  deliver(1);
  startLoop(subscription, () => {}).abort();
  startLoop(subscription, () => {});
  await settle();
  slow.open();
  await settle();
  assert.deepEqual(saved, ["0", "1"]);
});

test("a client and a subscription work from inside Vue's ref", async (t) => {
  const { client: plain, peer } = await connected(t);
  const client = ref(plain).value;
  const { subscription, deliver } = await subscribed(client, peer);
  const held = ref(subscription).value;
  deliver(1, 2);
  assert.equal((await held[Symbol.asyncIterator]().next()).value.id, 1);
  assert.deepEqual([client.state, client.stats.events, held.cursor, held.buffered], ["live", 2, "1", 1]);
  held.close();
  client.close();
  assert.deepEqual([held.state, client.state], ["closed", "closed"]);
});

test("with React Native's AbortController, aborts and failures keep their causes", async (t) => {
  const { AbortController: native } = globalThis;
  globalThis.AbortController = ReactNativeAbortController;
  t.after(() => Object.assign(globalThis, { AbortController: native }));
  const { client, peer, accept, clock } = await connected(t, { token: () => "t" });
  const leave = new AbortController();
  const { subscription } = await subscribed(client, peer);
  const calls = [client.publish("a", 1, leave), client.subscribe("a", leave), subscription.events(leave).next()];
  leave.abort();
  await Promise.all(calls.map((call) => assert.rejects(call, { name: "AbortError" })));

  peer.emit("close", { code: 4001, reason: "" });
  await settle();
  assert.equal(client.cause.code, "unauthorized");
  await accept();
  await settle();
  assert.equal(client.state, "repairing");
  client.close();
  await assert.rejects(client.refreshToken(), { code: "closed" });
  assert.equal(clock.countTimers(), 0);
});

test("many calls on one signal add one listener to it, and leave none", async (t) => {
  const { client, peer } = await connected(t);
  const controller = new AbortController();
  const listeners = () => getEventListeners(controller.signal, "abort").length;
  const publishMany = () => Promise.allSettled(Array.from({ length: 11 }, () => client.publish("a", 1, controller)));
  const answered = publishMany();
  await settle();
  assert.equal(listeners(), 1);
  peer.deliver(peer.frames.map(({ ref }) => ({ type: "OK", ref, id: ref, ts: 1 })));
  await answered;
  assert.equal(listeners(), 0);

  const aborted = publishMany();
  controller.abort();
  for (const { reason } of await aborted) assert.equal(reason.name, "AbortError");
});

test("countTabs on a server counts one, and lets the process end", () => {
  const module = new URL("../../../internal/jsclient/tabs.js", import.meta.url);
  const program = `import { countTabs } from "${module}"; console.log(countTabs("a").count);`;
  const options = { encoding: "utf8", timeout: 20_000 };
  assert.equal(execFileSync(process.execPath, ["--input-type=module", "--eval", program], options), "1\n");
});
