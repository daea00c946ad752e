package protocol

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"math"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// The errors in this file finish a sentence that starts with a field's name.

func (v value) isNull() bool { return v.text[0] == 'n' }

func (v value) asBool() (bool, error) {
	if c := v.text[0]; c != 't' && c != 'f' {
		return false, errors.New("must be true or false")
	}
	return v.text[0] == 't', nil
}

func (v value) asInt(lowest, highest int64) (int64, error) {
	n, err := strconv.ParseInt(string(v.text), 10, 64)
	switch {
	case err == nil && lowest <= n && n <= highest:
		return n, nil
	case highest != math.MaxInt64:
		return 0, fmt.Errorf("must be a whole number from %d to %d", lowest, highest)
	case lowest != math.MinInt64:
		return 0, fmt.Errorf("must be a whole number, %d or more", lowest)
	}
	return 0, errors.New("must be a whole number")
}

func (v value) asString() (string, error) {
	switch {
	case v.text[0] != '"':
		return "", errors.New("must be a string")
	case v.badText != "":
		return "", errors.New("holds " + v.badText)
	}
	text, ok := unquote(v.text)
	if !ok {
		return "", errors.New("holds half of a surrogate pair, which is not valid UTF-8; send whole characters")
	}
	return string(text), nil
}

func (v value) asStrings() ([]string, error) {
	if v.text[0] != '[' {
		return nil, errors.New("must be an array of strings")
	}
	texts := []string{}
	s := scanner{text: v.text}
	for range s.elements() {
		text, err := s.value().asString()
		if err != nil {
			return nil, fmt.Errorf("has an element that %w", err)
		}
		texts = append(texts, text)
	}
	return texts, nil
}

func (v value) asIDs() ([]int64, error) {
	bad := errors.New("must be an array of ids, in rising order")
	if v.text[0] != '[' {
		return nil, bad
	}
	var ids []int64
	var last int64
	s := scanner{text: v.text}
	for range s.elements() {
		id, err := s.value().asInt(1, math.MaxInt64)
		if err != nil || id < last {
			return nil, bad
		}
		ids, last = append(ids, id), id
	}
	return ids, nil
}

// elements stops before each element of the well-formed array that comes next.
// The caller must scan the element.
func (s *scanner) elements() iter.Seq[int] {
	return func(yield func(int) bool) {
		s.accept('[')
		for i := 0; !s.accept(']') && yield(i); i++ {
			s.accept(',')
		}
	}
}

// members yields the names and values of the well-formed object that comes next.
func (s *scanner) members() iter.Seq2[[]byte, value] {
	return func(yield func([]byte, value) bool) {
		s.accept('{')
		for !s.accept('}') {
			name, _ := unquote(s.name())
			if !yield(name, s.value()) {
				return
			}
			s.accept(',')
		}
	}
}

// unquote decodes a string. Where encoding/json would put U+FFFD for a lone
// surrogate, and so make two names into one, it fails.
func unquote(quoted []byte) ([]byte, bool) {
	rest := quoted[1 : len(quoted)-1]
	var text []byte
	for {
		i := bytes.IndexByte(rest, '\\')
		if i < 0 && text == nil {
			return rest, true
		} else if i < 0 {
			return append(text, rest...), true
		}
		r, size := unescape(rest[i:])
		if size == 0 {
			return nil, false
		}
		text, rest = utf8.AppendRune(append(text, rest[:i]...), r), rest[i+size:]
	}
}

// unescape decodes the escape that text starts with. Its size is 0 if it is bad.
func unescape(text []byte) (r rune, size int) {
	if i := strings.IndexByte(`"\/bfnrt`, text[1]); i >= 0 {
		return rune("\"\\/\b\f\n\r\t"[i]), 2
	}
	r, ok := unicodeEscape(text)
	if !ok {
		return 0, 0
	} else if !utf16.IsSurrogate(r) {
		return r, 6
	}
	low, _ := unicodeEscape(text[6:])
	if r = utf16.DecodeRune(r, low); r == utf8.RuneError {
		return 0, 0
	}
	return r, 12
}
