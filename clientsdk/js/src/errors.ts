/** The relay's codes, then the client's own. A newer relay may send others, which are final. */
export type ErrorCode =
  | "bad_request"
  | "too_large"
  | "unauthorized"
  | "forbidden"
  | "key_conflict"
  | "too_many"
  | "unavailable"
  | "cursor_expired"
  | "cursor_invalid"
  | "conflict"
  | "stream_ended"
  | "connection_failed"
  | "token_failed"
  | "repair_failed"
  | "closed"
  | (string & {});

/** Every failure but an abort, which throws its signal's reason. */
export class GaplessError extends Error {
  override readonly name = "GaplessError";
  /** Set for `conflict`: the id of the stream's newest event, or 0 if it has none. */
  declare readonly newest?: number;

  constructor(
    readonly code: ErrorCode,
    message: string,
    options?: { cause?: unknown },
  ) {
    super(message, options);
  }
}

export const badRequest = (message: string) => new GaplessError("bad_request", message);
export const unsupported = (feature: string) =>
  badRequest(`this relay does not offer "${feature}"; upgrade its nodes, and run "gapless migrate finish"`);
export const connectionFailed = (message: string) => new GaplessError("connection_failed", message);
export const closed = () => new GaplessError("closed", "it was closed; open a new one");
export const hasCode = (error: unknown, code: ErrorCode) => error instanceof GaplessError && error.code === code;

/** For the other entry points. `hasCode` would not do, since the modules that a relay serves are bundled apart. */
export const codeOf = (error: unknown) => (error as { code?: string } | undefined)?.code ?? "";
