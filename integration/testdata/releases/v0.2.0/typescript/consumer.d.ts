import type { Client, Patterns } from "./client.js";
import type { ConsumeOptions, Handler } from "./consumer-types.js";
export type { ConsumeOptions, Handler, Job } from "./consumer-types.js";
export declare function consume<Data = unknown>(client: Client, name: string, patterns: Patterns, handler: Handler<Data>, options?: ConsumeOptions<Data>): Promise<void>;
