import { useEffect, useMemo } from "react";
import type { Patterns } from "./client.js";
import { hasCode } from "./errors.js";
import { type LatestOptions, type LatestView, latest } from "./latest-view.js";
import { useKey, useProvided } from "./react-client.js";
import { useCommitted, useKeyedState } from "./react-state.js";

export type LatestState<Data = unknown> = Pick<LatestView<Data>, "events" | "ready" | "state" | "cause">;

/** What a view last reported. It has a new `source` whenever its events have changed. */
interface Report<Data> extends Omit<LatestState<Data>, "events"> {
  source: Pick<LatestState<Data>, "events"> | undefined;
}

/**
 * Returns the newest event of each matching stream, in a new map whenever one has changed. The map is empty until the
 * first load is `ready`. Other patterns start over, and without any it does not subscribe.
 */
export function useLatest<Data = unknown>(
  patterns: Patterns | null | undefined,
  { allowed }: Pick<LatestOptions, "allowed"> = {},
): LatestState<Data> {
  const { client, failure, tokenSwap } = useProvided();
  const key = `${useKey(patterns)} ${Boolean(allowed)}`;
  const initial: Report<Data> = { source: undefined, ready: false, state: "connecting", cause: undefined };
  const [{ source, ...status }, setReport] = useKeyedState(key, initial);
  const committed = useCommitted({ patterns, allowed, setReport });

  // biome-ignore lint/correctness/useExhaustiveDependencies: the key stands for the patterns and for allowed
  useEffect(() => {
    const { patterns, allowed, setReport } = committed.current;
    if (!client || patterns === null || patterns === undefined) return;
    const lifetime = new AbortController();
    const follow = (isRetry: boolean) => {
      const view = latest<Data>(client, patterns, { allowed, signal: lifetime.signal });
      let wasReady = false;
      view.onChange((streams) => {
        const { events, ready, state, cause } = view;
        if (lifetime.signal.aborted) return;
        // Patterns may come in one render with the token that allows them, and a child's effect runs before its provider's.
        if (!isRetry && tokenSwap.current && hasCode(cause, "forbidden")) {
          void tokenSwap.current.then(() => follow(true));
          return;
        }
        // An effect that was stopped and started again has a new view. The old events stay until that is ready.
        const fresh = ready && (!wasReady || streams.size > 0) && { ready, source: { events } };
        wasReady = ready;
        setReport((last) => ({ ...last, ...fresh, state, cause }));
      });
    };
    follow(false);
    return () => {
      lifetime.abort();
      setReport((last) => ({ ...last, state: "connecting", cause: undefined }));
    };
  }, [client, tokenSwap, key, committed]);

  // Copied here and not in the listener, so that changes which React renders together cost one copy.
  const events = useMemo(() => new Map(source?.events), [source]);
  const rests = failure || patterns === null || patterns === undefined;
  return { events, ...status, ...(rests && { state: "closed", cause: failure }) };
}
