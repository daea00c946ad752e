import type { Client } from "./client.js";
import type { Stateful } from "./status.js";
export interface Member<Data = unknown> {
    member: string;
    data: Data;
    since: number;
}
export declare class Roster<Data> {
    #private;
    readonly client: Client;
    readonly stream: string;
    readonly signal: AbortSignal;
    readonly onChange: (name?: string) => void;
    members: Map<string, Member<Data>>;
    constructor(client: Client, stream: string, signal: AbortSignal, onChange: (name?: string) => void);
    get status(): Pick<Stateful, "state" | "cause">;
    run(): Promise<void>;
}
