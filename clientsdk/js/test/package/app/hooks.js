// A page that renders the hooks with whatever a test gives to `show`, and keeps what they return in globals.
import { GaplessProvider, useClient, useClientState, useEvents, useSubscription } from "@gapless-relay/client/react";
import { Activity, createElement, StrictMode } from "react";
import { flushSync } from "react-dom";
import { createRoot } from "react-dom/client";

const summary = ({ state, cause }) => (cause ? `${state}: ${cause.code ?? cause.message}` : state);
window.handled = [];
const onAccess = ({ added }) => window.handled.push(`may read ${added}`);

function Reader({ patterns, options, label = "" }) {
  const list = useEvents(patterns, options);
  const onEvent = async ({ data }) => {
    window.handled.push(label + data);
    if (data === "throw") throw new Error("a fault");
    if (data === "block") await new Promise(() => {});
  };
  window.client = useClient();
  window.list = list.events;
  window.returned = {
    client: summary(useClientState()),
    list: summary(list),
    events: list.events.map(({ data }) => data),
    handler: summary(useSubscription(patterns, onEvent, { ...options, onAccess })),
  };
}

const root = createRoot(document.querySelector("main"));
window.show = ({ address, token, hidden, ...props }) => {
  const hideable = (name, child) => createElement(Activity, { mode: hidden === name ? "hidden" : "visible" }, child);
  const provider = createElement(GaplessProvider, { address, token }, hideable("reader", createElement(Reader, props)));
  flushSync(() => root.render(createElement(StrictMode, {}, hideable("provider", provider))));
};
