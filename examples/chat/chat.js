// Messages are durable, so nobody misses one. Typing is ephemeral, since a late notice is of no use.

// The address of "gapless dev". Never take it from the page's URL: the page runs the code that it serves.
const RELAY = "http://127.0.0.1:7480";
const TYPING_MS = 3000;
const KEPT_MESSAGES = 200;
const IMPORT_RETRY_MS = 2000;

const room = `chat.${new URLSearchParams(location.search).get("room") || "lobby"}`;
const $ = (selector) => document.querySelector(selector);
/** Who is typing, and the timer that forgets it. */
const typists = new Map();

function setTyping(name, isTyping) {
  clearTimeout(typists.get(name));
  if (isTyping) typists.set(name, setTimeout(setTyping, TYPING_MS, name, false));
  else typists.delete(name);
  const names = [...typists.keys()];
  $("#typing").textContent = names.length ? `${names.join(", ")} ${names.length > 1 ? "are" : "is"} typing…` : "";
}

function showMessage(id, { name, text }) {
  const [line, author] = [document.createElement("p"), document.createElement("b")];
  author.textContent = `${name}: `;
  line.dataset.id = id;
  line.append(author, `${text}`);
  $("#messages").append(line);
  if ($("#messages").children.length > KEPT_MESSAGES) $("#messages").firstElementChild.remove();
  line.scrollIntoView();
}

function showState(state, cause) {
  $("#state").textContent = cause ? `${state}: ${cause.message}` : state;
}

function enableForm(client) {
  let lastTypingSent = 0;
  $("#text").oninput = () => {
    if (client.state !== "live" || !$("#name").value || Date.now() - lastTypingSent < TYPING_MS / 3) return;
    lastTypingSent = Date.now();
    client.publish(room, { name: $("#name").value }, { ephemeral: true }).catch(() => {}); // the next one will do
  };
  $("form").onsubmit = (event) => {
    event.preventDefault();
    const message = { name: $("#name").value, text: $("#text").value };
    $("#text").value = "";
    lastTypingSent = 0;
    client.publish(room, message).catch((error) => {
      $("#text").value ||= message.text;
      showState("not sent", error);
    });
  };
  $("button").disabled = false;
}

/** The client comes from the relay, which may be down. A browser remembers a failed import, so each has its own URL. */
async function importClient() {
  for (let attempt = 1; ; attempt++) {
    try {
      return await import(`${RELAY}/v1/client.js?attempt=${attempt}`);
    } catch (error) {
      showState("connecting", error);
      await new Promise((resolve) => setTimeout(resolve, IMPORT_RETRY_MS));
    }
  }
}

try {
  const { connect, isErasedBy } = await importClient();
  const client = await connect(RELAY, { keepTrying: true });
  client.onState(showState);
  showState(client.state);
  const onErased = (erasure) => {
    for (const line of [...$("#messages").children]) {
      if (isErasedBy({ id: Number(line.dataset.id), stream: room }, erasure)) line.remove();
    }
  };
  const events = await client.subscribe(room, { last: 50, onErased });
  enableForm(client);
  for await (const { id, data } of events) {
    if (typeof data?.name !== "string") continue;
    const ephemeral = id < 0;
    setTyping(data.name, ephemeral && data.name !== $("#name").value);
    if (!ephemeral) showMessage(id, data);
  }
} catch (error) {
  showState("stopped", error);
}
