package protocol

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// CheckStream returns an [Error] unless name can be published to.
func CheckStream(name string) error {
	if problem := nameProblem(name); problem != "" {
		return CodeBadRequest.Errorf("stream name %s %s; %s", excerpt(name), problem, nameRule)
	}
	return nil
}

// IsReserved reports whether a stream is one of the relay's own, which "*" does not match and no client publishes to.
func IsReserved(stream string) bool { return strings.HasPrefix(stream, "$") }

const nameRule = "use 1 to 255 bytes of UTF-8 with no space, control character, '*' or ',', and no '$' at the start"

func nameProblem(name string) string {
	if problem := textProblem(name); problem != "" {
		return problem
	}
	if name[0] == '$' {
		return "starts with '$', which is reserved"
	}
	for _, r := range name {
		switch {
		case r == '*' || r == ',':
			return "holds '" + string(r) + "'"
		case unicode.IsSpace(r):
			return "holds a space"
		}
	}
	return ""
}

// CheckKey returns an [Error] unless key can identify a publish.
func CheckKey(key string) error {
	if problem := textProblem(key); problem != "" {
		return CodeBadRequest.Errorf("key %s %s; use 1 to 255 bytes of UTF-8 with no control character", excerpt(key), problem)
	}
	return nil
}

func textProblem(text string) string {
	switch {
	case text == "":
		return "is empty"
	case len(text) > maxNameBytes:
		return "is too long"
	case !utf8.ValidString(text):
		return "is not valid UTF-8"
	}
	for _, r := range text {
		if unicode.IsControl(r) {
			return "holds a control character"
		}
	}
	return ""
}

// CompactData checks that data is one JSON value that an event can carry, and
// returns it without the whitespace between its tokens. The result may share
// memory with data. A failure is an [Error].
func CompactData(data []byte) ([]byte, error) {
	s := scanner{text: data}
	v := s.value()
	if s.end(); s.err != nil {
		return nil, CodeBadRequest.Errorf("data is not one JSON value: %v", s.err)
	}
	return v.asData()
}

func (v value) asData() ([]byte, error) {
	switch {
	case v.badText != "":
		return nil, CodeBadRequest.Errorf("data holds %s", v.badText)
	case v.depth > maxDepth:
		return nil, CodeBadRequest.Errorf("data is nested %d levels deep; flatten it to at most %d", v.depth, maxDepth)
	}
	data := v.compact()
	if len(data) > MaxEventBytes {
		return nil, CodeTooLarge.Errorf(
			"data is %d bytes, over the limit of %d; split it, or store it elsewhere and publish a reference", len(data), MaxEventBytes)
	}
	return data, nil
}
