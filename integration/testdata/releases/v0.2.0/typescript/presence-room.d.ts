import type { Client } from "./client.js";
import { type Member } from "./presence-roster.js";
import type { State } from "./status.js";
export interface PresenceOptions<Data = unknown> {
    data?: Data | undefined;
    member?: string | undefined;
    signal?: AbortSignal | undefined;
}
export interface Room<Data = unknown> {
    readonly members: ReadonlyMap<string, Member<Data>>;
    readonly state: State;
    readonly cause: Error | undefined;
    readonly onChange: (listener: (names: ReadonlySet<string>) => void) => () => void;
    update(data: Data): Promise<void>;
    close(): Promise<void>;
}
export declare function presence<Data = unknown>(client: Client, stream: string, options?: PresenceOptions<Data>): Promise<Room<Data>>;
