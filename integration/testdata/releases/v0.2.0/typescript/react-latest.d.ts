import type { Patterns } from "./client.js";
import { type LatestOptions, type LatestView } from "./latest-view.js";
export type LatestState<Data = unknown> = Pick<LatestView<Data>, "events" | "ready" | "state" | "cause">;
export declare function useLatest<Data = unknown>(patterns: Patterns | null | undefined, { allowed }?: Pick<LatestOptions, "allowed">): LatestState<Data>;
