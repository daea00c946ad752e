package protocol

// Bounds that hold for every relay.
const (
	// MaxEventBytes bounds an event's data. A relay may set a lower limit.
	MaxEventBytes = 1 << 20
	// MaxMessageBytes bounds one WebSocket message.
	MaxMessageBytes = 4 << 20
	// MaxPageEvents bounds a history page, and the "last" of a subscription.
	MaxPageEvents = 1000

	maxNameBytes = 255
	maxDepth     = 128
)

// Limits are the bounds of one connection, as WELCOME announces them.
type Limits struct {
	MaxEventBytes    int `json:"max_event_bytes"`
	MaxMessageBytes  int `json:"max_message_bytes"`
	MaxInFlight      int `json:"max_in_flight"`
	MaxInFlightBytes int `json:"max_in_flight_bytes"`
	MaxSubscriptions int `json:"max_subscriptions"`
	MaxPatterns      int `json:"max_patterns"`
	MaxPresences     int `json:"max_presences,omitempty"`
}
