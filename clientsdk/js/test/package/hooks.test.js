// The React hooks, in StrictMode and with React's development build.
import assert from "node:assert/strict";
import { describe } from "node:test";
import { build } from "esbuild";
import { erase, eraseStream } from "../../../../internal/jsclient/streams.js";
import {
  dev,
  newContext,
  nodeClient,
  openPage,
  startRelay,
  startSite,
  test,
  tokenFor,
  uniqueStream,
} from "../harness/index.js";
import { eventually, expectQuietConsole } from "./expect.js";
import { example, fixture, newProject } from "./project.js";
import { pageFor } from "./vite.js";

const orders = example("docs/frameworks.md", "jsx", dev.url, 1);
const online = example("docs/frameworks.md", "jsx", dev.url, 2);
const resolveDir = newProject(["react", "react-dom"], { "Orders.jsx": orders, "Online.jsx": online });

async function setUp(t, app = "hooks.js") {
  const stdin = { contents: fixture(app), resolveDir };
  const [script] = (await build({ stdin, bundle: true, format: "esm", jsx: "automatic", write: false })).outputFiles;
  const files = { "/": pageFor("main.js"), "/main.js": script.text };
  const [site, context, publisher] = await Promise.all([startSite(t, files), newContext(t), nodeClient(t)]);
  expectQuietConsole(t, context);
  const [page, stream] = [await openPage(context, site.url), uniqueStream()];
  const props = { address: dev.url, patterns: [stream] };
  return {
    page,
    stream,
    say: (text) => publisher.publish(stream, text),
    publisher,
    erase: ({ id }) => erase(publisher, stream, id),
    /** Renders again, with these props changed. */
    show: (changes) => page.evaluate((props) => window.show(props), Object.assign(props, changes)),
    /** Waits for the hooks to return this. Each state is live unless it is given. */
    returns: (events, states) =>
      eventually(() => page.evaluate(() => window.returned), {
        client: "live",
        list: "live",
        handler: "live",
        events,
        ...states,
      }),
    handled: (expected) => eventually(() => page.evaluate(() => window.handled), expected),
  };
}

const everyState = (state) => ({ client: state, list: state, handler: state });

// One at a time. On a busy machine, starting all their browsers at once uses up most of the time that a step may take.
describe("the React hooks", () => {
  test("keep the latest of each stream through erases, hiding and other patterns", async (t) => {
    const [{ page, show, stream, publisher }, relay] = await Promise.all([
      setUp(t, "latest.js"),
      startRelay(t, { auth: true }),
    ]);
    const [a, b, other] = [`${stream}.a`, `${stream}.b`, uniqueStream()];
    const returns = (events, state = "live", ready = true) =>
      eventually(() => page.evaluate(() => window.returned), { events, state, ready });
    const allowing = async (patterns) => ({ patterns, token: await tokenFor("u", `--subscribe=${patterns}`) });
    await publisher.publish(a, "old");
    const newest = await publisher.publish(a, "new");
    await show({ address: relay.url, ...(await allowing(`${stream}.*`)) });
    await returns({ [a]: "new" });
    await erase(publisher, a, newest.id);
    await returns({ [a]: "old" });

    const map = await page.evaluateHandle(() => window.map);
    await show();
    assert.ok(await map.evaluate((map) => map === window.map), "an effect that depends on it would never rest");
    await publisher.publish(b, "live");
    await returns({ [a]: "old", [b]: "live" });
    assert.equal(await map.evaluate((map) => map.size), 1, "a map that was returned has changed");

    await show({ hidden: true });
    await eventually(() => relay.metric("gapless_subscriptions"), 0);
    await Promise.all([eraseStream(publisher, a), eraseStream(publisher, b), publisher.publish(other, "other")]);
    await show({ hidden: false });
    await returns({});

    await show(await allowing(other));
    await returns({ [other]: "other" });
    await show({ patterns: a });
    await returns({}, "closed: forbidden", false);
    await show({ patterns: "*", allowed: true });
    await returns({ [other]: "other" });
    await publisher.publish(b, "again");
    await show({ token: (await allowing(b)).token });
    await returns({ [b]: "again" });
    await show({ patterns: null });
    await returns({}, "closed", false);
  });

  test("join once, update for other data, and leave with their component", async (t) => {
    const [{ page, show, stream, publisher }, relay] = await Promise.all([
      setUp(t, "presence.js"),
      startRelay(t, { auth: true }),
    ]);
    const other = uniqueStream();
    const tokenOn = (stream) => tokenFor("u", `--subscribe=${stream}`, `--presence=${stream}`);
    const returns = (members, state = "live", ready = true) =>
      eventually(() => page.evaluate(() => window.returned), { members, state, ready });
    const changes = async () => (await publisher.history(`$presence.${stream}`)).events.map(({ data }) => data.type);
    // The client is there before the component, whose two effects therefore both have one.
    await show({ address: relay.url, token: await tokenOn(stream), stream, data: { n: 1 } });
    await eventually(() => relay.metric("gapless_connections"), 1);
    await show({ mounted: true });
    await returns({ u: { n: 1 } });
    const map = await page.evaluateHandle(() => window.map);
    await show();
    assert.ok(await map.evaluate((map) => map === window.map), "an effect that depends on it would never rest");
    await show({ data: { n: 2 } });
    await returns({ u: { n: 2 } });
    assert.ok(await map.evaluate((map) => map !== window.map), "a memo that depends on it would be stale");
    assert.ok(await map.evaluate((map) => map.get("u") === window.map.get("u")), "it was copied");
    await show({ data: "x".repeat(5000) });
    await returns({ u: { n: 2 } }, "live: too_large");
    await show({ mounted: false });
    await eventually(changes, ["join", "update", "leave"]);

    await show({ mounted: true, stream: other, data: 3 });
    await returns({}, "closed: forbidden", false);
    await show({ stream: null });
    await returns({}, "closed", false);
    await show({ stream: other, token: await tokenOn(other) });
    await returns({ u: 3 });
    await show({ online: true });
    await eventually(() => page.textContent("main"), "Zoë");
  });

  test("draw the docs' list of orders", async (t) => {
    const { page, show, publisher } = await setUp(t, "latest.js");
    for (const status of ["paid", "sent"]) await publisher.publish("order.1", { status });
    await show({ orders: true });
    await eventually(() => page.textContent("main"), "sent");
  });

  test("drop an erased event from the list, also if they were hidden at the time", async (t) => {
    const { show, say, erase, returns } = await setUp(t);
    const [a, b] = [await say("a"), await say("b"), await say("c")];
    await show({ options: { last: 5 } });
    await returns(["a", "b", "c"]);
    await erase(b);
    await returns(["a", "c"]);
    await show({ hidden: "reader" });
    await erase(a);
    await show({ hidden: null });
    await returns(["c"]);
  });

  test("pass on allowed, and tell of access before the events", async (t) => {
    const { show, say, stream, handled } = await setUp(t);
    await say("a");
    await show({ options: { allowed: true, last: 1 } });
    await handled([`may read ${stream}`, "a"]);
  });

  for (const hidden of ["reader", "provider"]) {
    test(`go on from their cursor after the ${hidden} was hidden`, async (t) => {
      const { show, say, returns, handled } = await setUp(t);
      await show();
      await returns([]);
      await show({ hidden });
      await say("a");
      await show({ hidden: null });
      await say("block");
      await handled(["a", "block"]);
      await returns(["a", "block"]);
      await show({ hidden });
      await say("b");
      await show({ hidden: null });
      await returns(["a", "block", "b"]);
      await handled(["a", "block", "b"]);
    });
  }

  test("keep their subscription through renders, and use the newest callback and bound", async (t) => {
    const { show, say, returns, handled } = await setUp(t);
    await say("a");
    await show({ options: { last: 5 } });
    await handled(["a"]);
    await show({ options: { from: "earliest", keep: 2 }, label: "new " });
    await Promise.all([say("b"), say("c")]);
    await returns(["b", "c"]);
    await handled(["a", "new b", "new c"]);
  });

  test("start over when patterns come back, and rest without any", async (t) => {
    const { show, say, returns, stream } = await setUp(t);
    await say("a");
    await show({ options: { last: 5 } });
    await returns(["a"]);
    await show({ patterns: null });
    await returns([], { list: "closed", handler: "closed" });
    await show({ patterns: stream });
    await say("b");
    await returns(["a", "b"]);
  });

  test("return the same empty list in each render, also for other patterns", async (t) => {
    const { page, show, returns } = await setUp(t);
    await show();
    await show({ patterns: uniqueStream() });
    await returns([]);
    const list = await page.evaluateHandle(() => window.list);
    await show({ label: "again" });
    assert.ok(await list.evaluate((list) => list === window.list), "an effect that depends on it would never rest");
  });

  test("lose nothing after starting over while a less urgent change is queued", async (t) => {
    const { page } = await setUp(t, "state.js");
    await page.evaluate(() => {
      window.show("first");
      window.startTransition(() => window.add("old"));
      window.show("second");
      window.flushSync(() => window.add("a"));
      window.startTransition(() => window.add("b"));
    });
    await eventually(() => page.evaluate(() => window.list), ["a", "b"]);
  });

  test("say why they cannot go on", async (t) => {
    const { page, show, say, returns, stream } = await setUp(t);
    await show({ address: "ftp://127.0.0.1" });
    await returns([], everyState("closed: bad_request"));
    await show({ address: dev.url, patterns: "a b" });
    await returns([], { list: "closed: bad_request", handler: "closed: bad_request" });
    await show({ patterns: stream });
    await returns([]);
    await page.evaluate(() =>
      addEventListener("unhandledrejection", (event) => {
        event.preventDefault();
        window.reported = event.reason.message;
      }),
    );
    await say("throw");
    await returns(["throw"], { handler: "closed: a fault" });
    await eventually(() => page.evaluate(() => window.reported), "a fault");
  });

  test("take a user's next token on the same connection, and start over for another user", async (t) => {
    const [{ page, show, say, returns, stream }, relay] = await Promise.all([setUp(t), startRelay(t, { auth: true })]);
    const reading = await tokenFor("u", `--subscribe=${stream}`);
    await show({ address: relay.url, token: `${reading}AAAA` });
    await returns([], { ...everyState("connecting"), client: "connecting: unauthorized" });
    await show({ token: reading });
    await returns([]);
    await say("a");
    await show({ token: await tokenFor("u") });
    await eventually(
      () => page.evaluate((stream) => window.client.publish(stream, "b").then(Boolean, String), stream),
      true,
    );
    await returns(["a", "b"]);
    assert.equal(await page.evaluate(() => window.client.stats.reconnects), 0);
    await show({ token: await tokenFor("other") });
    await returns([]);
    await eventually(() => relay.metric("gapless_connections"), 1);
  });

  test("subscribe under the token that comes with the patterns", async (t) => {
    const [{ show, say, returns, stream }, relay] = await Promise.all([setUp(t), startRelay(t, { auth: true })]);
    const room = async (name) => ({ patterns: name, token: await tokenFor("u", `--subscribe=${name}`) });
    await say("a");
    await show({ address: relay.url, options: { last: 5 }, ...(await room(uniqueStream())) });
    await returns([]);
    await show(await room(stream));
    await returns(["a"]);
    await show({ patterns: uniqueStream() });
    await returns([], { list: "closed: forbidden", handler: "closed: forbidden" });
  });

  test("wait for a relay that is down when they mount", async (t) => {
    const [{ show, returns }, relay] = await Promise.all([setUp(t), startRelay(t)]);
    await relay.stop("SIGKILL");
    await show({ address: relay.url });
    await returns([], { ...everyState("connecting"), client: "connecting: connection_failed" });
    await relay.start();
    await returns([]);
  });
});
