// A page that renders useLatest, or the docs' example of it, with whatever a test gives to `show`.
import { GaplessProvider, useLatest } from "@gapless-relay/client/react";
import { Activity, createElement, StrictMode } from "react";
import { flushSync } from "react-dom";
import { createRoot } from "react-dom/client";
import { Orders } from "./Orders.jsx";

function Reader({ patterns, allowed }) {
  const { events, ready, state, cause } = useLatest(patterns, { allowed });
  window.map = events;
  window.returned = {
    events: Object.fromEntries([...events].map(([stream, { data }]) => [stream, data])),
    state: cause ? `${state}: ${cause.code}` : state,
    ready,
  };
}

const root = createRoot(document.querySelector("main"));
window.show = ({ address, token, hidden, orders, patterns, allowed }) => {
  const reader = createElement(orders ? Orders : Reader, { patterns, allowed });
  const hideable = createElement(Activity, { mode: hidden ? "hidden" : "visible" }, reader);
  const provider = createElement(GaplessProvider, { address, token }, hideable);
  flushSync(() => root.render(createElement(StrictMode, {}, provider)));
};
