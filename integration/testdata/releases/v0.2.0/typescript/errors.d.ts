export type ErrorCode = "bad_request" | "too_large" | "unauthorized" | "forbidden" | "key_conflict" | "too_many" | "unavailable" | "cursor_expired" | "cursor_invalid" | "conflict" | "stream_ended" | "connection_failed" | "token_failed" | "repair_failed" | "closed" | (string & {});
export declare class GaplessError extends Error {
    readonly code: ErrorCode;
    readonly name = "GaplessError";
    readonly newest?: number;
    constructor(code: ErrorCode, message: string, options?: {
        cause?: unknown;
    });
}
export declare const badRequest: (message: string) => GaplessError;
export declare const unsupported: (feature: string) => GaplessError;
export declare const connectionFailed: (message: string) => GaplessError;
export declare const closed: () => GaplessError;
export declare const hasCode: (error: unknown, code: ErrorCode) => boolean;
export declare const codeOf: (error: unknown) => string;
