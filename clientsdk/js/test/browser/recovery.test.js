// How pages and programs come back from an outage, a revocation or a change of rights.
import assert from "node:assert/strict";
import {
  dev,
  gapless,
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
import { consoleContext, openConsole, shows } from "./console.js";
import { assertSeen, follow, publishMany, statsOf } from "./follower.js";

together("recovery", () => {
  test("the console follows once the relay is back, if Follow was pressed while it was down", async (t) => {
    const relay = await startRelay(t, { flags: ["--console"] });
    const page = await openConsole(await consoleContext(t, relay.url), uniqueStream());
    await relay.stop("SIGKILL");
    await page.press("#patterns", "Enter");
    await shows(page, "#problem", /unreachable/);
    await page.click("#stall");
    await shows(page, "#verdict", /^The demo failed\. /);
    await relay.start();
    await shows(page, "#state", /live/);
  });

  test("a page that is offline drops its ephemeral events after 2 s, and keeps its durable ones", async (t) => {
    const [context, site, client, stream] = [
      await newContext(t),
      await startSite(t),
      await nodeClient(t),
      uniqueStream(),
    ];
    const page = await openPage(context, site.url);
    await follow(page, dev.url, stream);
    const subscription = await client.subscribe(stream);
    await context.setOffline(true);
    const outcome = await page.evaluate(async (stream) => {
      if (navigator.onLine) await new Promise((resolve) => addEventListener("offline", resolve));
      const stale = window.client.publish(stream, "stale", { ephemeral: true }).catch(({ code }) => code);
      window.client.publish(stream, "kept");
      return Promise.race([stale, new Promise((resolve) => setTimeout(resolve, 8000, "still waiting"))]);
    }, stream);
    assert.equal(outcome, "unavailable");
    await context.setOffline(false);
    assert.equal((await subscription.events().next()).value.data, "kept");
  });

  test("a revoked user whose callback signs afresh is back, and misses nothing", async (t) => {
    const [relay, publisher, stream] = [await startRelay(t, { auth: true }), await nodeClient(t), uniqueStream()];
    const client = await nodeClient(t, relay.url, { token: () => tokenFor(stream) });
    const subscription = await client.subscribe(stream);
    await gapless("revoke", stream, "--database-url", dev.databaseURL);
    await until("the revocation", () => client.cause?.code === "unauthorized");
    const { id } = await publisher.publish(stream, 1);
    assert.equal((await subscription.events().next()).value.id, id);
  });

  test("refreshToken swaps the token on a shared socket, and takes a tab with new rights to another", async (t) => {
    const [relay, context, publisher] = await Promise.all([
      startRelay(t, { auth: true }),
      newContext(t),
      nodeClient(t),
    ]);
    const site = await startSite(t, { "/worker.js": `import "${relay.url}/v1/worker.js";` });
    const stream = uniqueStream();
    let token = await tokenFor("u", "--subscribe=*");
    await context.exposeFunction("getToken", () => token);
    const tabs = [await openPage(context, site.url), await openPage(context, site.url)];
    for (const tab of tabs) await follow(tab, relay.url, stream, { worker: "/worker.js" });
    const refresh = () => tabs[0].evaluate(() => window.client.refreshToken());
    const publish = (tab) => tab.evaluate(() => window.client.publish("elsewhere", 1, { ephemeral: true }));
    const reconnects = () => Promise.all(tabs.map(async (tab) => (await statsOf(tab)).reconnects));

    token = await tokenFor("u", "--subscribe=*", "--ttl=2h");
    await refresh();
    token += "AAAA";
    await assert.rejects(refresh(), /signature/);
    assert.deepEqual([await reconnects(), await relay.metric("gapless_connections")], [[0, 0], 1]);

    token = await tokenFor("u");
    await refresh();
    await publish(tabs[0]);
    await assert.rejects(publish(tabs[1]), /elsewhere/);
    assert.deepEqual(await reconnects(), [1, 0]);
    const ids = await publishMany(publisher, stream, 3);
    for (const tab of tabs) await assertSeen(tab, ids);
  });
});
