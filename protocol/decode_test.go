package protocol_test

import (
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/protocol"
)

type decoded struct {
	frame protocol.Frame
	err   error
}

func decodeAll(message string) (all []decoded) {
	for frame, err := range protocol.Decode([]byte(message)) {
		all = append(all, decoded{*frame, err})
	}
	return all
}

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

func stringOfSize(size int) string { return `"` + strings.Repeat("x", size-2) + `"` }

func wantRefusal(t *testing.T, err error, code protocol.Code, says string) {
	t.Helper()
	refusal, ok := errors.AsType[*protocol.Error](err)
	if !ok || !errors.Is(err, code) || !strings.Contains(refusal.Message, says) {
		t.Errorf("got %v; want %s, saying %s", err, code, says)
	}
}

func TestMalformedMessageYieldsNoFrame(t *testing.T) {
	for message, says := range map[string]string{
		``:                                   "ends where a value",
		`hello`:                              `byte 1 is "h"`,
		`{"type":"HEARTBEAT"`:                "',' or '}'",
		`{"type":"HEART`:                     "a closing quote",
		`{"type":"\`:                         "a closing quote",
		`{type:1}`:                           "a name in double quotes",
		`{"type" 1}`:                         "':'",
		`{"ref":1.}`:                         "a digit",
		`{"ref":01}`:                         "',' or '}'",
		`{"type":"HEARTBEAT"} {}`:            "nothing more",
		`[{"type":"HEARTBEAT"},]`:            "a value",
		`[{"type":"HEARTBEAT"},{"type":"PUB`: "none of it took effect",
	} {
		all := decodeAll(message)
		if len(all) != 1 || all[0].frame.Type != "" {
			t.Fatalf("%s gave %+v", message, all)
		}
		wantRefusal(t, all[0].err, protocol.CodeBadRequest, says)
	}
}

func TestBadFrameIsRefusedAndHarmsNoNeighbour(t *testing.T) {
	const (
		publish   = `{"type":"PUBLISH","ref":1,"stream":"a",`
		subscribe = `{"type":"SUBSCRIBE","sub":1,"streams":["a"],`
		history   = `{"type":"HISTORY","ref":1,"streams":["a"],`
		page      = `{"type":"PAGE","ref":1,"more":false,"next":0,`
		erase     = `{"type":"ERASE","ref":1,"stream":"a",`
		erased    = `{"type":"ERASED","sub":1,"id":3,"ts":1,"stream":"a",`
	)
	for frame, says := range map[string]string{
		`7`:                                            "must be a JSON object",
		`[{"type":"HEARTBEAT"}]`:                       "must be a JSON object",
		`{}`:                                           `"type" is missing`,
		`{"type":7}`:                                   `"type" must be a string`,
		`{"type":"AUTH","ref":1}`:                      `"token" is missing`,
		`{"type":"AUTH","ref":null}`:                   `"ref" is missing`,
		`{"type":"AUTH","ref":0}`:                      `"ref" must be a whole number, 1 or more`,
		`{"type":"AUTH","ref":1.5}`:                    `"ref" must be a whole number`,
		`{"type":"AUTH","ref":"1"}`:                    `"ref" must be a whole number`,
		`{"type":"UNSUBSCRIBE"}`:                       `"sub" is missing`,
		`{"type":"UNSUBSCRIBE","sub":-1}`:              `"sub" must be a whole number, 1 or more`,
		`{"type":"SYNC","sub":1}`:                      `"after" is missing`,
		`{"type":"HELLO","heartbeat_ms":99}`:           "from 100 to 60000",
		`{"type":"HELLO","heartbeat_ms":60001}`:        "from 100 to 60000",
		`{"type":"HELLO","features":"sync"}`:           "must be an array of strings",
		`{"type":"HELLO","features":[1]}`:              "has an element that must be a string",
		`{"type":"HELLO","token":"\ud83d"}`:            "half of a surrogate pair",
		`{"type":"HELLO","token":"` + "\xff\"}":        "invalid UTF-8",
		`{"type":"WELCOME","limits":[]}`:               "must be an object",
		`{"type":"OK","ref":1,"id":"1"}`:               `"id" must be a whole number`,
		publish + `"key":"k"}`:                         `"data" is missing`,
		publish + `"data":1,"key":""}`:                 "is empty",
		publish + `"data":1,"key":"a\n"}`:              "control character",
		publish + `"data":1,"ephemeral":1}`:            "must be true or false",
		publish + `"data":"` + "\xff\"}":               "invalid UTF-8",
		publish + `"data":"` + "\t\"}":                 "raw control character",
		publish + `"data":"\x"}`:                       "unknown escape",
		publish + `"data":"\u12"}`:                     "unknown escape",
		publish + `"data":` + nested(129) + `}`:        "129 levels",
		publish + `"data":` + nested(1e5) + `}`:        "100000 levels",
		subscribe + `"streams":[]}`:                    "is empty",
		subscribe + `"after":-1}`:                      "0 or more",
		subscribe + `"after_ts":1}`:                    `"after" is missing`,
		subscribe + `"last":1001}`:                     "from 0 to 1000",
		subscribe + `"max_bytes":0}`:                   "1 or more",
		history + `"limit":0}`:                         "from 1 to 1000",
		history + `"limit":1001}`:                      "from 1 to 1000",
		history + `"before":-1}`:                       "0 or more",
		history + `"after":9223372036854775808}`:       "whole number",
		page + `"events":{}}`:                          "array of events",
		page + `"events":[1]}`:                         "array of events",
		page + `"events":[{"id":1}]}`:                  "array of events",
		page + `"events":[{"id":"1"}]}`:                "array of events",
		page + `"erased":[{"id":1}]}`:                  "array of notices",
		history + `"skip_removed":1}`:                  "must be true or false",
		`{"type":"ERASE","ref":1,"id":1}`:              `"stream" is missing`,
		erase + `"id":0}`:                              "leave it out to erase the whole stream",
		erase + `"id":-1}`:                             "leave it out to erase the whole stream",
		erase + `"id":null}`:                           "leave it out to erase the whole stream",
		erase + `"ids":[1]}`:                           `takes only "stream" and "id"`,
		erased + `"ids":[]}`:                           `"ids" or "through" is missing`,
		erased + `"ids":[2,1]}`:                        "in rising order",
		`{"type":"STREAMS","ref":1}`:                   `"streams" is missing`,
		`{"type":"STREAM_LIST","list":7}`:              "array of streams",
		publish + `"data":1,"expect":null}`:            `"expect" is null`,
		publish + `"data":1,"expect":-1}`:              "0 or more",
		publish + `"data":1,"expect":"4"}`:             `"expect" must be a whole number`,
		publish + `"data":1,"final":"true"}`:           "must be true or false",
		subscribe + `"allowed":"yes"}`:                 "must be true or false",
		`{"type":"ACCESS","sub":1,"id":1,"added":"a"}`: `"added"`,
		`{"type":"ACCESS","sub":1,"reset":true}`:       `"id" is missing`,
		subscribe + `"latest":1}`:                      "must be true or false",
		subscribe + `"since":"2026-12-25"}`:            `"since" must be a whole number`,
		history + `"since":-1}`:                        "0 or more",
	} {
		all := decodeAll(`[{"type":"HEARTBEAT"},` + frame + `,{"type":"UNSUBSCRIBE","sub":2}]`)
		if len(all) != 3 || all[0].err != nil ||
			!reflect.DeepEqual(all[2], decoded{frame: protocol.Frame{Type: protocol.TypeUnsubscribe, Sub: 2}}) {
			t.Fatalf("%.100s harmed its neighbours: %+v", frame, all)
		}
		wantRefusal(t, all[1].err, protocol.CodeBadRequest, says)
	}
}

func TestRefusalKeepsTheRefWhereverItStands(t *testing.T) {
	got := decodeAll(`{"data":` + stringOfSize(protocol.MaxEventBytes+1) + `,"stream":"a","ref":9,"type":"PUBLISH"}`)[0]
	wantRefusal(t, got.err, protocol.CodeTooLarge, "1048577 bytes")
	if got.frame.Ref != 9 || got.frame.Type != protocol.TypePublish {
		t.Errorf("got type %q, ref %d", got.frame.Type, got.frame.Ref)
	}
}

func TestWhatIsUnknownOrNullIsIgnored(t *testing.T) {
	for _, message := range []string{
		`{"type":"LATER","ref":"of another type"}`,
		`{"type":"HEARTBEAT","later":{"type":7},"\ud83d":1}`,
		`{"type":"UNSUBSCRIBE","sub":1,"limit":"not a field of this frame"}`,
		`{"type":"PUBLISH","ref":1,"stream":"a","data":null,"key":null}`,
		`{"type":"PUBLISH","ref":1,"stream":"a","data":1,"id":0,"skip_removed":7,"ids":7,"through":"","erased":7,"skipped":7,"list":7}`,
		`{"type":"SYNC","sub":1,"after":1,"skip_removed":7,"after_stream":7,"next_stream":7}`,
		`{"type":"PUBLISH","ref":1,"stream":"a","data":1,"final":null,"latest":7,"since":"","newest":""}`,
		`{"type":"HISTORY","ref":1,"streams":["a"],"latest":null,"since":null,"expect":null,"final":7}`,
		` { "\u0074ype" : "HEARTBEAT" } `,
	} {
		if all := decodeAll(message); len(all) != 1 || all[0].err != nil {
			t.Errorf("%s gave %+v", message, all)
		}
	}
}

func TestFaultsInIgnoredFieldsHideNoOther(t *testing.T) {
	got := decodeAll(`{` + strings.Repeat(`"limit":0,`, 100) + `"type":"PUBLISH","ref":1,"stream":"a","data":"\x"}`)[0]
	wantRefusal(t, got.err, protocol.CodeBadRequest, "unknown escape")
}

func TestEveryFrameSurvivesARoundTrip(t *testing.T) {
	const text = "q\"b\\ \x00\n é😀"
	data := json.RawMessage(`{"b":1.0,"b":12345678901234567890,"a":"\u0000\ud83d <"}`)
	at, streams := &protocol.Cursor{ID: 4, TS: 5}, []string{"a.*", "é"}
	events := []protocol.Event{{ID: 1, TS: 2, Stream: "a", Data: data, From: text}, {ID: 2, TS: 2, Stream: "b", Data: []byte("null"), Final: true}}
	notices := []protocol.Erasure{{ID: 3, TS: 2, Stream: "a", IDs: []int64{1}}, {ID: 4, TS: 2, Stream: "b", Through: 2}}
	infos := []protocol.StreamInfo{{Stream: `a"`, Events: 1, Bytes: 2, Newest: 3, NewestTS: 4}, {Stream: "b"}}
	for _, frame := range []protocol.Frame{
		{Type: protocol.TypeHello},
		{Type: protocol.TypeHello, Token: text, Features: []string{protocol.FeatureSync}, HeartbeatMS: 100},
		{Type: protocol.TypePublish, Ref: 1, Stream: "é", Data: data, Key: `k"`},
		{Type: protocol.TypePublish, Ref: 1, Stream: "a", Data: data, Ephemeral: true},
		{Type: protocol.TypeSubscribe, Sub: 1, Streams: streams, After: at, Last: new(int64(7)), From: protocol.FromEarliest, MaxBytes: 9},
		{Type: protocol.TypeSubscribe, Sub: 1, Streams: streams, After: &protocol.Cursor{}, Last: new(int64(0))},
		{Type: protocol.TypeSync, Sub: 1, After: at, MaxBytes: 9},
		{Type: protocol.TypeUnsubscribe, Sub: 1},
		{Type: protocol.TypeHistory, Ref: 1, Streams: streams, After: at, Before: new(int64(0)), Reverse: true, Limit: 1000},
		{Type: protocol.TypeAuth, Ref: 1, Token: "t"},
		{Type: protocol.TypeHeartbeat},
		{Type: protocol.TypeWelcome, Conn: "c", Features: []string{}, Limits: &protocol.Limits{MaxEventBytes: 1, MaxPatterns: 2}},
		{Type: protocol.TypeOK, Ref: 1},
		{Type: protocol.TypeOK, Ref: 1, ID: 2, TS: 3, Duplicate: true},
		{Type: protocol.TypeError, Ref: 1, Code: protocol.CodeTooMany, Message: text},
		{Type: protocol.TypePage, Ref: 1, Page: &protocol.Page{}},
		{Type: protocol.TypePage, Ref: 1, Page: &protocol.Page{Events: events, More: true, Next: *at}},
		{Type: protocol.TypeSubscribed, Sub: 1},
		{Type: protocol.TypeEvent, Sub: 1, ID: -2, TS: 3, Stream: "a", Data: data, From: text},
		{Type: protocol.TypeSynced, Sub: 1, ID: 2, TS: 3},
		{Type: protocol.TypeSyncRequired, Sub: 1, After: at, Reason: protocol.ReasonLimit, Dropped: 3},
		{Type: protocol.TypeClosed, Sub: 1, Code: "later", Message: text},
		{Type: protocol.TypeSubscribe, Sub: 1, Streams: streams, SkipRemoved: true},
		{Type: protocol.TypeHistory, Ref: 1, Streams: streams, SkipRemoved: true},
		{Type: protocol.TypeErase, Ref: 1, Stream: "a"},
		{Type: protocol.TypeErase, Ref: 1, Stream: "a", ID: 2},
		{Type: protocol.TypeErased, Sub: 1, ID: 3, TS: 4, Stream: "a", IDs: []int64{1, 2}},
		{Type: protocol.TypeErased, Sub: 1, ID: 3, TS: 4, Stream: "a", Through: 2},
		{Type: protocol.TypeSkipped, Sub: 1, ID: 2, TS: 3},
		{Type: protocol.TypeProgress, Sub: 1, ID: 2, TS: 3},
		{Type: protocol.TypePage, Ref: 1, Page: &protocol.Page{Events: events, Erased: notices, Skipped: true}},
		{Type: protocol.TypeStreams, Ref: 1, Streams: streams, AfterStream: "é", Limit: 7},
		{Type: protocol.TypeStreamList, Ref: 1, List: &protocol.StreamList{Streams: []protocol.StreamInfo{}}},
		{Type: protocol.TypeStreamList, Ref: 1, List: &protocol.StreamList{Streams: infos, More: true, Next: "b"}},
		{Type: protocol.TypePublish, Ref: 1, Stream: "a", Data: data, Expect: new(int64(0))},
		{Type: protocol.TypePublish, Ref: 1, Stream: "a", Data: data, Expect: new(int64(7)), Final: true},
		{Type: protocol.TypeError, Ref: 1, Code: protocol.CodeConflict, Newest: new(int64(0))},
		{Type: protocol.TypeEvent, Sub: 1, ID: 2, TS: 3, Stream: "a", Data: data, Final: true},
		{Type: protocol.TypeSubscribe, Sub: 1, Streams: streams, Latest: true, Since: new(int64(0))},
		{Type: protocol.TypeHistory, Ref: 1, Streams: streams, Latest: true, Since: new(int64(5))},
		{Type: protocol.TypeSubscribe, Sub: 1, Streams: streams, Allowed: true},
		{Type: protocol.TypeHistory, Ref: 1, Streams: streams, Allowed: true},
		{Type: protocol.TypeAccess, Sub: 1, ID: 3, TS: 4, Added: streams, Removed: []string{`"`}, Reset: true},
	} {
		wire := frame.AppendJSON(nil)
		if all := decodeAll(string(wire)); !json.Valid(wire) || !reflect.DeepEqual(all, []decoded{{frame: frame}}) {
			t.Errorf("%s came back as %+v", wire, all)
		}
	}
}

func TestEventIsAlwaysWrittenAsUTF8(t *testing.T) {
	event := protocol.Event{ID: 1, TS: 2, Stream: "a", Data: []byte(`"<"`), From: "b\xff"}
	if got, want := string(event.AppendJSON(nil)), `{"id":1,"ts":2,"stream":"a","data":"<","from":"b`+"\ufffd"+`"}`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
