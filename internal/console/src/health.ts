import { sleep } from "./dom.js";
import { hasCode } from "./explain.js";
import { get } from "./relay.js";

const POLL_MS = 2000;

/** Health polls /readyz, since a subscription stays live, and merely silent, while its relay has no database. */
export class Health {
  /** Why the relay is not ready. */
  cause: unknown;

  /** Runs for as long as the page, and calls `onReady` each time that the relay says it is. */
  async watch(onReady: () => void): Promise<void> {
    for (; ; await sleep(POLL_MS)) {
      if (document.hidden) continue;
      try {
        await get("readyz");
        this.cause = undefined;
        onReady();
      } catch (error) {
        // A proxy may not pass this path on, and the client itself tells of a relay that is unreachable.
        this.cause = hasCode(error, "unavailable") ? error : undefined;
      }
    }
  }
}
