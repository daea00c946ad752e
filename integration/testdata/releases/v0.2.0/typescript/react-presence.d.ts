import { type PresenceOptions, type Room } from "./presence-room.js";
export interface PresenceState<Data = unknown> extends Pick<Room<Data>, "members" | "state" | "cause"> {
    ready: boolean;
}
export declare function usePresence<Data = unknown>(stream: string | null | undefined, { data, member }?: Pick<PresenceOptions<Data>, "data" | "member">): PresenceState<Data>;
