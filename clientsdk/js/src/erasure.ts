import type { Erasure } from "./types.js";

/** Whether a notice is of this event. It never is of an ephemeral one. */
export const isErasedBy = ({ id, stream }: { id: number; stream: string }, erasure: Erasure): boolean =>
  stream === erasure.stream && id > 0 && (id <= (erasure.through ?? 0) || Boolean(erasure.ids?.includes(id)));
