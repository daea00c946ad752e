package protocol

import "math"

// FeatureState is listed by a relay that honours latest, since, expect and final.
const FeatureState = "state"

func (d *decoder) readStateField(field fieldSet, v value) (err error) {
	f := &d.frame
	switch field {
	case fieldExpect:
		f.Expect, err = asPresentInt(v)
	case fieldFinal:
		f.Final, err = v.asBool()
	case fieldLatest:
		f.Latest, err = v.asBool()
	case fieldSince:
		f.Since, err = asPresentInt(v)
	case fieldNewest:
		f.Newest, err = asPresentInt(v)
	default:
		err = d.readAccessField(field, v)
	}
	return err
}

// asPresentInt reads a whole number for which 0 is not the same as none.
func asPresentInt(v value) (*int64, error) {
	n, err := v.asInt(0, math.MaxInt64)
	return &n, err
}
