// The shared worker's choice of connection, with the test playing both the tabs and the relay.
import assert from "node:assert/strict";
import { test } from "node:test";
import { settle, simulate } from "./simulation.js";

let onConnect;
globalThis.addEventListener = (_type, listener) => {
  onConnect = listener;
};
Object.defineProperty(globalThis, "navigator", { value: {} }); // no Web Locks
await import("../../../internal/jsclient/worker.js");

const tokenOf = (claims) => `e30.${Buffer.from(JSON.stringify(claims)).toString("base64url")}.c2ln`;

function setUp(t) {
  const world = simulate(t);
  globalThis.WebSocket = world.relay.WebSocket;

  /** A tab's `heard` lists the types of its frames, and its close code. */
  function openTab(token) {
    const heard = [];
    const port = {
      close() {},
      postMessage({ type, text, code }) {
        if (type === "message") heard.push(...JSON.parse(text).map((frame) => frame.type));
        if (type === "close") heard.push(code);
      },
    };
    const post = (data) => port.onmessage({ data });
    const send = (...frames) => post({ type: "send", text: JSON.stringify(frames) });
    onConnect({ ports: [port] });
    post({ type: "open", url: `ws://relay.invalid/${t.name}`, lock: false });
    send({ type: "HELLO", token });
    return { heard, send, close: () => post({ type: "close", code: 1000 }) };
  }
  return { ...world, openTab };
}

test("a tab whose token is refused does not keep out one that opened with it", async (t) => {
  const { relay, accept, openTab } = setUp(t);
  const tokens = [1, 2].map((iat) => tokenOf({ sub: "u", iat }));
  const [stale, fresh] = tokens.map(openTab);
  relay.attempts.shift().emit("close", { code: 4001, reason: "" });
  assert.equal((await accept()).hello.token, tokens[1]);
  await settle();
  assert.deepEqual([stale.heard, fresh.heard], [[4001], ["WELCOME"]]);

  const late = openTab(tokens[1]);
  await settle();
  assert.deepEqual([late.heard, relay.sockets], [["WELCOME"], 1]);
});

test("a tab whose new token has other rights leaves, and the others keep theirs", async (t) => {
  const { accept, openTab } = setUp(t);
  const tokenFor = (room, iat) => tokenOf({ sub: "u", iat, gapless: { subscribe: [room] } });
  const [staying, moving] = [openTab(tokenFor("a", 1)), openTab(tokenFor("a", 1))];
  const { peer } = await accept();
  await settle();
  moving.send({ type: "AUTH", ref: 1, token: tokenFor("b", 2) }, { type: "PUBLISH", ref: 2, stream: "b", data: 1 });
  staying.send({ type: "AUTH", ref: 1, token: tokenFor("a", 2) });
  await settle();
  assert.deepEqual(
    peer.frames.map(({ token }) => token),
    [tokenFor("a", 2)],
  );
  assert.deepEqual([staying.heard, moving.heard], [["WELCOME"], ["WELCOME", 1013]]);
});

const rights = (room) => ({ subscribe: [room] });
for (const [where, claimsFor] of [
  ["in the claim gapless", (room) => ({ gapless: rights(room) })],
  ["in a namespaced claim", (room) => ({ "https://example.com/relay": rights(room) })],
  ["in a JSON string", (room) => ({ "custom:relay": JSON.stringify(rights(room)) })],
  ["beside what changes", (room, minute) => ({ metadata: { seen: `12:0${minute}`, relay: rights(room) } })],
]) {
  test(`with rights ${where}, claims that change by the minute do not part tabs, but other rights do`, async (t) => {
    const { relay, accept, openTab } = setUp(t);
    const tokenFor = (room, minute) =>
      tokenOf({ sub: "u", fva: [minute, -1], nonce: `n${minute}`, ...claimsFor(room, minute) });
    const tabs = [openTab(tokenFor("a", 1)), openTab(tokenFor("a", 2))];
    const { peer } = await accept();
    await settle();
    tabs[0].send({ type: "AUTH", ref: 1, token: tokenFor("a", 3) });
    await settle();
    peer.deliver(peer.frames.map(({ ref }) => ({ type: "OK", ref })));
    assert.deepEqual([tabs[0].heard, tabs[1].heard, relay.sockets], [["WELCOME", "OK"], ["WELCOME"], 1]);
    openTab(tokenFor("b", 3));
    assert.equal(relay.sockets, 2);
  });
}

test("a tab that has gone leaves after a grace, unless its session is back on any connection", async (t) => {
  const { accept, openTab, pass } = setUp(t);
  const tokenFor = (room) => tokenOf({ sub: "u", gapless: { subscribe: [room] } });
  const join = (tab, session) => tab.send({ type: "JOIN", ref: 1, stream: "r", session });
  const leavesAt = ({ frames }) => frames.filter(({ type }) => type === "LEAVE").map(({ session }) => session);
  const tabs = ["stays", "killed", "back", "moved"].map((name) => [name, openTab(tokenFor("a"))]);
  const { peer } = await accept();
  await settle();
  for (const [session, tab] of tabs) join(tab, session);
  for (const [, tab] of tabs.slice(1)) tab.close();
  const [back, moved] = [openTab(tokenFor("a")), openTab(tokenFor("b"))];
  const { peer: other } = await accept();
  await pass(9000);
  join(back, "back");
  join(moved, "moved");
  assert.deepEqual(leavesAt(peer), []);
  await pass(20_000);
  assert.deepEqual([leavesAt(peer), leavesAt(other)], [["killed"], []]);

  moved.close(); // its new connection ends with it, but the old one still has the session
  await pass(10_000);
  assert.deepEqual(leavesAt(peer), ["killed", "moved"]);
});

test("a tab's report of lag reaches the relay, although it belongs to no subscription", async (t) => {
  const { accept, openTab } = setUp(t);
  const tab = openTab();
  const { peer } = await accept();
  await settle();
  const report = { type: "BEHIND", streams: ["a"], ts: 5, since: 7 };
  tab.send(report);
  await settle();
  assert.deepEqual(peer.frames, [report]);
});
