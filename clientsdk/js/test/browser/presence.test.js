import assert from "node:assert/strict";
import { presence } from "../../../../internal/jsclient/presence.js";
import {
  dev,
  gapless,
  killTab,
  newContext,
  nodeClient,
  openPage,
  startRelay,
  startSite,
  test,
  together,
  tokenFor,
  uniqueStream,
  until,
} from "../harness/index.js";

const shows = (room, names) => until(`the members ${names}`, () => `${[...room.members.keys()].sort()}` === names);

async function changesOf(client, stream) {
  const { events } = await client.history(`$presence.${stream}`);
  return events.map(({ data }) => `${data.type} ${data.member}`);
}

together("presence", () => {
  test("a member updates, outlasts its relay, and leaves at once with its room or its client", async (t) => {
    const [relay, watcher, stream] = [await startRelay(t), await nodeClient(t), uniqueStream()];
    const [client, watched] = [await nodeClient(t, relay.url), await presence(watcher, stream)];
    const a = await presence(client, stream, { member: "a", data: 1 });
    const b = await presence(client, stream, { member: "b", data: 1 });
    await relay.stop();
    await relay.start();
    await a.update(2);
    await until("the update", () => b.members.get("a").data === 2);
    await assert.rejects(a.update("x".repeat(5000)), { code: "too_large" });
    await a.close();
    await shows(watched, "b");
    assert.deepEqual(await changesOf(watcher, stream), ["join a", "join b", "update a", "leave a"]);

    const patient = await startRelay(t, { flags: ["--presence-grace=2m"] });
    const closing = await nodeClient(t, patient.url);
    await presence(closing, stream, { member: "c", data: 1 });
    await shows(watched, "b,c");
    closing.close();
    await shows(watched, "b");
  });

  test("a member that loses only the right to be present is told so", async (t) => {
    const [relay, stream] = [await startRelay(t, { auth: true, flags: ["--stored-grants"] }), uniqueStream()];
    const change = (command) =>
      gapless(command, stream, stream, "--rights=presence", "--database-url", dev.databaseURL);
    await change("allow");
    const client = await nodeClient(t, relay.url, { token: await tokenFor(stream, `--subscribe=${stream}`) });
    const room = await until("the right", () => presence(client, stream, { data: 1 }).catch(() => undefined));
    await shows(room, stream);
    await change("disallow");
    await until("the end", () => room.state === "closed");
    assert.equal(room.cause.code, "forbidden");
  });

  test("on a shared socket, a reload and a dead worker make no event, and a killed tab leaves", async (t) => {
    const [context, watcher, stream] = [await newContext(t), await nodeClient(t), uniqueStream()];
    const site = await startSite(t, { "/worker.js": `import "${dev.url}/v1/worker.js";` });
    const enter = async ([url, stream, member]) => {
      const modules = await Promise.all(["client", "shared", "presence"].map((name) => import(`${url}/v1/${name}.js`)));
      const { connect, sharedSocket, presence } = Object.assign({}, ...modules);
      window.client = await connect(url, { WebSocket: sharedSocket("/worker.js") });
      window.room = await presence(window.client, stream, { member, data: 1 });
    };
    const tabs = {};
    for (const name of ["first", "killed", "reloaded", "stays"]) {
      tabs[name] = await openPage(context, site.url);
      await tabs[name].evaluate(enter, [dev.url, stream, name]);
    }
    const session = await context.newCDPSession(tabs.stays);
    const { targetInfos } = await session.send("Target.getTargets");
    const { targetId } = targetInfos.find(({ type, url }) => type === "shared_worker" && url.startsWith(site.url));
    await session.send("Target.closeTarget", { targetId });
    const isBack = () => window.client.stats.reconnects > 0 && window.room.state === "live";
    for (const tab of Object.values(tabs)) await until("a new worker", () => tab.evaluate(isBack));

    await tabs.reloaded.reload();
    await tabs.reloaded.evaluate(enter, [dev.url, stream, "reloaded"]);
    await killTab(tabs.killed);
    const has = (name) => tabs.stays.evaluate((name) => window.room.members.has(name), name);
    await until("the killed tab to leave", async () => !(await has("killed")));
    await tabs.reloaded.evaluate(() => window.client.close());
    await until("the closed client to leave", async () => !(await has("reloaded")));
    assert.deepEqual((await changesOf(watcher, stream)).slice(4), ["leave killed", "leave reloaded"]);
  });
});
