import {
  createContext,
  createElement,
  type ReactElement,
  type ReactNode,
  useContext,
  useEffect,
  useMemo,
  useRef,
  useSyncExternalStore,
} from "react";
import type { Address } from "./address.js";
import { type Client, connect, type Patterns } from "./client.js";
import { badRequest } from "./errors.js";
import { useCommitted, useKeyedState } from "./react-state.js";
import type { Stateful } from "./status.js";
import { claimsOf } from "./token.js";
import type { ClientOptions } from "./types.js";

export type StateAndCause = Pick<Stateful, "state" | "cause">;

/** Only `address` and `token` are followed from render to render. The rest is read when the client is made. */
export interface ProviderProps extends Omit<ClientOptions, "keepTrying" | "signal"> {
  address: Address;
  children?: ReactNode;
}

export interface Provided {
  /** Names the relay and the user. What a hook has gathered is good for as long as this stays, even for a new client. */
  scope: string;
  client?: Client;
  /** Why no client could be made. */
  failure?: Error;
  /** Resolves when the client has swapped in the newest `token` string, or failed to. Unset until that changes. */
  tokenSwap: { readonly current: Promise<void> | undefined };
}

const Context = createContext<Provided | undefined>(undefined);

/** Keeps a client for the hooks below it, while it is mounted. On a server it makes none. */
export function GaplessProvider({ address, children, ...options }: ProviderProps): ReactElement {
  const { token } = options;
  const text = typeof token === "string" ? token : undefined;
  const scope = JSON.stringify([address, text ? (claimsOf(text)?.sub ?? text) : Boolean(token)]);
  const [outcome, setOutcome] = useKeyedState<Pick<Provided, "client" | "failure">>(scope, {});
  const committed = useCommitted({ address, options, setOutcome });

  // biome-ignore lint/correctness/useExhaustiveDependencies: the scope stands for the address and the user
  useEffect(() => {
    const { address, options, setOutcome } = committed.current;
    const lifetime = new AbortController();
    // Even a string goes in as a function, so that the client outlives it and takes the next.
    const currentToken = (signal: AbortSignal) => {
      const { token } = committed.current.options;
      return typeof token === "function" ? token(signal) : (token ?? "");
    };
    connect(address, {
      ...options,
      token: options.token && currentToken,
      keepTrying: true,
      signal: lifetime.signal,
    }).then(
      (client) => lifetime.signal.aborted || setOutcome(() => ({ client })),
      (failure: Error) => lifetime.signal.aborted || setOutcome(() => ({ failure })),
    );
    return () => {
      lifetime.abort();
      setOutcome(() => ({}));
    };
  }, [scope]);

  const lastText = useRef(text);
  const tokenSwap = useRef<Promise<void> | undefined>(undefined);
  useEffect(() => {
    if (!outcome.client || text === lastText.current) return;
    lastText.current = text;
    // After a failure the old token stays. The client retries before that expires, and its state then says why.
    tokenSwap.current = outcome.client.refreshToken().catch(() => {});
  }, [text, outcome]);

  const value = useMemo(() => ({ scope, tokenSwap, ...outcome }), [scope, outcome]);
  return createElement(Context.Provider, { value }, children);
}

/** Where each feature's hook starts. */
export function useProvided(): Provided {
  const provided = useContext(Context);
  if (provided) return provided;
  throw badRequest("a Gapless hook has no provider; put <GaplessProvider> above its component");
}

/** Changes when a component must start over. It compares patterns by value, so they may be written inline. */
export function useKey(patterns: Patterns | null | undefined): string {
  return JSON.stringify([useProvided().scope, [patterns].flat()]);
}

/** Returns the provider's client. There is none on a server, nor in the first render. */
export function useClient(): Client | undefined {
  return useProvided().client;
}

const noChanges = () => () => {};

/** Returns the client's state and its cause, and renders again when either changes. */
export function useClientState(): StateAndCause {
  const { client, failure } = useProvided();
  const getState = () => client?.state ?? (failure ? "closed" : "connecting");
  const getCause = () => client?.cause ?? failure;
  const onChange = client?.onState ?? noChanges;
  return {
    state: useSyncExternalStore(onChange, getState, () => "connecting" as const),
    cause: useSyncExternalStore(onChange, getCause, () => undefined),
  };
}
