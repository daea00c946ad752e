// Follows streams with the examples of docs/http.md, which the test turns into the modules "example/…".
import { EventSourcePolyfill } from "event-source-polyfill";
import { EventSource as EventSourcePackage } from "eventsource";
import fetchExample from "example/fetch";
import lasting from "example/lasting";
import short from "example/short";
import { fetchToken, serve } from "./remote.js";

const site = globalThis.location?.origin ?? process.argv[2];
const examples = { short, lasting, "fetch-event-source": fetchExample };
const sources = {
  EventSource: globalThis.EventSource,
  "event-source-polyfill": EventSourcePolyfill,
  eventsource: EventSourcePackage,
};
const followers = {};

function watchUntilStopped(source) {
  const seen = [];
  source.onopen = () => seen.push("open");
  source.onmessage = ({ data }) => seen.push(JSON.parse(data).id);
  source.addEventListener("closed", ({ data }) => seen.push(JSON.parse(data).code));
  return new Promise((resolve) => {
    source.onerror = () => source.readyState === source.CLOSED && resolve(seen.join(" "));
  });
}

serve(site, {
  async follow(name, example, source, relay) {
    const seen = { ids: [], probe: 0, failure: "" };
    followers[name] = seen;
    await examples[example]({
      relay,
      EventSource: sources[source],
      getToken: () => fetchToken(site),
      show: ({ id, data }) => (id > 0 ? seen.ids.push(id) : Object.assign(seen, { probe: data })),
      fail: ({ code }) => Object.assign(seen, { failure: code }),
    });
  },

  seen: () => followers,

  /** Opens each URL and never closes it. Returns what each saw, once all have stopped by themselves. */
  untilStopped: (source, urls) => Promise.all(urls.map((url) => watchUntilStopped(new sources[source](url)))),

  /** Publishes and follows as a page with tracing and cookies does. */
  async crossOrigin(relay, token) {
    const headers = { Authorization: `Bearer ${token}`, traceparent: "00-1-1-01", baggage: "a=b", "sentry-trace": "1" };
    const init = { credentials: "include", headers };
    const body = '{"stream":"chat.a","data":1}';
    const { status } = await fetch(`${relay}/v1/events`, { ...init, method: "POST", body });
    const stream = await fetch(`${relay}/v1/sse?stream=chat.a`, init);
    await stream.body.cancel();
    const source = new EventSource(`${relay}/v1/sse?stream=chat.a&last=1&access_token=${token}`, {
      withCredentials: true,
    });
    const { type } = await new Promise((resolve) => Object.assign(source, { onmessage: resolve, onerror: resolve }));
    source.close();
    return { status, conn: stream.headers.get("Gapless-Conn"), first: type };
  },
});
