export type State = "connecting" | "live" | "repairing" | "degraded" | "closed";
export type StateListener = (state: State, cause: Error | undefined) => void;
export interface Stateful {
    readonly state: State;
    readonly cause: Error | undefined;
    readonly onState: (listener: StateListener) => () => void;
}
export declare class Status implements Stateful {
    #private;
    state: State;
    cause: Error | undefined;
    readonly onState: (listener: StateListener) => () => undefined;
    protected announce(state: State, cause?: Error): void;
}
