// Uses the JavaScript client, whose modules the site has under /v1/. Each tab has one client.
import { fetchToken, serve } from "./remote.js";

const load = (name) => import(`${location.origin}/v1/${name}.js`);
const seen = [];
const receipts = [];
let client;
let counter;

window.functions = {
  async follow(relay, shared) {
    const [{ connect }, { sharedSocket }, { countTabs }] = await Promise.all(["client", "shared", "tabs"].map(load));
    const token = () => fetchToken(location.origin);
    client = await connect(relay, shared ? { token, WebSocket: sharedSocket("/v1/worker.js") } : { token });
    counter = countTabs("test");
    const subscription = await client.subscribe("chat.*");
    (async () => {
      for await (const event of subscription) seen.push(event.id);
    })();
  },

  publish(data, options) {
    receipts.push(client.publish("chat.page", data, options).catch(({ code, message }) => ({ code, message })));
  },

  receipts: () => Promise.all(receipts.splice(0)),

  async history() {
    const ids = [];
    for await (const event of client.historyEvents("chat.*", { limit: 7 })) ids.push(event.id);
    return ids;
  },

  refusal: () => client.subscribe("secret").catch(({ code }) => code),

  readRefusals: () =>
    Promise.all(
      [{ latest: true }, { since: new Date() }]
        .flatMap((options) => [client.subscribe("chat.*", options), client.history("chat.*", options)])
        .map((call) => call.catch(({ code, message }) => ({ code, message }))),
    ),

  status: () => ({ ids: seen, state: client.state, tabs: counter.count, ...client.stats }),
};

if (window.opener) {
  window.opener.postMessage("loaded");
} else {
  const tabs = [];
  serve(location.origin, {
    ...window.functions,
    async openTab(relay) {
      const tab = window.open("/");
      await new Promise((resolve) => window.addEventListener("message", resolve, { once: true }));
      await tab.functions.follow(relay, true);
      tabs.push(tab);
    },
    closeTab: () => tabs.shift().close(),
    tabs: () => tabs.map((tab) => tab.functions.status()),
  });
}
