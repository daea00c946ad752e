// What the browser tests share: one binary, one Postgres and one Chromium for the whole process.
// All tests use the same log, so each takes its own names from uniqueStream.
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { chmodSync, mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, describe, test as nodeTest } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import WebSocket from "ws";
import { connect } from "../../../../internal/jsclient/client.js";
import { launchChromium } from "./chromium.js";
import { launchFirefox } from "./firefox.js";
import { run, start } from "./processes.js";

const PATIENCE_MS = 30_000;
const secret = randomBytes(32).toString("hex");

export { run };
/** Only the console's tests are written for Firefox too. */
export const inFirefox = process.env.TEST_BROWSER === "firefox";
export const root = fileURLToPath(new URL("../../../..", import.meta.url));
/** A folder that is removed at the end. */
export const scratch = mkdtempSync(join(tmpdir(), "gapless-browser-"));
chmodSync(scratch, 0o755); // under root, Postgres runs as another user
const binary = join(scratch, process.platform === "win32" ? "gapless.exe" : "gapless");

async function startDev() {
  await run("go", ["build", "-o", binary, "./cmd/gapless"], { cwd: root });
  const args = ["dev", "--listen", "127.0.0.1:0", "--data-dir", join(scratch, "data")];
  const { match, stop } = await start(binary, args, /Relay +(http:\S+)\n.*Database +(\S+)\n/s);
  return { url: match[1], databaseURL: match[2], stop };
}

const starting = await Promise.allSettled([
  startDev(),
  (async () => (inFirefox ? launchFirefox() : launchChromium()))(),
]);
/** `dev` is a running "gapless dev": `{ url, databaseURL }`. */
export const [dev, browser] = starting.map((result) => result.value);

async function cleanUp() {
  await Promise.allSettled([browser?.close(), dev?.stop()]);
  rmSync(scratch, { recursive: true, force: true });
}

for (const { reason } of starting.filter(({ status }) => status === "rejected")) {
  await cleanUp();
  throw reason;
}
after(cleanUp);

/** Node's `test`, with a deadline. */
export const test = (name, body) => nodeTest(name, { timeout: 4 * PATIENCE_MS }, body);

/** Runs the tests that `define` declares at the same time. */
export const together = (name, define) => describe(name, { concurrency: true }, define);

let streams = 0;
export const uniqueStream = () => `test${++streams}`;

/** Runs a command of the binary, and returns its output. */
export const gapless = (...args) => run(binary, args);

/** Returns a token for a relay that was started with `auth`. */
export const tokenFor = (subject, ...flags) =>
  gapless("token", subject, "--jwt-secret", secret, ...(flags.length ? flags : ["--publish=*", "--subscribe=*"]));

/** Starts "gapless serve" on the shared database, open to every origin. After `stop`, `start` uses the same port. */
export async function startRelay(t, { auth = false, flags = [], databaseURL = dev.databaseURL } = {}) {
  let address = "127.0.0.1:0";
  let admin = address;
  const relay = {
    async start() {
      const args = ["serve", "--database-url", databaseURL, "--listen", address, "--admin-listen", admin];
      args.push("--allow-origin=*", "--drain=1s", auth ? `--jwt-secret=${secret}` : "--no-auth", ...flags);
      const { match, stop } = await start(binary, args, /(127\.0\.0\.1:\d+) .*admin\S*=(127\.0\.0\.1:\d+)\s/);
      [, address, admin] = match;
      Object.assign(relay, { url: `http://${address}`, stop });
    },
    /** Returns the sum of a metric's series. */
    async metric(name) {
      const text = await (await fetch(`http://${admin}/metrics`)).text();
      const series = text.matchAll(new RegExp(`^${name}(?:\\{.*\\})? (\\S+)$`, "gm"));
      return [...series].reduce((sum, match) => sum + Number(match[1]), 0);
    },
  };
  await relay.start();
  t.after(() => relay.stop("SIGKILL"));
  return relay;
}

/** Connects a client in this process. */
export async function nodeClient(t, url = dev.url, options = {}) {
  const client = await connect(url, { WebSocket, ...options });
  t.after(() => client.close());
  return client;
}

/** Serves `files` (path to text) from an origin of its own, and an empty page at every path without a dot. */
export async function startSite(t, files = {}) {
  const types = { js: "text/javascript", css: "text/css" };
  const server = createServer((request, response) => {
    const [path] = request.url.split("?");
    const body = files[path] ?? (path.includes(".") ? undefined : "<!doctype html><title>Test</title>");
    response.writeHead(body === undefined ? 404 : 200, { "Content-Type": types[path.split(".")[1]] ?? "text/html" });
    response.end(body);
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  const { port } = server.address();
  return { url: `http://127.0.0.1:${port}`, insecureURL: `http://insecure.test:${port}` };
}

/** Opens a browser profile, whose pages are each other's tabs. An uncaught error in one fails the test. */
export async function newContext(t, options) {
  const context = await browser.newContext(options);
  context.setDefaultTimeout(PATIENCE_MS);
  const errors = [];
  // Firefox reports a WebSocket that fails as if it were one.
  const isOfSocket = ({ message }) => inFirefox && /connection to .*ws:\/\//.test(message);
  context.on("weberror", (event) => isOfSocket(event.error()) || errors.push(event.error()));
  t.signal.addEventListener("abort", () => context.close().catch(() => {}));
  t.after(() => {
    if (errors.length > 0) throw errors[0];
  });
  return context;
}

export async function openPage(context, url) {
  const page = await context.newPage();
  await page.goto(url);
  return page;
}

/** Ends a tab's process, so that it runs no pagehide. */
export async function killTab(page) {
  const session = await page.context().newCDPSession(page);
  const crashed = page.waitForEvent("crash");
  session.send("Page.crash").catch(() => {}); // it never answers
  await crashed;
}

/** Stops a tab's scripts until the returned function is called. */
export async function freezeTab(page) {
  const session = await page.context().newCDPSession(page);
  await session.send("Debugger.enable");
  const paused = once(session, "Debugger.paused");
  const blocked = session.send("Runtime.evaluate", { expression: "debugger" });
  blocked.catch(() => {}); // the test may end first
  await paused;
  return async () => {
    await session.send("Debugger.resume");
    await blocked;
    await session.detach();
  };
}

/** Polls until `check` gives something truthy, and returns that. It needs none of a page's timers. */
export async function until(what, check) {
  for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; await sleep(20)) {
    const value = await check();
    if (value) return value;
  }
  throw new Error(`waited in vain for ${what}`);
}
