import { byId, setText } from "./dom.js";
import { explain } from "./explain.js";
import type { Follower } from "./follower.js";
import type { Health } from "./health.js";

function stateOf({ ended, subscription, reader, gate }: Follower, health: Health): { state: string; cause?: unknown } {
  if (ended.aborted) return { state: "closed", cause: ended.reason };
  if (health.cause) return { state: "unavailable", cause: health.cause };
  const state = subscription?.state ?? "connecting";
  // The client cannot know that it is being kept from reading, and would still say live.
  return { state: gate.wait && state === "live" ? "stalled" : state, cause: subscription?.cause ?? reader?.cause };
}

export function renderStatus(follower: Follower, health: Health): void {
  const { state, cause } = stateOf(follower, health);
  setText(byId("state"), state);
  byId("state").dataset.state = state;
  setText(byId("cursor"), follower.subscription?.cursor ?? "none");
  byId("problem").hidden = !cause;
  setText(byId("problem"), cause ? `${explain(cause)}${state === "closed" ? "" : " The page is retrying."}` : "");
}
