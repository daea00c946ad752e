import { connect } from "served:client.js";
import { some } from "./format.js";
import { RELAY, typedToken } from "./relay.js";

const TIMEOUT_MS = 10_000;
const VERBS = {
  subscribe: "reading",
  publish: "publishing to",
  ephemeral: "ephemeral events on",
  consume: "the consumers",
};

/** Only for showing: the relay is the judge of a token. */
function claimedRights(token: string): Record<string, unknown> {
  try {
    const payload = atob(`${token.split(".")[1]}`.replaceAll("-", "+").replaceAll("_", "/"));
    const { gapless } = JSON.parse(new TextDecoder().decode(Uint8Array.from(payload, (byte) => byte.charCodeAt(0))));
    return { ...(typeof gapless === "string" ? JSON.parse(gapless) : gapless) };
  } catch {
    return {};
  }
}

/** Asks the relay, which also knows the stored grants. */
async function readablePatterns(token: string): Promise<string[] | undefined> {
  const client = await connect(RELAY, { token, signal: AbortSignal.timeout(TIMEOUT_MS) });
  let readable: string[] | undefined;
  try {
    const subscription = await client.subscribe("*", {
      allowed: true,
      onAccess({ added }) {
        readable = added;
        subscription.close();
      },
    });
    for await (const _ of subscription) break;
    return readable;
  } finally {
    client.close();
  }
}

/** A sentence on what the token allows, or nothing if that cannot be learnt. */
export async function describeRights(): Promise<string> {
  const token = typedToken();
  const rights = claimedRights(token);
  rights.subscribe = (await readablePatterns(token).catch(() => undefined)) ?? rights.subscribe;
  const parts = Object.entries(VERBS).flatMap(([right, verb]) => {
    const patterns = rights[right];
    return Array.isArray(patterns) && patterns.length > 0 ? [`${verb} ${some(patterns)}`] : [];
  });
  return parts.length > 0 ? `It allows ${parts.join("; ")}.` : "";
}
