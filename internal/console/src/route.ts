import { searchOf } from "./relay.js";

const NAMES = ["view", "follow", "at", "event", "find", "sort", "consumer"] as const;

export const JWT = /eyJ[\w-]+\.[\w-]+\.[\w-]+/;

/** What the page shows, as its address has it. */
export type Route = { [name in (typeof NAMES)[number]]?: string };

export function routeOf(href: string): Route {
  const { searchParams } = new URL(href);
  return Object.fromEntries(NAMES.map((name) => [name, searchParams.get(name) || undefined]));
}

/** A token that was pasted into the wrong field is left out. */
export const hrefOf = (route: Route) => `?${searchOf(route)}`.replace(new RegExp(JWT, "g"), "");

export const eventHref = ({ stream, id }: { stream: string; id: number }) =>
  hrefOf({ follow: stream, event: id > 0 ? `${id}` : undefined });

export function patternsIn(text = ""): string[] {
  // \s would also split at U+FEFF, which a name may hold.
  const patterns = new Set(text.split(/[\p{White_Space},]+/u).filter(Boolean));
  return patterns.size > 0 ? [...patterns] : ["*"];
}
