// The page keeps nothing but the run's name, in its URL. After a reload it reads the stream again.

const RELAY = "http://127.0.0.1:7480"; // the address of "gapless dev"

const $ = (selector) => document.querySelector(selector);

function showState(text) {
  $("#state").textContent = text;
}

function showError(error) {
  showState(`Failed: ${error.message}`);
}

async function request(url, options) {
  const response = await fetch(url, options);
  if (!response.ok) throw new Error(`${response.status} ${response.statusText}`);
  return response;
}

async function ask(prompt) {
  const run = crypto.randomUUID();
  await request(`/runs/${run}`, { method: "PUT", body: prompt });
  location.search = `?run=${run}`;
}

async function follow(run) {
  const stream = encodeURIComponent(`run.${run}`);
  // A run starts with its prompt, which is therefore the first to expire.
  const { events, next } = await (await request(`${RELAY}/v1/events?stream=${stream}&limit=1`)).json();
  if (!events[0]?.data.prompt) return showState("This run has expired, or never began.");
  $("#prompt").textContent = events[0].data.prompt;
  $("#stop").onclick = () => request(`/runs/${run}`, { method: "DELETE" }).catch(showError);
  $("#stop").hidden = false;

  // EventSource resumes by itself after a lost connection, with no token missed or repeated.
  const source = new EventSource(`${RELAY}/v1/sse?stream=${stream}&after=${next}`);
  source.onopen = () => showState("Writing…");
  source.onerror = () => showState(source.readyState === source.CLOSED ? "Disconnected. Reload." : "Reconnecting…");
  source.onmessage = (message) => {
    const { data, final } = JSON.parse(message.data);
    if (final) showState(data.end);
    else $("#answer").append(data.token);
  };
  source.addEventListener("closed", (message) => {
    source.close();
    $("#stop").hidden = true;
    const error = JSON.parse(message.data);
    if (error.code !== "stream_ended") showError(error);
  });
}

$("form").onsubmit = (event) => {
  event.preventDefault();
  showState("Starting…");
  ask($("input").value).catch(showError);
};

const run = new URLSearchParams(location.search).get("run");
if (run) follow(run).catch(showError);
