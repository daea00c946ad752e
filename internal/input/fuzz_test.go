package input_test

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/gapless-relay/gapless/internal/input"
	"github.com/gapless-relay/gapless/protocol"
)

func FuzzInputAgreesWithEncodingJSON(f *testing.F) {
	for _, seed := range []string{
		"1\r\n\n{\"a\":\n [1,\n\"]\\\"\"]}\r\"é\"", "\ufeff[]\n\ufeff2", "[1\n2]", "{\n", "1 2\n", "\xff\xfe1\x00\n\x00", "\x001\x00\n", "plain\ttext \n",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		values, valuesErr := collect(input.JSON, strings.NewReader(text))
		lines, linesErr := collect(input.Text, strings.NewReader(text))
		for _, data := range slices.Concat(values, lines) {
			if compact, err := protocol.CompactData([]byte(data)); err != nil || string(compact) != data {
				t.Fatalf("%q is not an event's data: %v", data, err)
			}
		}
		// encoding/json knows no other encoding, and fewer kinds of blank line.
		nonstandard := func(r rune) bool {
			return r == 0 || r == '\ufeff' || strings.TrimSpace(string(r)) == "" && !strings.ContainsRune(" \t\r\n", r)
		}
		if !utf8.ValidString(text) || strings.ContainsFunc(text, nonstandard) {
			return
		}
		if want := jsonValues(text); valuesErr == nil && !slices.Equal(values, want) {
			t.Errorf("got the values %q, want %q", values, want)
		} else if valuesErr != nil && json.Valid([]byte(text)) && strings.Count(text, "[")+strings.Count(text, "{") <= 128 {
			t.Errorf("one valid value was refused: %v", valuesErr)
		}
		want := slices.DeleteFunc(strings.Split(strings.ReplaceAll(text, "\r", "\n"), "\n"), func(line string) bool { return strings.TrimSpace(line) == "" })
		for i := range lines {
			if err := json.Unmarshal([]byte(lines[i]), &lines[i]); err != nil {
				t.Fatal(err)
			}
		}
		if linesErr != nil || !slices.Equal(lines, want) {
			t.Errorf("got the lines %q, %v; want %q", lines, linesErr, want)
		}
	})
}

func jsonValues(text string) (values []string) {
	for decoder := json.NewDecoder(strings.NewReader(text)); ; {
		var value json.RawMessage
		var compact bytes.Buffer
		if decoder.Decode(&value) != nil || json.Compact(&compact, value) != nil {
			return values
		}
		values = append(values, compact.String())
	}
}
