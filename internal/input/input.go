// Package input turns text, as people save it and programs print it, into the
// data of events. It never waits for more than the line that ends a value, so a
// value in a pipe is seen at once.
package input

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"unicode/utf8"
)

// A Value is the data of one event.
type Value struct {
	Data json.RawMessage // compact, valid, and the caller's to keep
	Line int             // where it starts, counting from 1
}

// Text yields each line that is not blank as a JSON string. An error names its
// line, and is the last thing yielded.
func Text(r io.Reader) iter.Seq2[Value, error] {
	return values(r, func(_ *lineReader, line []byte) ([]byte, error) { return Quote(line) })
}

// JSON yields JSON values, each of which starts on a line of its own and may go
// on over several. An error names its line, and is the last thing yielded.
func JSON(r io.Reader) iter.Seq2[Value, error] { return values(r, readJSON) }

// values calls read with each line that starts a value.
func values(r io.Reader, read func(*lineReader, []byte) ([]byte, error)) iter.Seq2[Value, error] {
	return func(yield func(Value, error) bool) {
		lines := newLineReader(r)
		for {
			line, err := lines.next()
			if errors.Is(err, io.EOF) {
				return
			}
			value := Value{Line: lines.number}
			if err == nil {
				value.Data, err = read(lines, line)
			}
			if err != nil {
				yield(Value{}, fmt.Errorf("line %d: %w", value.Line, err))
				return
			}
			if !yield(value, nil) {
				return
			}
		}
	}
}

// Quote returns text as a JSON string that an event can carry.
func Quote(text []byte) ([]byte, error) {
	if !utf8.Valid(text) {
		return nil, errors.New("the text is not valid UTF-8; convert it to UTF-8, as with iconv")
	}
	var quoted bytes.Buffer
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(string(text)); err != nil {
		return nil, err
	}
	return Compact(quoted.Bytes())
}
