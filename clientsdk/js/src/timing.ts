// This file imports nothing, so that a bundler can put its constants in place.

/** Bounds each of: fetching a token, the upgrade, WELCOME, and the answer to a check of the connection. */
export const STAGE_TIMEOUT_MS = 10_000;
/** Bounds the wait for an answer to AUTH, and at first for a replay. */
export const ANSWER_TIMEOUT_MS = 150_000;
/** How long a connection or subscription must last to reset its backoff. */
export const STABLE_AFTER_MS = 5_000;
/** How long an ephemeral publish waits for a connection. */
export const EPHEMERAL_TIMEOUT_MS = 2_000;
export const MAX_BACKOFF_MS = 30_000;
export const HEARTBEAT_MS = 25_000;
export const SILENT_INTERVALS = 6;
/** How long one replay may be silent while others of its connection are served. */
export const TURN_TIMEOUT_MS = 300_000;
export const MAX_RETRY_AFTER_MS = 600_000;
export const MIN_REFRESH_MS = 250;
/** A longer timer would overflow, and fire at once. */
export const MAX_TIMER_MS = 0x7fff_ffff;
/** How long a member may be missing from its own roster before it joins again. */
export const REJOIN_DELAY_MS = 1_000;
/** How long the shared worker keeps the presence of a tab that has gone. It is the relay's default grace. */
export const SHARED_GRACE_MS = 10_000;
/** How often the relay is told of events that have been in an inbox for `LAG_TOLERANCE_MS`. */
export const LAG_INTERVAL_MS = 2_000;
export const LAG_TOLERANCE_MS = 1_000;
/** How often a worker tells the relay that it is there. */
export const ALIVE_INTERVAL_MS = 5_000;
/** How long an acknowledgement may wait for those that follow it. */
export const ACK_DELAY_MS = 2;
/** If that wait has not ended after this long, handlers are keeping timers from firing. */
export const STARVED_MS = 50;
export const STOP_TIMEOUT_MS = 30_000;
/** Bounds the wait for handlers whose signals have aborted. */
export const CANCEL_TIMEOUT_MS = 5_000;
const QUICK_TOKEN_RETRIES = 5;

export type Timer = ReturnType<typeof setTimeout>;

export const now = () => performance.now();

/** Picks from the upper half of a doubling range, so that delays spread and still grow. */
const backoff = (first: number, doublings: number) =>
  (Math.min(first * 2 ** doublings, MAX_BACKOFF_MS) * (1 + Math.random())) / 2;

export const reconnectDelay = (failures: number) => (failures ? backoff(4000, failures - 1) : Math.random() * 1000);

/** A revocation also refuses tokens signed later in the same second, so the first few are retried about twice a second. */
export const refusedTokenDelay = (failures: number) =>
  failures < QUICK_TOKEN_RETRIES ? 400 + Math.random() * 200 : backoff(4000, failures - QUICK_TOKEN_RETRIES);

/** Gives a member several tries within the relay's grace. */
export const presenceDelay = () => 1000 + Math.random() * 1500;

export const repairDelay = (failedRepairs: number) => backoff(500, failedRepairs - 1);
/**
 * For a relay that reports no progress. It doubles, as that relay is also silent while it searches a long log for a
 * rare match, and starting over loses that work.
 */
export const replayTimeout = (failedRepairs: number) => ANSWER_TIMEOUT_MS << Math.min(failedRepairs, 4);
/** How long all of a connection's replays may be silent, if the relay reports progress. Reads queue under load, so it doubles. */
export const progressTimeout = (failedRepairs: number) => 30_000 << Math.min(failedRepairs, 3);
