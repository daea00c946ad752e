// Uses the relay in examples/embed: as one of its own pages, under /live/, and as another site's page.
import { serve } from "./remote.js";

const seen = { client: [], source: [] };
let client;
let sourceOpens = 0;
let consoleTab;

const first = (target, ...names) =>
  new Promise((resolve) => {
    for (const name of names) target.addEventListener(name, () => resolve(name), { once: true });
  });
const message = '{"stream":"chat","data":"forged"}';

/** Each returns what the page has learnt. */
const attempts = {
  WebSocket(app) {
    return first(new WebSocket(`${app.replace("http", "ws")}/live/v1/ws`), "open", "error");
  },
  EventSource(app) {
    const source = new EventSource(`${app}/live/v1/sse?stream=chat&from=earliest`, { withCredentials: true });
    return first(source, "open", "error").finally(() => source.close());
  },
  read: (app) => send(`${app}/live/v1/events?stream=chat`),
  script(app) {
    const script = Object.assign(document.createElement("script"), { src: `${app}/live/v1/events?stream=chat` });
    return first(document.head.appendChild(script), "load", "error");
  },
  postJSON: (app) =>
    send(`${app}/live/v1/events`, { method: "POST", body: message, headers: { "Content-Type": "application/json" } }),
  postText: (app) => send(`${app}/live/v1/events`, { method: "POST", body: message }),
  postBlind: (app) =>
    send(`${app}/live/v1/events`, { method: "POST", body: message, mode: "no-cors", referrerPolicy: "no-referrer" }),
  form(app) {
    // As text/plain, this field spells an event in JSON.
    document.body.innerHTML = `<iframe name="answer"></iframe>
      <form method="POST" enctype="text/plain" target="answer" action="${app}/live/v1/events">
        <input name='{"stream":"chat","data":"' value='forged"}'>
      </form>`;
    document.forms[0].submit();
    return "sent";
  },
  order: (app) => send(`${app}/orders/forged`, { method: "PUT" }),
};

const send = (url, init) =>
  fetch(url, { credentials: "include", ...init }).then(
    ({ type, status }) => (type === "opaque" ? "sent" : `${status}`),
    () => "error",
  );

serve(location.origin, {
  send,
  attempt: (name, app) => attempts[name](app),

  async follow() {
    const { connect } = await import(`${location.origin}/live/v1/client.js`);
    client = await connect("/live");
    const subscription = await client.subscribe(["chat", "orders.7"]);
    (async () => {
      for await (const event of subscription) seen.client.push(event.id);
    })();
    const source = new EventSource("/live/v1/sse?stream=chat&stream=orders.7");
    source.onopen = () => sourceOpens++;
    source.onmessage = ({ data }) => seen.source.push(JSON.parse(data).id);
    await first(source, "position");
  },
  publish: (stream) =>
    client.publish(stream, "from the page").then(
      () => "stored",
      ({ code }) => code,
    ),
  status: () => ({ ...seen, sourceOpens, ...client.stats }),

  openConsole() {
    consoleTab = window.open("/live/?follow=chat");
  },
  consoleText: (selector) => consoleTab.document.querySelector(selector)?.textContent ?? "",
  publishInConsole(stream, data) {
    consoleTab.document.querySelector("#stream").value = stream;
    consoleTab.document.querySelector("#data").value = data;
    consoleTab.document.querySelector("#publish").requestSubmit();
  },
});
