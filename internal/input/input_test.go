package input_test

import (
	"encoding/binary"
	"errors"
	"io"
	"iter"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"unicode/utf16"

	"github.com/gapless-relay/gapless/internal/input"
	"github.com/gapless-relay/gapless/protocol"
)

type format func(io.Reader) iter.Seq2[input.Value, error]

func collect(read format, r io.Reader) (data []string, err error) {
	var values []input.Value
	for value, failure := range read(r) {
		if err = failure; err == nil {
			values = append(values, value)
		}
	}
	for _, value := range values { // only now, to catch a buffer that is reused
		data = append(data, string(value.Data))
	}
	return data, err
}

func inUTF16(order binary.AppendByteOrder, text string) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func crlf(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }

var waysToSave = map[string]func(string) string{
	"plain":           func(s string) string { return s },
	"CRLF":            crlf,
	"CR":              func(s string) string { return strings.ReplaceAll(s, "\n", "\r") },
	"byte-order mark": func(s string) string { return "\ufeff" + s },
	"joined files":    func(s string) string { return strings.ReplaceAll(s, "\n", "\n\ufeff") },
	"blank lines":     func(s string) string { return "\n" + strings.ReplaceAll(s, "\n", "\n\n \t\n") },
	"UTF-16LE":        func(s string) string { return inUTF16(binary.LittleEndian, "\ufeff"+crlf(s)) },
	"UTF-16BE":        func(s string) string { return inUTF16(binary.BigEndian, "\ufeff"+s) },
}

func TestEveryWayToSaveGivesTheSameEvents(t *testing.T) {
	samples := map[string]struct {
		read format
		text string
		want []string
	}{
		"JSON": {
			input.JSON,
			`{"b": 1, "b": 12345678901234567890.0}` + "\n{\n  \"a\": [\n    \"} \\\" ]\\\\\"\n    , {}\n  ],\n  \"é\"\n  :\n \"😀上\"\n}\n" + `"\ud83d<"` + "\n-0\nnull\n",
			[]string{`{"b":1,"b":12345678901234567890.0}`, `{"a":["} \" ]\\",{}],"é":"😀上"}`, `"\ud83d<"`, `-0`, `null`},
		},
		"text": {
			input.Text,
			"a \"b\" <c> \\\n\tindented \n{\n😀上é\n",
			[]string{`"a \"b\" <c> \\"`, `"\tindented "`, `"{"`, `"😀上é"`},
		},
	}
	for kind, sample := range samples {
		for way, save := range waysToSave {
			t.Run(kind+"/"+way, func(t *testing.T) {
				for _, r := range []io.Reader{
					strings.NewReader(save(sample.text)),
					strings.NewReader(save(strings.TrimSuffix(sample.text, "\n"))),
					iotest.OneByteReader(strings.NewReader(save(sample.text))),
				} {
					if got, err := collect(sample.read, r); err != nil || !slices.Equal(got, sample.want) {
						t.Errorf("got %q, %v; want %q", got, err, sample.want)
					}
				}
				if got, err := collect(sample.read, strings.NewReader(save(""))); err != nil || got != nil {
					t.Errorf("empty input gave %q, %v", got, err)
				}
			})
		}
	}
}

func TestNULsWithoutAMarkAreRefusedBeforeAnyEvent(t *testing.T) {
	texts := []string{"a\x00b\x00c\x00", "./one\x00./two\x00", "\xff\xfe\x00\x001\x00\x00\x00", "\x00\x00\xfe\xff\x00\x00\x001"}
	for _, text := range []string{"1\n2\n", "\n1\r\n", "Привет\nмир\n"} {
		texts = append(texts, inUTF16(binary.LittleEndian, text), inUTF16(binary.BigEndian, text))
	}
	for _, text := range texts {
		for _, read := range []format{input.JSON, input.Text} {
			got, err := collect(read, strings.NewReader(text))
			if got != nil || err == nil || !strings.HasPrefix(err.Error(), "line 1:") || !strings.Contains(err.Error(), "iconv") {
				t.Errorf("%q gave %q, %v", text, got, err)
			}
		}
	}
}

func TestAReplacementCharacterInUTF8IsData(t *testing.T) {
	for _, mark := range []string{"", "\ufeff"} {
		got, err := collect(input.Text, strings.NewReader(mark+"a\ufffd\n"))
		if err != nil || !slices.Equal(got, []string{"\"a\ufffd\""}) {
			t.Errorf("after %q: got %q, %v", mark, got, err)
		}
	}
}

func TestAFirstLineShorterThanAMarkIsSeenAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		defer w.Close()
		go func() { _, _ = io.WriteString(w, "1\n") }()
		for value, err := range input.JSON(r) {
			if err != nil || string(value.Data) != "1" {
				t.Errorf("got %q, %v", value.Data, err)
			}
			break
		}
	})
}

func TestALineInAPipeIsSeenAtOnce(t *testing.T) {
	for way, save := range waysToSave {
		t.Run(way, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, w := io.Pipe()
				defer w.Close()
				go func() { _, _ = io.WriteString(w, save("1\n[\n2]\n[3\n4\n")) }()
				// The pipe stays open: a read too many is a deadlock, which fails the test.
				got, err := collect(input.JSON, r)
				if !slices.Equal(got, []string{"1", "[2]"}) || err == nil {
					t.Errorf("got %q, %v; want two values, then an error", got, err)
				}
			})
		})
	}
}

func TestABadValueEndsTheInputAndNamesItsLine(t *testing.T) {
	le := func(s string) string { return inUTF16(binary.LittleEndian, s) }
	tests := map[string]struct {
		read       format
		text       string
		good       int
		line, says string
	}{
		"plain words":          {input.JSON, "1\r\n\r\nhello\r\n2\r\n", 1, "line 3:", "--text"},
		"a date":               {input.JSON, "2026-01-02 started\n", 0, "line 1:", "not one JSON value"},
		"two values":           {input.JSON, "{}\n{} {}\n", 1, "line 2:", "not one JSON value"},
		"cut short":            {input.JSON, "1\n{\"a\":1\n{\"a\":2}\n", 1, "line 2:", "on line 3"},
		"cut in a string":      {input.JSON, "1\n{\"a\":\"b\n2\n", 1, "line 2:", "unexpected end"},
		"cut at the end":       {input.JSON, "1\n[1,\n", 1, "line 2:", "unexpected end"},
		"deep in a value":      {input.JSON, "[\n1,\n\noops,\n3\n]\n", 0, "line 1:", "on line 4"},
		"digits over lines":    {input.JSON, "[1\n2]\n", 0, "line 1:", "on line 2"},
		"NaN":                  {input.JSON, "[-Infinity]\n", 0, "line 1:", "no NaN or Infinity"},
		"a comment":            {input.JSON, "1\n// two\n", 1, "line 2:", "no comments"},
		"a trailing comma":     {input.JSON, "[\n1,\n]\n", 0, "line 1:", "remove the comma"},
		"too deep":             {input.JSON, strings.Repeat("[", 129) + strings.Repeat("]", 129), 0, "line 1:", "129 levels"},
		"Latin-1 JSON":         {input.JSON, "1\n\"caf\xe9\"\n", 1, "line 2:", "UTF-8"},
		"Latin-1 text":         {input.Text, "a\ncaf\xe9\n", 1, "line 2:", "UTF-8"},
		"too large":            {input.Text, "a\n" + strings.Repeat("x", protocol.MaxEventBytes), 1, "line 2:", "over the limit"},
		"Latin-1 after a mark": {input.Text, "\ufeffa\ncaf\xe9\n", 1, "line 2:", "UTF-8"},
		"a later NUL":          {input.JSON, "1\n2\n\"\x00\"\n", 2, "line 3:", "iconv"},
		"a lone low surrogate": {input.JSON, le("\ufeff1\n2\n\"") + "\x00\xdc" + le("\"\n3\n"), 2, "line 3:", "half a character"},
		"a last surrogate":     {input.Text, le("\ufeffa\n") + "\x3d\xd8", 1, "line 2:", "half a character"},
		"half a UTF-16 unit":   {input.Text, le("\ufeffa\nb") + "c", 1, "line 2:", "half a character"},
		"a lone surrogate":     {input.Text, le("\ufeffa\n") + "\x3d\xd8" + le("b\n"), 1, "line 2:", "half a character"},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			got, err := collect(test.read, strings.NewReader(test.text))
			if len(got) != test.good || err == nil ||
				!strings.HasPrefix(err.Error(), test.line) || !strings.Contains(err.Error(), test.says) {
				t.Errorf("got %d values and %v; want %d, then %s ... %s", len(got), err, test.good, test.line, test.says)
			}
		})
	}
}

func TestAFailedReadGivesNoHalfLine(t *testing.T) {
	broken := errors.New("the disk is gone")
	for text, want := range map[string][]string{"12": nil, "1\n23": {"1"}} {
		got, err := collect(input.JSON, io.MultiReader(strings.NewReader(text), iotest.ErrReader(broken)))
		if !slices.Equal(got, want) || !errors.Is(err, broken) {
			t.Errorf("%q gave %q, %v", text, got, err)
		}
	}
}

type endless string

func (e endless) Read(p []byte) (int, error) { return copy(p, e), nil }

func TestAValueWithNoEndIsRefused(t *testing.T) {
	piece := `"` + strings.Repeat("x", 60_000) + `",`
	for _, repeated := range []string{piece, piece + "\n"} {
		_, err := collect(input.JSON, io.MultiReader(strings.NewReader("[\n"), endless(repeated)))
		if err == nil || !strings.Contains(err.Error(), "over the limit") {
			t.Errorf("got %v", err)
		}
	}
}

func TestIndentationDoesNotCountTowardsTheLimit(t *testing.T) {
	text := "[\n" + strings.Repeat(strings.Repeat(" ", 1000)+"1,\n", 9000) + "1]"
	got, err := collect(input.JSON, strings.NewReader(text))
	if want := "[" + strings.Repeat("1,", 9000) + "1]"; err != nil || !slices.Equal(got, []string{want}) {
		t.Errorf("got %d values, %v", len(got), err)
	}
}
