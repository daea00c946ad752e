import type { Client, Patterns } from "./client.js";
import { internalsOf } from "./internals.js";
import type { Answer } from "./wire.js";

export interface EraseOptions {
  /** Stops trying. The erase may or may not take place. */
  signal?: AbortSignal | undefined;
}

export interface ListOptions {
  /** Only streams whose names come after this one. */
  after?: string | undefined;
  /** Streams in one page. */
  limit?: number | undefined;
  signal?: AbortSignal | undefined;
}

/** The events that one stream holds. */
export interface StreamInfo {
  stream: string;
  events: number;
  /** The size of their data. */
  bytes: number;
  /** The id of the last one. */
  newest: number;
  newestTs: number;
}

export interface StreamList {
  streams: StreamInfo[];
  more: boolean;
  /** Pass it as `after`. */
  next: string;
}

const feature = "removal";

/** Erases one event, and resolves once that is in the log. It is sent again after a reconnect. */
export async function erase(client: Client, stream: string, id: number, { signal }: EraseOptions = {}): Promise<void> {
  const { submit, badRequest } = internalsOf(client);
  // On the wire, a missing id means the whole stream.
  if (!(Number.isSafeInteger(id) && id > 0)) {
    throw badRequest(`${id} is not a durable event's id; give one, or call eraseStream for all of a stream`);
  }
  await submit("repeatable", { type: "ERASE", stream, id }, { signal, feature });
}

/**
 * Erases all that a stream holds, and resolves once that is in the log. It is never sent twice, since the second could
 * erase newer events. If the answer is lost it fails with `unavailable`, and may or may not have taken place.
 */
export async function eraseStream(client: Client, stream: string, { signal }: EraseOptions = {}): Promise<void> {
  await internalsOf(client).submit("once", { type: "ERASE", stream }, { signal, feature });
}

/** Reads one page of the streams that match, by name. The figures may lag by 5 s. */
export async function listStreams(client: Client, patterns: Patterns, options: ListOptions = {}): Promise<StreamList> {
  const { after, limit, signal } = options;
  const fields = { type: "STREAMS", streams: [patterns].flat(), after_stream: after, limit };
  const answer = await internalsOf(client).submit("repeatable", fields, { signal, feature });
  const { list, more, next_stream: next } = answer as Answer & { type: "STREAM_LIST" };
  return {
    streams: (list ?? []).map(({ newest_ts: newestTs, ...figures }) => ({ ...figures, newestTs })),
    more: more ?? false,
    next: next ?? "",
  };
}
