// A page that renders usePresence, or the docs' example of it, with whatever a test gives to `show`.
import { GaplessProvider, usePresence } from "@gapless-relay/client/react";
import { createElement, StrictMode } from "react";
import { flushSync } from "react-dom";
import { createRoot } from "react-dom/client";
import { Online } from "./Online.jsx";

function Reader({ stream, data }) {
  const { members, ready, state, cause } = usePresence(stream, { data });
  window.map = members;
  window.returned = {
    members: Object.fromEntries([...members].map(([name, { data }]) => [name, data])),
    state: cause ? `${state}: ${cause.code}` : state,
    ready,
  };
}

const root = createRoot(document.querySelector("main"));
window.show = ({ address, token, mounted, online, stream, data }) => {
  const reader = mounted && createElement(online ? Online : Reader, { stream, data, name: "Zoë" });
  flushSync(() =>
    root.render(createElement(StrictMode, {}, createElement(GaplessProvider, { address, token }, reader))),
  );
};
