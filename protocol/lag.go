package protocol

// FeatureLag is listed by a relay that takes BEHIND.
const FeatureLag = "lag"

// TypeBehind is a client's report that an event has been waiting for its application. TS is
// that event's, Streams has some of the subscription's patterns, and Since is the
// microseconds since the application subscribed. It has no answer.
const TypeBehind Type = "BEHIND"
