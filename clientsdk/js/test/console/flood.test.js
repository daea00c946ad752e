import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { consoleContext, openConsole, shownIds, shows } from "../browser/console.js";
import { publishMany } from "../browser/follower.js";
import { dev, inFirefox, nodeClient, test, uniqueStream, until } from "../harness/index.js";

test("offered 5,000 events a second, the console takes input and keeps a bounded log and heap", async (t) => {
  const [client, stream] = [await nodeClient(t), uniqueStream()];
  const context = await consoleContext(t, dev.url);
  const page = await openConsole(context, stream);
  // Firefox does not tell a test the size of its heap.
  const session = inFirefox ? undefined : await context.newCDPSession(page);
  const heap = async () => {
    await session.send("HeapProfiler.collectGarbage");
    return (await session.send("Runtime.getHeapUsage")).usedSize;
  };
  const before = session && (await heap());

  const batches = [];
  const typing = page.type("#stream", "typed.", { delay: 100 });
  for (let tenth = 0; tenth < 20; tenth++) {
    batches.push(publishMany(client, stream, 500, 800));
    await sleep(100);
  }
  const ids = (await Promise.all(batches)).flat().reverse();
  await typing;
  assert.match(await page.inputValue("#stream"), /typed\./);
  await shows(page, "#count-events", /^10,000$/);
  const { length } = await shownIds(page);
  assert.ok(length > 0 && length <= 400, `the log has ${length} rows`);
  // The events' data alone is 8 MB.
  if (session) {
    const grown = (await heap()) - before;
    assert.ok(grown < 4e6, `the heap grew by ${grown} bytes`);
  }

  await page.press("#older", "Enter");
  await until("older events", async () => (await shownIds(page)).length > length);
  assert.deepEqual((await shownIds(page)).slice(0, length + 50), ids.slice(0, length + 50));
});
