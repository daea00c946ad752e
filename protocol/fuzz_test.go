package protocol_test

import (
	"bytes"
	"encoding/json"
	"math/big"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/protocol"
)

func FuzzDecodeAgreesWithEncodingJSON(f *testing.F) {
	f.Add(`[{"type":"PUBLISH","ref":1,"stream":"\ud83d\ude00","data":[{}, -1e+2],"key":"k","ephemeral":true},7]`)
	f.Add(`{"type":"SUBSCRIBE","sub":1,"streams":["a","\u0062"],"after":1,"after_ts":2,"last":0,"from":"now","max_bytes":9}`)
	f.Add(`[{"type":"HELLO","token":"t\n","features":["sync"],"heartbeat_ms":100}, {"type":"EVENT","sub":1,"id":-1,"ts":0,"stream":"a","data":null}]`)
	f.Add(`{"type":"PAGE","ref":1,"more":true,"next":1,"events":[{"id":1,"ts":1,"stream":"a","data":0}]}`)
	f.Add(`{"type":"PAGE","ref":1,"more":false,"next":3,"skipped":true,"erased":[{"id":3,"ts":1,"stream":"a","through":2}]}`)
	f.Add(`[{"type":"ERASE","ref":1,"stream":"a","id":2},{"type":"ERASED","sub":1,"id":3,"ts":1,"stream":"a","ids":[1,2]}]`)
	f.Add(`[{"type":"HISTORY","ref":1,"streams":["a"],"skip_removed":true},{"type":"SKIPPED","sub":1,"id":3},{"type":"PROGRESS","sub":1,"id":3}]`)
	f.Add(`[{"type":"STREAMS","ref":1,"streams":["*"],"after_stream":"a","limit":1},
		{"type":"STREAM_LIST","ref":1,"list":[{"stream":"b","events":1}],"more":true,"next_stream":"b"}]`)
	f.Add(`[{"type":"PUBLISH","ref":1,"stream":"a","data":1,"expect":0,"final":true},{"type":"ERROR","ref":1,"code":"conflict","newest":0}]`)
	f.Add(`[{"type":"SUBSCRIBE","sub":1,"streams":["a"],"latest":true,"since":0},{"type":"HISTORY","ref":1,"streams":["a"],"since":17,"latest":false}]`)
	f.Add(`[{"type":"EVENT","sub":1,"id":1,"ts":0,"stream":"a","data":0,"final":true},{"type":"PUBLISH","ref":1,"stream":"a","data":1,"expect":null,"expect":2}]`)
	f.Add(`[{"type":"SUBSCRIBE","sub":1,"streams":["a.*"],"allowed":true},{"type":"HISTORY","ref":1,"streams":["*"],"allowed":null}]`)
	f.Add(`[{"type":"ACCESS","sub":1,"id":0,"ts":0,"added":["a","\"b"],"removed":[],"reset":true},{"type":"ACCESS","sub":1,"id":3,"removed":["a.*"]}]`)
	f.Add(`[{"type":"JOIN","ref":1,"stream":"a","session":"s","member":"m","data":{"x":1}},{"type":"LEAVE","ref":2,"stream":"a","session":"s"}]`)
	f.Add(`[{"type":"MEMBERS","ref":1,"stream":"a","after_member":"m","limit":2},
		{"type":"ROSTER","ref":1,"members":[{"member":"n","data":null,"since":5}],"count":2,"more":true,"id":3,"ts":5}]`)
	f.Add(`{"type":"ROSTER","ref":1,"members":[{}],"count":0,"more":true,"id":0}`)
	f.Add(`[{"type":"CONSUME","sub":1,"name":"c","streams":["a.*"],"after":1,"after_ts":2,"partitions":256,"max_attempts":3},
		{"type":"CONSUMING","sub":1,"partitions":1},{"type":"ALIVE","sub":1},{"type":"STOP","ref":1,"sub":1}]`)
	f.Add(`[{"type":"ASSIGNED","sub":1,"partition":0,"receipt":"r."},{"type":"REVOKE","sub":1,"partition":255,"lost":true},
		{"type":"JOB","sub":1,"partition":0,"attempt":2,"id":1,"ts":1,"stream":"a","data":[],"from":"m"}]`)
	f.Add(`[{"type":"ACK","sub":1,"partition":0,"receipt":"r.","id":1},{"type":"RELEASE","sub":1,"partition":0,"receipt":"r."},
		{"type":"NACK","sub":1,"partition":0,"receipt":"r.","id":2,"message":"\u0000"}]`)
	f.Add(`{"type":"BEHIND","streams":["a"],"ts":7,"since":3}`)
	f.Add(`{"type":"\u00","\":}`)
	f.Fuzz(func(t *testing.T, message string) {
		frames := decodeAll(message)
		var elements []json.RawMessage
		if !json.Valid([]byte(message)) {
			// Decode may get further: it lets a bad string fail only its own frame.
			elements = make([]json.RawMessage, len(frames))
		} else if !strings.HasPrefix(strings.TrimSpace(message), "[") || json.Unmarshal([]byte(message), &elements) != nil {
			elements = []json.RawMessage{json.RawMessage(message)}
		}
		if len(frames) != len(elements) {
			t.Fatalf("got %d frames, want %d", len(frames), len(elements))
		}
		for i, got := range frames {
			if got.err == nil {
				wantSameFields(t, got.frame, elements[i])
			} else if elements[i] != nil && strings.Contains(got.err.Error(), "none of it took effect") {
				t.Errorf("valid JSON was refused: %v", got.err)
			}
		}
	})
}

// wantSameFields checks that each field which the frame writes is what
// encoding/json reads in the original, if there is one.
func wantSameFields(t *testing.T, frame protocol.Frame, original json.RawMessage) {
	written, err := fieldsOf(frame.AppendJSON(nil))
	if err != nil {
		t.Fatalf("an accepted frame is written as %s: %v", frame.AppendJSON(nil), err)
	}
	given, _ := fieldsOf(original)
	for name, got := range written {
		// These hold objects, which are written with their defaults filled in.
		objects := name == "limits" || name == "events" || name == "erased" || name == "list" || name == "members"
		if want := given[name]; want != nil && !objects && !sameValue(got, want) {
			t.Errorf("%s is %v, want %v", name, got, want)
		}
	}
}

func fieldsOf(object []byte) (fields map[string]any, err error) {
	decoder := json.NewDecoder(bytes.NewReader(object))
	decoder.UseNumber()
	err = decoder.Decode(&fields)
	return fields, err
}

func sameValue(got, want any) bool {
	return reflect.DeepEqual(got, want) || got == json.Number("0") && want == json.Number("-0")
}

func FuzzCursorAgreesWithARegexp(f *testing.F) {
	for _, seed := range []string{"0", "42-1798178400123456", "9223372036854775808", "-1", "1-", "+1", "1-2-3", "007-0", "1_0"} {
		f.Add(seed)
	}
	syntax := regexp.MustCompile(`^([0-9]+)(?:-([0-9]+))?$`)
	f.Fuzz(func(t *testing.T, text string) {
		var want protocol.Cursor
		parts := syntax.FindStringSubmatch(text)
		valid := parts != nil
		if valid {
			id, _ := new(big.Int).SetString(parts[1], 10)
			ts, _ := new(big.Int).SetString("0"+parts[2], 10)
			want, valid = protocol.Cursor{ID: id.Int64(), TS: ts.Int64()}, id.IsInt64() && ts.IsInt64()
		}
		got, err := protocol.ParseCursor(text)
		if valid != (err == nil) || valid && got != want {
			t.Fatalf("%q gave %v, %v; want %v", text, got, err, want)
		}
		if back, err := protocol.ParseCursor(got.String()); err != nil || back != got {
			t.Errorf("%v came back as %v, %v", got, back, err)
		}
	})
}

func FuzzPatternsAgreeWithARegexp(f *testing.F) {
	f.Add("chat.*,chat.,a", "chat.a")
	f.Add("*,a.b.*", "$a")
	f.Add("a*,\u00a0,é.*", "é.")
	const first, rest = `[^$*,\p{Cc}\p{Z}]`, `[^*,\p{Cc}\p{Z}]*`
	name, prefix := regexp.MustCompile(`^`+first+rest+`$`), regexp.MustCompile(`^(`+first+rest+`)?\.\*$`)
	isName := func(text string) bool {
		return name.MatchString(text) && len(text) <= 255 && text == strings.ToValidUTF8(text, "")
	}
	f.Fuzz(func(t *testing.T, list, stream string) {
		if got := protocol.CheckStream(stream) == nil; got != isName(stream) {
			t.Fatalf("%q is a stream: %v", stream, got)
		}
		valid, match := true, false
		for pattern := range strings.SplitSeq(list, ",") {
			stem, wild := strings.CutSuffix(pattern, "*")
			valid = valid && (pattern == "*" || isName(stem) && (!wild || prefix.MatchString(pattern)))
			match = match || pattern == stream || wild && strings.HasPrefix(stream, stem)
		}
		set, err := protocol.ParsePatterns(strings.Split(list, ",")...)
		if valid != (err == nil) {
			t.Fatalf("%q gave %v", list, err)
		}
		if valid && isName(stream) && set.Match(stream) != match {
			t.Errorf("%q matches %q: want %v", list, stream, match)
		}
	})
}
