import { type ReactElement, type ReactNode } from "react";
import type { Address } from "./address.js";
import { type Client, type Patterns } from "./client.js";
import type { Stateful } from "./status.js";
import type { ClientOptions } from "./types.js";
export type StateAndCause = Pick<Stateful, "state" | "cause">;
export interface ProviderProps extends Omit<ClientOptions, "keepTrying" | "signal"> {
    address: Address;
    children?: ReactNode;
}
export interface Provided {
    scope: string;
    client?: Client;
    failure?: Error;
    tokenSwap: {
        readonly current: Promise<void> | undefined;
    };
}
export declare function GaplessProvider({ address, children, ...options }: ProviderProps): ReactElement;
export declare function useProvided(): Provided;
export declare function useKey(patterns: Patterns | null | undefined): string;
export declare function useClient(): Client | undefined;
export declare function useClientState(): StateAndCause;
