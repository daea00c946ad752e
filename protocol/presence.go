package protocol

import (
	"encoding/json"
	"errors"
	"math"
	"slices"
	"strconv"
)

// FeaturePresence is listed by a relay that answers JOIN, LEAVE and MEMBERS.
const FeaturePresence = "presence"

// PresencePrefix goes before a stream's name, or a pattern, to name its joins, updates and leaves.
const PresencePrefix = "$presence."

// A Member is a subject that is present on a stream.
type Member struct {
	Member string `json:"member"`
	// Data is that of its latest JOIN, or JSON's null.
	Data json.RawMessage `json:"data"`
	// Since is when it joined, in microseconds since the Unix epoch.
	Since int64 `json:"since"`
}

// A Roster is a page of a stream's members, by name.
type Roster struct {
	Members []Member `json:"members"`
	// Count is the number of members on all pages.
	Count int64 `json:"count"`
	More  bool  `json:"more"`
	// Cursor is the position in the log at which this was true.
	Cursor Cursor `json:"cursor"`
}

// AppendJSON appends the roster as GET /v1/presence gives it.
func (r *Roster) AppendJSON(dst []byte) []byte {
	return append(appendText(r.appendFields(append(dst, '{')), "cursor", r.Cursor.String()), '}')
}

// appendFields leaves out Cursor, which a frame writes as two numbers.
func (r *Roster) appendFields(dst []byte) []byte {
	dst = append(dst, `"members":[`...)
	for i, m := range r.Members {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = append(appendName(appendString(append(dst, `{"member":`...), m.Member), "data"), m.Data...)
		dst = append(appendInt(dst, "since", m.Since), '}')
	}
	return strconv.AppendBool(appendName(appendInt(append(dst, ']'), "count", r.Count), "more"), r.More)
}

func (f *Frame) appendPresenceRequest(dst []byte) []byte {
	dst = appendText(dst, "stream", f.Stream)
	if f.Type == TypeMembers {
		return appendOptionalInt(appendOptionalText(dst, "after_member", f.AfterMember), "limit", f.Limit)
	}
	dst = appendOptionalText(appendText(dst, "session", f.Session), "member", f.Member)
	if f.Type == TypeJoin && len(f.Data) > 0 {
		dst = append(appendName(dst, "data"), f.Data...)
	}
	return dst
}

func (d *decoder) readPresenceField(field fieldSet, v value) (err error) {
	f := &d.frame
	switch field {
	case fieldSession:
		f.Session, err = v.asString()
	case fieldMember:
		f.Member, err = v.asString()
	case fieldAfterMember:
		f.AfterMember, err = v.asString()
	case fieldMembers:
		d.roster().Members, err = asMembers(v)
	case fieldCount:
		d.roster().Count, err = v.asInt(0, math.MaxInt64)
	default:
		err = d.readConsumerField(field, v)
	}
	return err
}

func asMembers(v value) (members []Member, err error) {
	if json.Unmarshal(v.text, &members) != nil || slices.ContainsFunc(members, func(m Member) bool { return m.Data == nil }) {
		return nil, errors.New("must be an array of members, each with its data")
	}
	return members, nil
}

func (d *decoder) roster() *Roster {
	if d.frame.Roster == nil {
		d.frame.Roster = new(Roster)
	}
	return d.frame.Roster
}
