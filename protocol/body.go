package protocol

import "errors"

const (
	bodyFields    = fieldStream | fieldData | fieldKey | fieldEphemeral | fieldExpect | fieldFinal
	maxBodyEvents = 10_000
)

// DecodeBody reads the body of POST /v1/events, one event or an array of them,
// as PUBLISH frames with no Ref. Unlike [Decode] it refuses unknown fields, and
// one bad event fails the whole body. A failure is an [Error]. Data may point into body.
func DecodeBody(body []byte) (frames []Frame, array bool, err error) {
	s := scanner{text: body}
	s.value()
	s.end()
	if s.err != nil {
		return nil, false, CodeBadRequest.Errorf(`the body is not valid JSON: %v; send {"stream":"…","data":…}, or an array of those, in UTF-8 and not UTF-16`, s.err)
	}
	s = scanner{text: body}
	if s.peek() != '[' {
		frame, err := decodeBodyEvent(&s)
		return []Frame{frame}, false, err
	}
	for i := range s.elements() {
		if i == maxBodyEvents {
			return nil, true, CodeTooLarge.Errorf("the array has over %d events; send them in smaller ones", maxBodyEvents)
		}
		frame, err := decodeBodyEvent(&s)
		if refusal, ok := errors.AsType[*Error](err); ok {
			return nil, true, refusal.Code.Errorf("event %d of the array: %s", i+1, refusal.Message)
		}
		frames = append(frames, frame)
	}
	return frames, true, nil
}

func decodeBodyEvent(s *scanner) (Frame, error) {
	if s.peek() != '{' {
		return Frame{}, CodeBadRequest.Errorf(`an event must be a JSON object, as in {"stream":"chat.general","data":"hi"}`)
	}
	d := decoder{frame: Frame{Type: TypePublish}, seen: fieldType | fieldRef}
	for name, v := range s.members() {
		field := fieldNamed(name) & bodyFields
		if field == 0 {
			return Frame{}, CodeBadRequest.Errorf(`unknown field %s; use "stream", "data", "key", "ephemeral", "expect" and "final"`, excerpt(string(name)))
		}
		d.member(field, v)
	}
	return d.frame, d.validate()
}
