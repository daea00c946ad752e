import { GaplessError } from "served:client.js";
import { byId, explain, setText } from "./dom.js";
import type { Follower } from "./follower.js";

const MISSED = "Events were missed and cannot be repaired. Follow starts again from now.";
const ADVICE: Record<string, string> = {
  unauthorized: "Paste a token above; “gapless token” prints one.",
  forbidden: "Follow patterns that the token allows.",
  cursor_expired: MISSED,
  cursor_invalid: MISSED,
};

function stateOf({ ended, subscription, reader, gate }: Follower): { state: string; cause?: unknown } {
  if (ended.aborted) return { state: "closed", cause: ended.reason };
  const state = subscription?.state ?? "connecting";
  // The client cannot know that it is being kept from reading, and would still say live.
  return { state: gate.wait && state === "live" ? "stalled" : state, cause: subscription?.cause ?? reader?.cause };
}

export function renderStatus(follower: Follower): void {
  const { state, cause } = stateOf(follower);
  setText(byId("state"), state);
  byId("state").dataset.state = state;
  setText(byId("cursor"), follower.subscription?.cursor ?? "none");

  const advice = cause instanceof GaplessError ? ADVICE[cause.code] : undefined;
  byId("problem").hidden = !cause;
  setText(byId("problem"), cause ? `${explain(cause)}. ${advice ?? ""}` : "");
}
