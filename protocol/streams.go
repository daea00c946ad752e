package protocol

// A StreamInfo describes the events that one stream holds.
type StreamInfo struct {
	Stream string `json:"stream"`
	Events int64  `json:"events"`
	// Bytes is the size of their data.
	Bytes int64 `json:"bytes"`
	// Newest and NewestTS are the position of the last one.
	Newest   int64 `json:"newest"`
	NewestTS int64 `json:"newest_ts"`
}

// A StreamList is a page of streams, by name.
type StreamList struct {
	Streams []StreamInfo `json:"streams"`
	More    bool         `json:"more"`
	// Next is the name to go on after.
	Next string `json:"next"`
}
