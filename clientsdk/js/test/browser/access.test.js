import assert from "node:assert/strict";
import { isDeepStrictEqual } from "node:util";
import {
  dev,
  gapless,
  newContext,
  nodeClient,
  openPage,
  startRelay,
  startSite,
  test,
  tokenFor,
  uniqueStream,
  until,
} from "../harness/index.js";

test("two tabs on one socket keep a list of the user's rooms, also through changes while the relay is down", async (t) => {
  const [relay, context, publisher] = await Promise.all([
    startRelay(t, { auth: true, flags: ["--stored-grants"] }),
    newContext(t),
    nodeClient(t),
  ]);
  const [user, prefix] = [uniqueStream(), uniqueStream()];
  const change = (command, room) =>
    gapless(command, user, `${prefix}.${room}`, "--rights=subscribe", "--database-url", dev.databaseURL);
  for (const room of ["a", "b", "c"]) await publisher.publish(`${prefix}.${room}`, room);
  await change("allow", "a");

  const site = await startSite(t, { "/worker.js": `import "${relay.url}/v1/worker.js";` });
  const token = await tokenFor(user, "--ttl=1h");
  const follow = async ([url, token, pattern]) => {
    const load = (name) => import(`${url}/v1/${name}.js`);
    const [{ connect }, { sharedSocket }, { latest }] = await Promise.all(["client", "shared", "latest"].map(load));
    const client = await connect(url, { token, WebSocket: sharedSocket("/worker.js") });
    window.view = latest(client, pattern, { allowed: true });
  };
  const tabs = [await openPage(context, site.url), await openPage(context, site.url)];
  for (const tab of tabs) await tab.evaluate(follow, [relay.url, token, `${prefix}.*`]);
  const shown = () => [window.view.state, ...[...window.view.events.values()].map(({ data }) => data).sort()];
  async function allShow(...rooms) {
    for (const tab of tabs) {
      await until(`the rooms ${rooms}`, async () => isDeepStrictEqual(await tab.evaluate(shown), ["live", ...rooms]));
    }
  }

  await allShow("a");
  assert.equal(await relay.metric("gapless_connections"), 1);
  await change("allow", "b");
  await allShow("a", "b");
  await change("disallow", "a");
  await allShow("b");
  await relay.stop();
  await Promise.all([change("disallow", "b"), change("allow", "c")]);
  await relay.start();
  await allShow("c");
});
