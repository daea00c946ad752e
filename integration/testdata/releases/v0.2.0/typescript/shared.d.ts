import type { SocketClass } from "./types.js";
export declare function sharedSocket(workerURL?: string | URL): SocketClass;
