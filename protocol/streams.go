package protocol

import "strconv"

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

// AppendJSON appends the list as GET /v1/streams gives it.
func (l *StreamList) AppendJSON(dst []byte) []byte {
	dst = l.appendStreams(append(dst, `{"streams":`...))
	return append(appendText(dst, "next", l.Next), '}')
}

// appendStreams appends the array and More. A frame has other names than HTTP for the rest.
func (l *StreamList) appendStreams(dst []byte) []byte {
	dst = append(dst, '[')
	for i, s := range l.Streams {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendString(append(dst, `{"stream":`...), s.Stream)
		dst = appendInt(appendInt(dst, "events", s.Events), "bytes", s.Bytes)
		dst = append(appendInt(appendInt(dst, "newest", s.Newest), "newest_ts", s.NewestTS), '}')
	}
	return strconv.AppendBool(append(dst, `],"more":`...), l.More)
}
