// A page with the state that the hooks are built on, so that a test can choose how urgent each change is.
import { createElement, StrictMode, startTransition, useEffect } from "react";
import { flushSync } from "react-dom";
import { createRoot } from "react-dom/client";
import { useKeyedState } from "./node_modules/@gapless-relay/client/dist/react-state.js";

function List({ name }) {
  const [list, change] = useKeyedState(name, []);
  useEffect(() => {
    window.list = list;
    window.add = (item) => change((held) => [...held, item]);
  });
}

const root = createRoot(document.querySelector("main"));
window.show = (name) => flushSync(() => root.render(createElement(StrictMode, {}, createElement(List, { name }))));
Object.assign(window, { flushSync, startTransition });
