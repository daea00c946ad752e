package protocol

import (
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A scanner walks JSON text without building values. It stands in for
// encoding/json, which rewrites escapes, accepts invalid UTF-8, and gives up on
// a whole message when one value in it is nested too deeply.
//
// Broken structure sets err, after which nothing more is read. Bad text inside
// a string only marks the value, so that its neighbours can still be used.
type scanner struct {
	text []byte
	pos  int
	err  error

	// What was seen in the value being scanned.
	hasSpace bool
	badText  string
}

// A value is the text of one well-formed JSON value.
type value struct {
	text     []byte
	depth    int
	hasSpace bool   // there is whitespace between its tokens
	badText  string // what is wrong inside one of its strings
}

// plain marks the bytes that stand for themselves in a string.
var plain = func() (table [256]bool) {
	for c := ' '; c < utf8.RuneSelf; c++ {
		table[c] = c != '"' && c != '\\'
	}
	return table
}()

func (s *scanner) fail(want string) {
	switch {
	case s.err != nil:
	case s.pos >= len(s.text):
		s.err = fmt.Errorf("the text ends where %s should be", want)
	default:
		s.err = fmt.Errorf("byte %d is %q where %s should be", s.pos+1, s.text[s.pos:s.pos+1], want)
	}
	s.pos = len(s.text)
}

// peek skips whitespace and returns the next byte, or 0 at the end.
func (s *scanner) peek() byte {
	for ; s.pos < len(s.text); s.pos++ {
		if c := s.text[s.pos]; !isSpace(c) {
			return c
		}
		s.hasSpace = true
	}
	return 0
}

func isSpace(c byte) bool { return c <= ' ' && (c == ' ' || c == '\n' || c == '\r' || c == '\t') }

// accept consumes c if it comes next.
func (s *scanner) accept(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.pos++
	return true
}

func (s *scanner) end() {
	s.peek()
	if s.pos < len(s.text) {
		s.fail("nothing more")
	}
}

// value scans one value of any depth.
func (s *scanner) value() value {
	s.peek()
	s.hasSpace, s.badText = false, ""
	start, depth := s.pos, 0
	closers := make([]byte, 0, 32)
	for {
		if c := s.peek(); c == '{' || c == '[' {
			s.pos++
			closer := byte('}')
			if c == '[' {
				closer = ']'
			}
			depth = max(depth, len(closers)+1)
			if !s.accept(closer) {
				closers = append(closers, closer)
				s.beginElement(closer)
				continue
			}
		} else {
			s.scalar(c)
		}
		for len(closers) > 0 && s.accept(closers[len(closers)-1]) {
			closers = closers[:len(closers)-1]
		}
		if len(closers) == 0 || s.err != nil {
			return value{text: s.text[start:s.pos], depth: depth, hasSpace: s.hasSpace, badText: s.badText}
		}
		if !s.accept(',') {
			s.fail(fmt.Sprintf("',' or '%c'", closers[len(closers)-1]))
		}
		s.beginElement(closers[len(closers)-1])
	}
}

func (s *scanner) beginElement(closer byte) {
	if closer == '}' {
		s.name()
	}
}

// name scans an object's member name and its colon, and returns it in quotes.
func (s *scanner) name() []byte {
	if s.peek() != '"' {
		s.fail("a name in double quotes")
		return nil
	}
	start := s.pos
	s.quoted()
	name := s.text[start:s.pos]
	if !s.accept(':') {
		s.fail("':'")
	}
	return name
}

func (s *scanner) scalar(first byte) {
	switch {
	case first == '"':
		s.quoted()
	case first == '-' || '0' <= first && first <= '9':
		s.number()
	case !s.literal("true") && !s.literal("false") && !s.literal("null"):
		s.fail("a value")
	}
}

func (s *scanner) literal(word string) bool {
	end := s.pos + len(word)
	if end > len(s.text) || string(s.text[s.pos:end]) != word {
		return false
	}
	s.pos = end
	return true
}

func (s *scanner) number() {
	s.literal("-")
	if !s.literal("0") {
		s.digits()
	}
	if s.literal(".") {
		s.digits()
	}
	if s.literal("e") || s.literal("E") {
		if !s.literal("+") {
			s.literal("-")
		}
		s.digits()
	}
}

func (s *scanner) digits() {
	start := s.pos
	for s.pos < len(s.text) && s.text[s.pos]-'0' <= 9 {
		s.pos++
	}
	if s.pos == start {
		s.fail("a digit")
	}
}

func (s *scanner) quoted() {
	for s.pos++; ; {
		s.pos += plainPrefix(s.text[s.pos:])
		if s.pos == len(s.text) {
			s.fail("a closing quote")
			return
		}
		switch c := s.text[s.pos]; {
		case c == '"':
			s.pos++
			return
		case c == '\\':
			s.escape()
		case c < ' ':
			s.badText = `a raw control character; write it as an escape, such as \n or \u0000`
			s.pos++
		default:
			r, size := utf8.DecodeRune(s.text[s.pos:])
			if r == utf8.RuneError && size == 1 {
				s.badText = "invalid UTF-8; convert the text to UTF-8, or send binary data as base64"
			}
			s.pos += size
		}
	}
}

func (s *scanner) escape() {
	rest := s.text[s.pos+1:]
	if len(rest) > 0 && strings.IndexByte(`"\/bfnrt`, rest[0]) >= 0 {
		s.pos += 2
	} else if _, ok := unicodeEscape(s.text[s.pos:]); ok {
		s.pos += len(`\u0000`)
	} else {
		s.badText = `an unknown escape; write a backslash as \\`
		s.pos++
	}
}

// unicodeEscape reads the \uXXXX that text starts with.
func unicodeEscape(text []byte) (rune, bool) {
	if len(text) < 6 || text[0] != '\\' || text[1] != 'u' {
		return 0, false
	}
	n, err := strconv.ParseUint(string(text[2:6]), 16, 16)
	return rune(n), err == nil
}

// plainPrefix counts the plain bytes that text starts with, eight at a time.
func plainPrefix(text []byte) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	n := 0
	for ; n+8 <= len(text); n += 8 {
		// Some high bit ends up set if a byte is not ASCII, is below a space, or
		// is zero after the XOR that singles out a quote or a backslash.
		w := binary.LittleEndian.Uint64(text[n:])
		if (w|(w-' '*ones)|((w^'"'*ones)-ones)|((w^'\\'*ones)-ones))&highs != 0 {
			break
		}
	}
	for n < len(text) && plain[text[n]] {
		n++
	}
	return n
}

// compact returns the value's text without whitespace between tokens.
func (v value) compact() []byte {
	if !v.hasSpace {
		return v.text
	}
	out := make([]byte, 0, len(v.text))
	s := scanner{text: v.text}
	for c := s.peek(); s.pos < len(s.text); c = s.peek() {
		start := s.pos
		if c == '"' {
			s.quoted()
		} else {
			s.pos++
		}
		out = append(out, s.text[start:s.pos]...)
	}
	return out
}
