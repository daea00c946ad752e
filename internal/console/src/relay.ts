import { GaplessError } from "served:client.js";
import { byId } from "./dom.js";
import { parseKeepingData } from "./json-text.js";

/** The relay that served this page, under whatever prefix a proxy gave it. */
export const RELAY = new URL(".", location.href);

const TIMEOUT_MS = 15_000;

/** The token lives in its field and nowhere else, so each request has the one that the user sees. */
export const typedToken = () => byId<HTMLInputElement>("token").value.replace(/^\s*Bearer\s|[\s"']/gi, "");

export type Query = Record<string, string | number | boolean | string[] | undefined>;

export function searchOf(query: Query): URLSearchParams {
  const search = new URLSearchParams();
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values].flat()) if (value !== undefined && value !== "") search.append(name, `${value}`);
  }
  return search;
}

async function request<Answer>(path: string, init: RequestInit): Promise<Answer> {
  const token = typedToken();
  if (/[^!-~]/.test(token)) throw new GaplessError("unauthorized", "the token has characters that no token has");
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  let response: Response;
  let text: string;
  try {
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    response = await fetch(new URL(path, RELAY), { ...init, headers, signal, cache: "no-store" });
    text = await response.text();
  } catch (cause) {
    throw new GaplessError("connection_failed", "no answer", { cause });
  }
  if (!response.headers.get("Content-Type")?.includes("json")) {
    throw new GaplessError("proxy_failed", `a proxy answered HTTP ${response.status} in the relay’s place`);
  }
  if (response.ok) return parseKeepingData(text);
  const { code, message } = JSON.parse(text);
  throw new GaplessError(code ?? "proxy_failed", message ?? `the answer was HTTP ${response.status}`);
}

/** Each `data` in the answer is a string that holds its JSON as stored. */
export const get = <Answer>(path: string, query: Query = {}) => request<Answer>(`${path}?${searchOf(query)}`, {});

export interface Draft {
  stream: string;
  /** One JSON value, which is sent as it is written. */
  data: string;
  key?: string;
  ephemeral?: boolean;
}

const encode = ({ data, ...fields }: Draft) => `${JSON.stringify(fields).slice(0, -1)},"data":${data}}`;

export const publish = (draft: Draft) => request<{ id: number }>("v1/events", { method: "POST", body: encode(draft) });

export const publishAll = (drafts: Draft[]) =>
  request("v1/events", { method: "POST", body: `[${drafts.map(encode)}]` });
