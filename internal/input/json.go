package input

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/gapless-relay/gapless/protocol"
)

// readJSON reads the value that starts on the given line.
func readJSON(lines *lineReader, line []byte) ([]byte, error) {
	// Most values are one line, and need no second pass.
	if data, err := protocol.CompactData(line); err == nil {
		return bytes.Clone(data), nil
	}
	firstLine := lines.number
	value := valueReader{lines: lines}
	value.appendLine(line)
	// The decoder only finds the line where the value ends or breaks. compactAt
	// then judges those lines whole, and reports a syntax error with its line.
	_ = json.NewDecoder(&value).Decode(new(json.RawMessage))
	if value.err != nil && !errors.Is(value.err, io.EOF) {
		return nil, value.err
	}
	return compactAt(bytes.TrimRight(value.text, "\n"), firstLine)
}

// A valueReader feeds a [json.Decoder] one line at a time, and keeps what it fed.
// A decoder on the input itself would read ahead, count no lines, accept two
// values on one line, and buffer a value without limit.
type valueReader struct {
	lines  *lineReader
	text   []byte // the value's lines so far, each ending in LF
	offset int    // how much of text has been read
	err    error
}

func (v *valueReader) Read(p []byte) (int, error) {
	if v.err == nil && v.offset == len(v.text) {
		v.readLine()
	}
	if v.err != nil {
		return 0, v.err
	}
	n := copy(p, v.text[v.offset:])
	v.offset += n
	return n, nil
}

func (v *valueReader) readLine() {
	previous := v.lines.number
	line, err := v.lines.next()
	if err != nil {
		v.err = err
		return
	}
	// Blank lines are put back, so that an offset in text gives a line number.
	blank := min(v.lines.number-previous-1, maxTextBytes)
	v.text = append(v.text, bytes.Repeat([]byte("\n"), blank)...)
	v.appendLine(line)
}

func (v *valueReader) appendLine(line []byte) {
	v.text = append(v.text, bytes.Trim(line, " \t")...) // indentation does not count towards the limit
	if len(v.text) > maxTextBytes {
		v.err = errTooLong
	}
	v.text = append(v.text, '\n')
}

// Compact checks that text is one JSON value that an event can carry, and
// returns it without the whitespace between its tokens.
func Compact(text []byte) ([]byte, error) { return compactAt(text, 1) }

func compactAt(text []byte, firstLine int) ([]byte, error) {
	data, err := protocol.CompactData(text)
	refusal, refused := errors.AsType[*protocol.Error](err)
	if !refused {
		return data, err
	}
	// encoding/json says where the syntax breaks, which gives the line.
	syntax, broken := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage)))
	if !broken {
		return nil, errors.New(refusal.Message)
	}
	where := ""
	if later := bytes.Count(text[:syntax.Offset], []byte("\n")); later > 0 {
		where = fmt.Sprintf(", on line %d", firstLine+later)
	}
	return nil, fmt.Errorf("not one JSON value (%w%s); %s", syntax, where, remedy(text, int(syntax.Offset)-1))
}

// remedy returns advice for the syntax error at text[at].
func remedy(text []byte, at int) string {
	before, rest := bytes.TrimSpace(text[:max(at, 0)]), string(text[max(at, 0):])
	switch {
	case strings.HasPrefix(rest, "NaN"), strings.HasPrefix(rest, "Infinity"):
		return "JSON has no NaN or Infinity, so write null or a string"
	case strings.HasPrefix(rest, "//"), strings.HasPrefix(rest, "/*"):
		return "JSON has no comments, so remove it"
	case bytes.HasSuffix(before, []byte(",")) && strings.IndexAny(rest, "]}") == 0:
		return "remove the comma before the closing bracket"
	}
	return "correct it, or use --text for plain text"
}
