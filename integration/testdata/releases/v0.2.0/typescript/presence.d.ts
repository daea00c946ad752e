export { type PresenceOptions, presence, type Room } from "./presence-room.js";
export type { Member } from "./presence-roster.js";
