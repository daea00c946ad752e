import assert from "node:assert/strict";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { pipeline } from "node:stream";
import { consoleContext, openConsole, shows, store } from "../browser/console.js";
import { dev, startRelay, test, uniqueStream } from "../harness/index.js";

/** A way to the shared Postgres that can be shut, which to a relay is as if it had stopped. */
async function startDatabaseProxy(t) {
  const url = new URL(dev.databaseURL);
  const [port, host] = [url.port, url.hostname];
  const sockets = new Set();
  const server = createServer((socket) => {
    sockets.add(socket);
    pipeline(socket, connect(port, host), socket, () => sockets.delete(socket));
  });
  const start = (port) => once(server.listen(port, "127.0.0.1"), "listening");
  const stop = () => {
    server.close();
    for (const socket of sockets) socket.destroy();
  };
  await start(0);
  t.after(stop);
  url.port = server.address().port;
  return { url: url.href, stop, start: () => start(url.port) };
}

test("without its database the console is not live, says why, and recovers by itself", async (t) => {
  const [database, stream] = [await startDatabaseProxy(t), uniqueStream()];
  const relay = await startRelay(t, { flags: ["--console"], databaseURL: database.url });
  const page = await openConsole(await consoleContext(t, relay.url), stream);
  database.stop();
  await shows(page, "#state", /unavailable/);
  await shows(page, "#problem:visible", /database.*The page is retrying/);
  await store(stream, '"meanwhile"');
  await database.start();
  await shows(page, "#rows", /meanwhile/);
  await shows(page, "#state", /live/);
  assert.ok(await page.isHidden("#problem"));
});
