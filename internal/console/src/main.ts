import { ConsumersView } from "./consumers-view.js";
import { byId, isPlainClick, onSubmit } from "./dom.js";
import { EventView } from "./event-view.js";
import { EventsView } from "./events-view.js";
import { Health } from "./health.js";
import { setUpPublishing, setUpTraffic } from "./publish.js";
import { typedToken } from "./relay.js";
import { hrefOf, JWT, type Route, routeOf } from "./route.js";
import { setUpStallDemo } from "./stall-demo.js";
import { renderStatus } from "./status.js";
import { StreamsView } from "./streams-view.js";

/** Drawing on a clock, and not for each event, keeps its cost the same at any rate. */
const RENDER_MS = 150;

const health = new Health();
const eventView = new EventView();
const events = new EventsView(eventView, navigate);
const views = { events, streams: new StreamsView(navigate), consumers: new ConsumersView(eventView) };

function show(): void {
  const route = routeOf(location.href);
  const current = route.view === "streams" || route.view === "consumers" ? route.view : "events";
  history.replaceState(null, "", hrefOf(route).replace(/^\?$/, location.pathname));
  eventView.close();
  for (const name of Object.keys(views)) {
    byId(name).hidden = name !== current;
    byId(`tab-${name}`).ariaCurrent = name === current ? "page" : null;
  }
  // Each tab leads back to where its view was left.
  byId(`tab-${current}`).setAttribute("href", hrefOf({ ...route, event: undefined }));
  document.title = `${route.follow ?? route.consumer ?? byId(`tab-${current}`).textContent} · Gapless`;
  if (current !== "events") events.connect();
  void views[current].show(route);
  render();
}

function navigate(route: Route): void {
  // A token that was pasted into the wrong field must not reach the address.
  const [token] = JWT.exec(`${Object.values(route)}`) ?? [];
  if (token) byId<HTMLInputElement>("token").value = token;
  else if (hrefOf(route) !== location.search) history.pushState(null, "", hrefOf(route));
  show();
}

function signIn(): void {
  const edited = !byId("events").hidden && events.typedPatterns !== `${events.follower?.patterns}`;
  if (edited) navigate({ follow: events.typedPatterns });
  else show();
}

function render(): void {
  if (events.follower) renderStatus(events.follower, health);
  events.render();
}

document.addEventListener("click", (click) => {
  const anchor = (click.target as Element).closest("a");
  if (!anchor || click.defaultPrevented || !isPlainClick(click)) return;
  click.preventDefault();
  navigate(routeOf(anchor.href));
  // The link has gone with its view, so the keyboard goes on from the events.
  if (!anchor.closest("nav") && !byId("events").hidden) byId("log-title").focus();
});
addEventListener("popstate", show);
onSubmit("sign-in", signIn);
byId("token").onchange = () => typedToken() !== events.follower?.token && signIn();

setUpPublishing();
setUpTraffic();
setUpStallDemo((stream) => events.reopenWith(stream));
setInterval(render, RENDER_MS);
void health.watch(() => events.log.retry());
show();
