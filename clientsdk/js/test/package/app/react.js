import { createElement, StrictMode } from "react";
import { flushSync } from "react-dom";
import { createRoot } from "react-dom/client";
import App from "./App.jsx";

const root = createRoot(document.querySelector("main"));
window.show = (room) =>
  flushSync(() => root.render(createElement(StrictMode, {}, room && createElement(App, { room }))));
