package protocol

import (
	"encoding/json"
	"errors"
	"iter"
	"math"
	"slices"
)

// Decode yields the frames of a WebSocket message, which holds one frame or an
// array of them. A message that is not well-formed JSON yields no frame, only
// an error.
//
// A frame with a field that is missing, of the wrong type or out of range comes
// with an [Error], and with its Type, Ref and Sub where those could be read.
// Unknown fields are ignored, and a frame of unknown type comes with no error.
//
// The Frame is reused for the next one, and its Data may point into message.
func Decode(message []byte) iter.Seq2[*Frame, error] {
	return func(yield func(*Frame, error) bool) {
		var d decoder
		s := scanner{text: message}
		s.value()
		s.end()
		if s.err != nil {
			yield(&d.frame, CodeBadRequest.Errorf(
				"the message is not valid JSON, so none of it took effect: %v; send one frame, or an array of frames", s.err))
			return
		}
		s = scanner{text: message}
		if s.peek() != '[' {
			yield(&d.frame, d.decode(&s))
			return
		}
		for range s.elements() {
			if !yield(&d.frame, d.decode(&s)) {
				return
			}
		}
	}
}

// A decoder reads one frame.
//
// A bad field is an error only if the frame's type uses that field, and the type may
// come last. Finding the type first would scan each frame once more. So the decoder
// reads every field that it knows, keeps their errors, and validates at the end.
type decoder struct {
	frame   Frame
	afterTS int64
	seen    fieldSet
	null    fieldSet
	invalid fieldSet // a repeated field adds no second error, which bounds errs
	errs    []fieldError
}

type fieldError struct {
	field fieldSet
	err   error
}

func (d *decoder) decode(s *scanner) error {
	*d = decoder{errs: d.errs[:0]}
	if s.peek() != '{' {
		s.value()
		return CodeBadRequest.Errorf(`a frame must be a JSON object, as in {"type":"HEARTBEAT"}`)
	}
	for name, v := range s.members() {
		d.member(fieldNamed(name), v)
	}
	if d.frame.After != nil {
		d.frame.After.TS = d.afterTS
	}
	switch f := &d.frame; f.Type {
	case TypeStreamList:
		d.list().More, f.Page = d.page().More, nil
	case TypeRoster:
		d.roster().More, d.roster().Cursor, f.Page = d.page().More, f.Cursor(), nil
	}
	return d.validate()
}

func (d *decoder) member(field fieldSet, v value) {
	if field == 0 || v.isNull() && field != fieldData {
		d.null |= field
		return
	}
	d.seen |= field
	if err := d.read(field, v); err != nil && d.invalid&field == 0 {
		d.invalid |= field
		d.errs = append(d.errs, fieldError{field, err})
	}
}

func (d *decoder) validate() error {
	required, optional := fieldsOf(d.frame.Type)
	for _, bad := range d.errs {
		if bad.field&(required|optional) == 0 {
			continue
		}
		if refusal, ok := errors.AsType[*Error](bad.err); ok {
			return refusal
		}
		return CodeBadRequest.Errorf("%q %v", bad.field.first(), bad.err)
	}
	if d.seen&optional&fieldAfterTS != 0 {
		required |= fieldAfter
	}
	if missing := required &^ d.seen; missing != 0 {
		return CodeBadRequest.Errorf("%q is missing; add it", missing.first())
	}
	switch f := &d.frame; {
	case f.Type == TypeErase && (d.seen|d.null)&fieldID != 0 && f.ID < 1:
		// Elsewhere null counts as absent. Here an id that a client failed to compute would erase the stream.
		return CodeBadRequest.Errorf(`"id" must be a whole number, 1 or more; leave it out to erase the whole stream`)
	case f.Type == TypeErase && d.seen&(fieldIDs|fieldThrough|fieldFrom) != 0:
		return CodeBadRequest.Errorf(`ERASE takes only "stream" and "id"; send one for each event, or leave out "id" to erase the whole stream`)
	case f.Type == TypePublish && d.null&^d.seen&fieldExpect != 0:
		// Likewise, an id that a client failed to compute would store the event unconditionally.
		return CodeBadRequest.Errorf(`"expect" is null; give the id of the stream's newest event, 0 for an empty stream, or leave it out`)
	case f.Type == TypeErased && len(f.IDs) == 0 && f.Through == 0:
		return CodeBadRequest.Errorf(`"ids" or "through" is missing; add one`)
	}
	return nil
}

func (d *decoder) read(field fieldSet, v value) (err error) {
	const maxInt = math.MaxInt64
	f := &d.frame
	switch field {
	case fieldType:
		f.Type, err = asType(v)
	case fieldRef:
		f.Ref, err = v.asInt(1, maxInt)
	case fieldSub:
		f.Sub, err = v.asInt(1, maxInt)
	case fieldID:
		f.ID, err = v.asInt(math.MinInt64, maxInt)
	case fieldTS:
		f.TS, err = v.asInt(0, maxInt)
	case fieldStream:
		f.Stream, err = v.asString()
	case fieldData:
		f.Data, err = v.asData()
	case fieldFrom:
		f.From, err = v.asString()
	case fieldKey:
		if f.Key, err = v.asString(); err == nil {
			err = CheckKey(f.Key)
		}
	case fieldEphemeral:
		f.Ephemeral, err = v.asBool()
	case fieldDuplicate:
		f.Duplicate, err = v.asBool()
	case fieldToken:
		f.Token, err = v.asString()
	case fieldFeatures:
		f.Features, err = v.asStrings()
	case fieldHeartbeatMS:
		f.HeartbeatMS, err = v.asInt(100, 60_000)
	case fieldConn:
		f.Conn, err = v.asString()
	case fieldLimits:
		if json.Unmarshal(v.text, &f.Limits) != nil {
			err = errors.New("must be an object of whole numbers")
		}
	case fieldStreams:
		if f.Streams, err = v.asStrings(); err == nil && len(f.Streams) == 0 {
			err = errors.New(`is empty; list at least one pattern, or "*" for all streams`)
		}
	case fieldAfter:
		f.After = new(Cursor)
		f.After.ID, err = v.asInt(0, maxInt)
	case fieldAfterTS:
		d.afterTS, err = v.asInt(0, maxInt)
	case fieldLast:
		f.Last = new(int64)
		*f.Last, err = v.asInt(0, MaxPageEvents)
	case fieldMaxBytes:
		f.MaxBytes, err = v.asInt(1, maxInt)
	case fieldBefore:
		f.Before = new(int64)
		*f.Before, err = v.asInt(0, maxInt)
	case fieldReverse:
		f.Reverse, err = v.asBool()
	case fieldLimit:
		f.Limit, err = v.asInt(1, MaxPageEvents)
	case fieldEvents:
		d.page().Events, err = asEvents(v)
	case fieldMore:
		d.page().More, err = v.asBool()
	case fieldNext:
		d.page().Next.ID, err = v.asInt(0, maxInt)
	case fieldNextTS:
		d.page().Next.TS, err = v.asInt(0, maxInt)
	case fieldReason:
		f.Reason, err = asName[Reason](v)
	case fieldDropped:
		f.Dropped, err = v.asInt(0, maxInt)
	case fieldCode:
		f.Code, err = asName[Code](v)
	case fieldMessage:
		f.Message, err = v.asString()
	default:
		err = d.readRemovalField(field, v)
	}
	return err
}

func (d *decoder) readRemovalField(field fieldSet, v value) (err error) {
	f := &d.frame
	switch field {
	case fieldSkipRemoved:
		f.SkipRemoved, err = v.asBool()
	case fieldIDs:
		f.IDs, err = v.asIDs()
	case fieldThrough:
		f.Through, err = v.asInt(0, math.MaxInt64)
	case fieldErased:
		d.page().Erased, err = asErasures(v)
	case fieldSkipped:
		d.page().Skipped, err = v.asBool()
	case fieldAfterStream:
		f.AfterStream, err = v.asString()
	case fieldList:
		d.list().Streams = nil
		if json.Unmarshal(v.text, &d.list().Streams) != nil {
			err = errors.New("must be an array of streams")
		}
	case fieldNextStream:
		d.list().Next, err = v.asString()
	default:
		err = d.readStateField(field, v)
	}
	return err
}

func (d *decoder) list() *StreamList {
	if d.frame.List == nil {
		d.frame.List = new(StreamList)
	}
	return d.frame.List
}

func (d *decoder) page() *Page {
	if d.frame.Page == nil {
		d.frame.Page = new(Page)
	}
	return d.frame.Page
}

// asType spares the frequent types an allocation.
func asType(v value) (Type, error) {
	switch string(v.text) {
	case `"EVENT"`:
		return TypeEvent, nil
	case `"PUBLISH"`:
		return TypePublish, nil
	case `"OK"`:
		return TypeOK, nil
	}
	return asName[Type](v)
}

func asName[T ~string](v value) (T, error) {
	text, err := v.asString()
	return T(text), err
}

func asEvents(v value) ([]Event, error) {
	return asObjects(v, "events", eventFields, fieldFrom|fieldFinal, (*Frame).Event)
}

func asErasures(v value) ([]Erasure, error) {
	return asObjects(v, "notices", noticeFields, fieldIDs|fieldThrough, (*Frame).Erasure)
}

// asObjects reads an array whose elements have some of a frame's fields.
func asObjects[T any](v value, what string, required, optional fieldSet, convert func(*Frame) T) ([]T, error) {
	bad := errors.New("must be an array of " + what)
	if v.text[0] != '[' {
		return nil, bad
	}
	var objects []T
	var d decoder
	s := scanner{text: v.text}
	for range s.elements() {
		if s.peek() != '{' {
			return nil, bad
		}
		d = decoder{}
		for name, v := range s.members() {
			field := fieldNamed(name) & (required | optional)
			d.seen |= field
			if d.read(field, v) != nil {
				return nil, bad
			}
		}
		if required&^d.seen != 0 {
			return nil, bad
		}
		objects = append(objects, convert(&d.frame))
	}
	return slices.Clip(objects), nil
}
