// What the console's tests share.
import assert from "node:assert/strict";
import { dev, newContext, openPage, until } from "../harness/index.js";
import { behindPrefix } from "../harness/prefix.js";

const addresses = new WeakMap();

/** Reduced motion spares the demo its pauses. Each test also checks that the page keeps to its origin and policy. */
export async function consoleContext(t, relayURL, options) {
  const context = await newContext(t, { reducedMotion: "reduce", ...options });
  const strays = [];
  const address = process.env.TEST_PREFIX ? await behindPrefix(t, relayURL, (path) => strays.push(path)) : relayURL;
  addresses.set(context, address);
  const check = (url) => {
    const { host } = new URL(url.replace("insecure.test", "127.0.0.1"));
    if (host !== new URL(address).host) strays.push(url);
  };
  context.on("request", (request) => check(request.url()));
  context.on("page", (page) => page.on("websocket", (socket) => check(socket.url())));
  context.on("console", (line) => /Content.Security.Policy|Trusted/i.test(line.text()) && strays.push(line.text()));
  t.after(() => assert.deepEqual(strays, []));
  return context;
}

export const addressOf = (context, query = {}) => `${addresses.get(context)}/?${new URLSearchParams(query)}`;

export const shows = (page, selector, pattern) =>
  until(`${selector} to show ${pattern}`, async () => pattern.test(await page.textContent(selector)));

/** Opens the console on some patterns, or with the parameters of a link. */
export async function openConsole(context, route, state = /live/) {
  const page = await openPage(context, addressOf(context, typeof route === "string" ? { follow: route } : route));
  await shows(page, "#state", state);
  return page;
}

export async function enter(page, field, text) {
  await page.fill(field, text);
  await page.press(field, "Enter");
}

export async function publishFrom(page, stream, data) {
  await page.fill("#data", data);
  await enter(page, "#stream", stream);
}

/** Stores JSON text as it is written, and returns the receipt. */
export async function store(stream, data, fields = {}) {
  const body = `${JSON.stringify({ stream, ...fields }).slice(0, -1)},"data":${data}}`;
  const headers = { "Content-Type": "application/json" };
  const answer = await fetch(`${dev.url}/v1/events`, { method: "POST", headers, body });
  assert.equal(answer.status, 200);
  return answer.json();
}

/** Reads the clipboard as a user would: by pasting it into a field. */
export async function pasted(page) {
  await page.keyboard.press("Escape");
  await page.fill("#data", "");
  await page.press("#data", "ControlOrMeta+v");
  return until("the paste", () => page.inputValue("#data"));
}

export const textsOf = (page, selector) => page.$$eval(selector, (all) => all.map((one) => one.textContent));

/** The ids in the log, newest first. */
export const shownIds = async (page) => (await textsOf(page, "#rows .id")).map(Number);

export const focusedId = (page) => page.evaluate(() => Number(document.querySelector(".row:focus .id")?.textContent));

/** Makes the page's browser one like Firefox or Safari. */
export const withoutWebSocketStream = (context) => context.addInitScript(() => delete window.WebSocketStream);
