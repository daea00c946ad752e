export { GaplessProvider, type ProviderProps, type StateAndCause, useClient, useClientState } from "./react-client.js";
export { type LatestState, useLatest } from "./react-latest.js";
export { type PresenceState, usePresence } from "./react-presence.js";
export { type EventsOptions, type SubscriptionOptions, useEvents, useSubscription } from "./react-subscription.js";
