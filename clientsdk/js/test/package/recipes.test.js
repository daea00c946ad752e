// Runs the examples of docs/frameworks.md as they are written.
import assert from "node:assert/strict";
import { svelte } from "@sveltejs/vite-plugin-svelte";
import vue from "@vitejs/plugin-vue";
import { erase } from "../../../../internal/jsclient/streams.js";
import { newContext, nodeClient, openPage, startRelay, test, tokenFor, uniqueStream } from "../harness/index.js";
import { eventually, expectQuietConsole } from "./expect.js";
import { example, fixture, newProject } from "./project.js";
import { pageFor, serveBuilt, serveInDevelopment } from "./vite.js";

const recipes = {
  react: { dependencies: ["react", "react-dom"], examples: { "App.jsx": "jsx" } },
  vue: { dependencies: ["vue"], examples: { "relay.js": "js", "Room.vue": "vue" }, plugins: () => [vue()] },
  svelte: {
    dependencies: ["svelte"],
    examples: { "relay.js": "js", "Room.svelte": "svelte" },
    fixtures: ["Page.svelte"],
    plugins: () => [svelte({ configFile: false })],
  },
};

function projectFor(framework, address) {
  const { dependencies, examples, fixtures = [] } = recipes[framework];
  const files = { "index.html": pageFor("main.js"), "main.js": fixture(`${framework}.js`) };
  for (const [name, language] of Object.entries(examples))
    files[name] = example("docs/frameworks.md", language, address);
  for (const name of fixtures) files[name] = fixture(name);
  return newProject(dependencies, files);
}

async function show(tab, room) {
  await tab.waitForFunction(() => window.show);
  await tab.evaluate((room) => window.show(room), room);
}

/** Shows a room, and changes to another between the client's taking the first event and the page's getting it. */
async function changeRoomsMidEvent([from, to]) {
  const { subscribe } = window.client;
  const { promise: changed, resolve } = Promise.withResolvers();
  window.client.subscribe = async (room, options) => {
    const subscription = await subscribe(room, options);
    if (room !== from) return subscription;
    subscription[Symbol.asyncIterator] = async function* () {
      for await (const event of subscription.events()) {
        resolve(await window.show(to));
        yield event;
      }
    };
    return subscription;
  };
  await window.show(from);
  await changed;
}

async function check(t, framework, serve) {
  const [relay, context, publisher] = await Promise.all([startRelay(t, { auth: true }), newContext(t), nodeClient(t)]);
  const origin = await serve(t, projectFor(framework, relay.url), recipes[framework].plugins?.());
  const [room, other] = [uniqueStream(), uniqueStream()];
  const token = await tokenFor("u", `--subscribe=${room}`, `--subscribe=${other}`, `--publish=${room}`);
  await context.route("**/token", (route) => route.fulfill({ body: token }));
  expectQuietConsole(t, context);

  const said = [];
  const say = (text) => said.push(text) && publisher.publish(room, text);
  const shows = (tab, items) => eventually(() => tab.locator("p, li").allTextContents(), ["live", ...items]);
  await say("before");
  await publisher.publish(other, "elsewhere");
  const tabs = [await openPage(context, origin), await openPage(context, origin), await openPage(context, origin)];
  async function allAgree() {
    for (const tab of tabs) await shows(tab, said);
    await eventually(() => relay.metric("gapless_connections"), 1);
    await eventually(() => relay.metric("gapless_subscriptions"), tabs.length);
  }

  for (const tab of tabs) await show(tab, room);
  await say("mounted");
  await allAgree();

  await show(tabs[0], null);
  await show(tabs[1], other);
  await shows(tabs[1], ["elsewhere"]);
  await say("unmounted");
  for (const tab of tabs) await show(tab, room);
  await say("remounted");
  await allAgree();

  await relay.stop("SIGKILL");
  await say("down");
  await relay.start();
  const { id } = await say("restarted");
  await allAgree();
  await erase(publisher, room, id);
  said.pop();
  await allAgree();

  if (framework === "react") {
    await tabs[0].click("button");
    said.push("hello");
    await allAgree();
  } else {
    await tabs[0].evaluate(changeRoomsMidEvent, [other, room]);
    await allAgree();
  }
  await show(tabs[2], "secret");
  await tabs[2].getByText(/secret/).waitFor();
  assert.deepEqual(await tabs[2].locator("li").allTextContents(), []);
}

for (const framework of Object.keys(recipes)) {
  for (const [how, serve] of Object.entries({ "in development": serveInDevelopment, built: serveBuilt })) {
    test(`${framework}, ${how}: three tabs on one socket show each event once, through a remount and a restart`, (t) =>
      check(t, framework, serve));
  }
}
