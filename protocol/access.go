package protocol

import "strconv"

// FeatureAccess is listed by a relay that honours allowed, and by a client that understands ACCESS.
const FeatureAccess = "access"

// An AccessChange tells a subscription with allowed which patterns it now takes.
// To keep the whole set, empty it if Reset is set, delete Removed, and insert Added.
type AccessChange struct {
	// ID and TS say where in the log it takes effect. They do not move the cursor.
	ID      int64    `json:"id"`
	TS      int64    `json:"ts"`
	Added   []string `json:"added"`
	Removed []string `json:"removed"`
	// Reset says that Added is the whole set.
	Reset bool `json:"reset,omitempty"`
}

// AppendJSON appends the change as a JSON object.
func (c AccessChange) AppendJSON(dst []byte) []byte {
	return append(c.appendFields(append(dst, '{')), '}')
}

func (c AccessChange) appendFields(dst []byte) []byte {
	dst = appendInt(strconv.AppendInt(append(dst, `"id":`...), c.ID, 10), "ts", c.TS)
	return appendFlag(appendTexts(appendTexts(dst, "added", c.Added), "removed", c.Removed), "reset", c.Reset)
}

func (d *decoder) readAccessField(field fieldSet, v value) (err error) {
	f := &d.frame
	switch field {
	case fieldAllowed:
		f.Allowed, err = v.asBool()
	case fieldAdded:
		f.Added, err = v.asStrings()
	case fieldRemoved:
		f.Removed, err = v.asStrings()
	case fieldReset:
		f.Reset, err = v.asBool()
	default:
		err = d.readPresenceField(field, v)
	}
	return err
}
