import type { Requests } from "./requests.js";
import type { GaplessEvent, HistoryEventsOptions, HistoryOptions, Page } from "./types.js";
import { type Answer, afterFields, formatCursor, newestFeature, parseCursor, parseSince } from "./wire.js";

/** `continuesKept` marks a later page of a read that began with no lower bound, and so asked for whatever is kept. */
export async function readPage<Data>(
  requests: Requests,
  streams: string[],
  { after, since, before, reverse, latest, allowed, limit, skipRemoved, signal }: HistoryOptions = {},
  continuesKept = false,
): Promise<Page<Data>> {
  const start = afterFields(parseCursor(after)) ?? { since: parseSince(since) };
  const fields = { type: "HISTORY", streams, ...start, before: parseCursor(before)?.id, reverse, latest, limit };
  const skips = skipRemoved || continuesKept || undefined;
  const required = newestFeature(allowed, latest || (after == null && since != null), skipRemoved);
  const extras = required ? { signal, feature: required } : { signal, feature: skips && "removal", fallback: fields };
  const answer = await requests.submit("repeatable", { ...fields, allowed, skip_removed: skips }, extras);
  const { events, more, next, next_ts: ts, erased, skipped } = answer as Answer & { type: "PAGE" };
  return {
    events: (events ?? []) as GaplessEvent<Data>[],
    more: more ?? false,
    next: formatCursor({ id: next ?? 0, ts: ts ?? 0 }),
    ...(erased && { erased }),
    ...(skipped && { skipped }),
  };
}

export async function* readEvents<Data>(requests: Requests, streams: string[], options: HistoryEventsOptions = {}) {
  const query = { ...options, limit: options.limit ?? 1000 };
  for (;;) {
    const page = await readPage<Data>(
      requests,
      streams,
      query,
      (options.after ?? options.since) == null && query.after != null,
    );
    if (page.skipped) await options.onSkipped?.();
    const entries = [...page.events, ...(page.erased ?? [])];
    for (const entry of entries.sort((a, b) => (query.reverse ? b.id - a.id : a.id - b.id))) {
      if ("data" in entry) yield entry;
      else await options.onErased?.(entry);
    }
    if (!page.more) return;
    query[query.reverse ? "before" : "after"] = page.next;
  }
}
