package protocol

import (
	"encoding/json"
	"strconv"
	"unicode/utf8"
)

// AppendJSON appends the frame as a JSON object.
func (f *Frame) AppendJSON(dst []byte) []byte {
	dst = appendString(append(dst, `{"type":`...), string(f.Type))
	dst = appendOptionalInt(dst, "ref", f.Ref)
	dst = appendOptionalInt(dst, "sub", f.Sub)
	dst = f.appendRequestFields(dst)
	dst = f.appendAnswerFields(dst)
	dst = f.appendConsumerFields(dst)
	return append(dst, '}')
}

func (f *Frame) appendRequestFields(dst []byte) []byte {
	switch f.Type {
	case TypeHello, TypeAuth:
		dst = appendOptionalText(dst, "token", f.Token)
		dst = appendOptionalInt(dst, "heartbeat_ms", f.HeartbeatMS)
		if len(f.Features) > 0 {
			dst = appendTexts(dst, "features", f.Features)
		}
	case TypePublish:
		dst = appendText(dst, "stream", f.Stream)
		dst = appendOptionalText(dst, "key", f.Key)
		dst = appendFlag(dst, "ephemeral", f.Ephemeral)
		dst = appendFlag(appendPresentInt(dst, "expect", f.Expect), "final", f.Final)
		dst = append(appendName(dst, "data"), f.Data...)
	case TypeSubscribe:
		dst = appendTexts(dst, "streams", f.Streams)
		dst = appendAfter(dst, f.After)
		dst = appendPresentInt(dst, "last", f.Last)
		dst = appendOptionalText(dst, "from", f.From)
		dst = appendOptionalInt(dst, "max_bytes", f.MaxBytes)
		dst = f.appendReadOptions(dst)
	case TypeSync:
		dst = appendAfter(dst, f.After)
		dst = appendOptionalInt(dst, "max_bytes", f.MaxBytes)
	case TypeHistory:
		dst = appendTexts(dst, "streams", f.Streams)
		dst = appendAfter(dst, f.After)
		dst = appendPresentInt(dst, "before", f.Before)
		dst = appendFlag(dst, "reverse", f.Reverse)
		dst = appendOptionalInt(dst, "limit", f.Limit)
		dst = f.appendReadOptions(dst)
	case TypeErase:
		dst = appendText(dst, "stream", f.Stream)
		dst = appendOptionalInt(dst, "id", f.ID)
	case TypeJoin, TypeLeave, TypeMembers:
		dst = f.appendPresenceRequest(dst)
	case TypeBehind:
		dst = appendPresentInt(appendInt(appendTexts(dst, "streams", f.Streams), "ts", f.TS), "since", f.Since)
	case TypeStreams:
		dst = appendTexts(dst, "streams", f.Streams)
		dst = appendOptionalText(dst, "after_stream", f.AfterStream)
		dst = appendOptionalInt(dst, "limit", f.Limit)
	}
	return dst
}

func (f *Frame) appendReadOptions(dst []byte) []byte {
	dst = appendFlag(dst, "skip_removed", f.SkipRemoved)
	dst = appendPresentInt(dst, "since", f.Since)
	return appendFlag(appendFlag(dst, "latest", f.Latest), "allowed", f.Allowed)
}

func (f *Frame) appendAnswerFields(dst []byte) []byte {
	switch f.Type {
	case TypeWelcome:
		dst = appendText(dst, "conn", f.Conn)
		dst = appendTexts(dst, "features", f.Features)
		limits, _ := json.Marshal(f.Limits) // integers cannot fail
		dst = append(appendName(dst, "limits"), limits...)
	case TypeOK:
		dst = appendOptionalInt(dst, "id", f.ID)
		dst = appendOptionalInt(dst, "ts", f.TS)
		dst = appendFlag(dst, "duplicate", f.Duplicate)
		dst = appendOptionalText(dst, "member", f.Member)
	case TypeError, TypeClosed:
		dst = appendText(dst, "code", string(f.Code))
		dst = appendText(dst, "message", f.Message)
		dst = appendPresentInt(dst, "newest", f.Newest)
	case TypePage:
		dst = appendPage(dst, f.Page)
	case TypeSubscribed, TypeSynced, TypeSkipped, TypeProgress:
		dst = appendInt(appendInt(dst, "id", f.ID), "ts", f.TS)
	case TypeEvent:
		dst = f.Event().appendFields(append(dst, ','))
	case TypeErased:
		dst = f.Erasure().appendFields(append(dst, ','))
	case TypeAccess:
		dst = f.Access().appendFields(append(dst, ','))
	case TypeRoster:
		dst = appendInt(appendInt(f.Roster.appendFields(append(dst, ',')), "id", f.Roster.Cursor.ID), "ts", f.Roster.Cursor.TS)
	case TypeStreamList:
		dst = appendText(f.List.appendStreams(appendName(dst, "list")), "next_stream", f.List.Next)
	case TypeSyncRequired:
		if f.After != nil {
			dst = appendInt(appendInt(dst, "after", f.After.ID), "after_ts", f.After.TS)
		}
		dst = appendText(dst, "reason", string(f.Reason))
		dst = appendInt(dst, "dropped", f.Dropped)
	}
	return dst
}

func appendPage(dst []byte, page *Page) []byte {
	return appendInt(appendInt(page.appendFields(append(dst, ',')), "next", page.Next.ID), "next_ts", page.Next.TS)
}

func appendAfter(dst []byte, after *Cursor) []byte {
	if after == nil {
		return dst
	}
	return appendOptionalInt(appendInt(dst, "after", after.ID), "after_ts", after.TS)
}

func appendName(dst []byte, name string) []byte {
	return append(append(append(dst, ',', '"'), name...), '"', ':')
}

func appendInt(dst []byte, name string, n int64) []byte {
	return strconv.AppendInt(appendName(dst, name), n, 10)
}

func appendOptionalInt(dst []byte, name string, n int64) []byte {
	if n == 0 {
		return dst
	}
	return appendInt(dst, name, n)
}

func appendPresentInt(dst []byte, name string, n *int64) []byte {
	if n == nil {
		return dst
	}
	return appendInt(dst, name, *n)
}

func appendFlag(dst []byte, name string, set bool) []byte {
	if !set {
		return dst
	}
	return append(appendName(dst, name), "true"...)
}

func appendText(dst []byte, name, text string) []byte {
	return appendString(appendName(dst, name), text)
}

func appendOptionalText(dst []byte, name, text string) []byte {
	if text == "" {
		return dst
	}
	return appendText(dst, name, text)
}

func appendTexts(dst []byte, name string, texts []string) []byte {
	dst = append(appendName(dst, name), '[')
	for i, text := range texts {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendString(dst, text)
	}
	return append(dst, ']')
}

// appendString always writes valid UTF-8: a browser drops a connection that
// sends it anything else.
func appendString(dst []byte, s string) []byte {
	for i := range len(s) {
		if !plain[s[i]] {
			return appendEscaped(dst, s)
		}
	}
	return append(append(append(dst, '"'), s...), '"')
}

func appendEscaped(dst []byte, s string) []byte {
	const hex = "0123456789abcdef"
	dst = append(dst, '"')
	for _, r := range s {
		switch {
		case r == '"' || r == '\\':
			dst = append(dst, '\\', byte(r))
		case r < ' ':
			dst = append(dst, '\\', 'u', '0', '0', hex[r>>4], hex[r&0xf])
		default:
			dst = utf8.AppendRune(dst, r)
		}
	}
	return append(dst, '"')
}
