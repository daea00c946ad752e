// What a tab and the shared worker say to each other. A port stands for one socket.

/** Change it with these messages, since a worker of an older release runs for as long as a tab uses it. */
export const WORKER_NAME = "gapless-2";

export type ToWorker =
  | { type: "open"; url: string; lock: string | false }
  | { type: "send"; text: string }
  | { type: "taken"; length: number }
  | { type: "close"; code: number };

/** `features` are those that the worker lists in HELLO. A worker of v0.1.0 leaves them out. */
export type ToTab =
  | { type: "open"; lock: string | false; features?: string[] }
  | { type: "message"; text: string }
  | { type: "close"; code: number; reason: string };
