import assert from "node:assert/strict";
import { GaplessError } from "../../../../internal/jsclient/client.js";
import { erase, eraseStream, listStreams } from "../../../../internal/jsclient/streams.js";
import {
  dev,
  newContext,
  nodeClient,
  openPage,
  startSite,
  test,
  together,
  uniqueStream,
  until,
} from "../harness/index.js";
import { consoleContext, openConsole, shownIds } from "./console.js";
import { assertSeen, follow, publishMany } from "./follower.js";

/** Like the worker of v0.1.0, it announces no features. It serves nobody, so a tab that trusts it never connects. */
const OLD_WORKER = `onconnect = ({ ports: [port] }) => {
  port.onmessage = ({ data }) => data.type === "open" && port.postMessage({ type: "open", lock: false });
};`;

together("erasing", () => {
  test("history has the notice in place of the event, and the list follows", async (t) => {
    const [client, stream] = [await nodeClient(t), uniqueStream()];
    const ids = await publishMany(client, stream, 2);
    for (const id of [undefined, Number.NaN, -1]) await assert.rejects(erase(client, stream, id), GaplessError);
    await erase(client, stream, ids[0]);
    const last = await client.publish(stream, 1);

    const heard = [];
    const onErased = (erasure) => heard.push(erasure.ids);
    for await (const { id } of client.historyEvents(stream, { limit: 1, onErased })) heard.push(id);
    assert.deepEqual(heard, [ids[1], [ids[0]], last.id]);

    const listed = async () => (await listStreams(client, stream)).streams;
    await until("the figures", async () => (await listed())[0]?.newest === last.id);
    assert.deepEqual(await listed(), [{ stream, events: 2, bytes: 4, newest: last.id, newestTs: last.ts }]);
    await eraseStream(client, stream);
    await until("the stream to go", async () => (await listed()).length === 0);
  });

  test("tabs get notices through the shared worker, and past one that is too old", async (t) => {
    const [client, context, stream] = [await nodeClient(t), await newContext(t), uniqueStream()];
    const site = await startSite(t, { "/new.js": `import "${dev.url}/v1/worker.js";`, "/old.js": OLD_WORKER });
    const tabs = [];
    for (const worker of ["/new.js", "/new.js", "/old.js"]) {
      tabs.push(await openPage(context, site.url));
      await follow(tabs.at(-1), dev.url, stream, { worker });
    }
    const ids = await publishMany(client, stream, 2);
    for (const tab of tabs) await assertSeen(tab, ids);
    const eraseAndList = async ([url, stream, id]) => {
      const { erase, listStreams } = await import(`${url}/v1/streams.js`);
      await erase(window.client, stream, id);
      return (await listStreams(window.client, stream)).more;
    };
    assert.equal(await tabs[0].evaluate(eraseAndList, [dev.url, stream, ids[0]]), false);
    for (const tab of tabs) await until("the notice", () => tab.evaluate((id) => window.erased.includes(id), ids[0]));
  });

  test("the console drops what is erased", async (t) => {
    const [client, stream] = [await nodeClient(t), uniqueStream()];
    const [first] = await Promise.all(["one", "two"].map((text) => client.publish(stream, text)));
    const log = await openConsole(await consoleContext(t, dev.url), stream);
    const showsRows = (count) => until(`${count} rows`, async () => (await shownIds(log)).length === count);
    await showsRows(2);
    await erase(client, stream, first.id);
    await showsRows(1);
  });
});
