import { badRequest } from "./errors.js";

export type Address = string | URL | readonly (string | URL)[];

/** Returns the WebSocket URL of each node. */
export function parseAddresses(address: Address): string[] {
  const texts = `${address ?? ""}`.split(",").map((text) => text.trim());
  const urls = texts.filter(Boolean).map(socketURL);
  if (urls.length === 0) throw badAddress("is empty");
  return urls;
}

// It does not quote the address, which may hold a password.
const badAddress = (problem: string) =>
  badRequest(`the relay's address ${problem}; write it as host:port or https://host`);

function socketURL(text: string): string {
  let url: URL;
  try {
    url = text.startsWith("/") ? new URL(text, location.href) : new URL(text.includes("://") ? text : `ws://${text}`);
  } catch {
    throw badAddress("is not a URL");
  }
  if (!/^(http|ws)s?:$/.test(url.protocol)) throw badAddress("has a scheme other than http, https, ws and wss");
  if (url.username || url.password || url.search || url.hash) {
    throw badAddress("has a user, query or fragment (a token is given separately)");
  }
  return `${url.origin.replace(/^http/, "ws")}${url.pathname.replace(/(\/v1\/ws)?\/*$/, "")}/v1/ws`;
}
