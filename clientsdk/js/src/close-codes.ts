export const CLOSE_TRY_AGAIN = 1013;
export const CLOSE_SILENT = 4000;
export const CLOSE_UNAUTHORIZED = 4001;
export const CLOSE_REVOKED = 4003;
