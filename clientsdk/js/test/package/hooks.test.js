// The React hooks, in StrictMode and with React's development build.
import assert from "node:assert/strict";
import { build } from "esbuild";
import {
  dev,
  newContext,
  nodeClient,
  openPage,
  startRelay,
  startSite,
  test,
  together,
  tokenFor,
  uniqueStream,
} from "../harness/index.js";
import { eventually, expectQuietConsole } from "./expect.js";
import { fixture, newProject } from "./project.js";
import { pageFor } from "./vite.js";

const stdin = { contents: fixture("hooks.js"), resolveDir: newProject(["react", "react-dom"], {}) };
const [script] = (await build({ stdin, bundle: true, format: "esm", write: false })).outputFiles;

async function setUp(t) {
  const files = { "/": pageFor("main.js"), "/main.js": script.text };
  const [site, context, publisher] = await Promise.all([startSite(t, files), newContext(t), nodeClient(t)]);
  expectQuietConsole(t, context);
  const [page, stream] = [await openPage(context, site.url), uniqueStream()];
  const props = { address: dev.url, patterns: [stream] };
  return {
    page,
    stream,
    say: (text) => publisher.publish(stream, text),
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

together("the React hooks", () => {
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

  test("wait for a relay that is down when they mount", async (t) => {
    const [{ show, returns }, relay] = await Promise.all([setUp(t), startRelay(t)]);
    await relay.stop("SIGKILL");
    await show({ address: relay.url });
    await returns([], { ...everyState("connecting"), client: "connecting: connection_failed" });
    await relay.start();
    await returns([]);
  });
});
