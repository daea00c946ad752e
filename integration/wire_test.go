package integration

import (
	"encoding/json"
	"reflect"
	"regexp"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

// The other tests share the relay's encoder and decoder. This one spells the
// frames out, so that a mistake in both cannot pass.
func TestFramesAreSpelledAsDocumented(t *testing.T) {
	t.Parallel()
	client := harness.Dial(t, harness.NewRelay(t).Addr)
	for _, step := range []struct{ send, want string }{
		{
			`{"type":"HELLO","features":["sync","removal","telepathy"],"unknown":[1]}`,
			`[{"type":"WELCOME","conn":"…","features":["sync","removal","state","access","presence","consumers","lag"],"limits":{"max_event_bytes":1048576,"max_message_bytes":4194304,
			"max_in_flight":1024,"max_in_flight_bytes":8388608,"max_subscriptions":1000,"max_patterns":10000,"max_presences":1000}}]`,
		},
		{`{"type":"HEARTBEAT"}`, `[{"type":"HEARTBEAT"}]`},
		{`{"type":"PUBLISH","ref":1,"stream":"a","data":{"n":1},"key":"k"}`, `[{"type":"OK","ref":1,"id":1,"ts":"…"}]`},
		{`[{"key":"k","data":{"n":1},"stream":"a","ref":2,"type":"PUBLISH"}]`, `[{"type":"OK","ref":2,"id":1,"ts":"…","duplicate":true}]`},
		{`{"type":"PUBLISH","ref":3,"stream":"a","data":2,"unknown":{}}`, `[{"type":"OK","ref":3,"id":2,"ts":"…"}]`},
		{
			`{"type":"HISTORY","ref":4,"streams":["a"],"limit":1}`,
			`[{"type":"PAGE","ref":4,"events":[{"id":1,"ts":"…","stream":"a","data":{"n":1}}],"more":true,"next":1,"next_ts":"…"}]`,
		},
		{
			`{"type":"SUBSCRIBE","sub":7,"streams":["a"],"after":0,"max_bytes":1}`,
			`[{"type":"SUBSCRIBED","sub":7,"id":0,"ts":0},{"type":"EVENT","sub":7,"id":1,"ts":"…","stream":"a","data":{"n":1}},
			{"type":"SYNC_REQUIRED","sub":7,"after":1,"after_ts":"…","reason":"limit","dropped":0}]`,
		},
		{
			`{"type":"SYNC","sub":7,"after":1}`,
			`[{"type":"EVENT","sub":7,"id":2,"ts":"…","stream":"a","data":2},{"type":"SYNCED","sub":7,"id":2,"ts":"…"}]`,
		},
		{`{"type":"SUBSCRIBE","sub":8,"streams":["a"],"after":9}`, `[{"type":"CLOSED","sub":8,"code":"cursor_invalid","message":"…"}]`},
		{`[{"type":"UNSUBSCRIBE","sub":7},{"type":"ERASE","ref":6,"stream":"a","id":1}]`, `[{"type":"OK","ref":6}]`},
		{
			`{"type":"SUBSCRIBE","sub":9,"streams":["a"],"after":2,"skip_removed":true}`,
			`[{"type":"SUBSCRIBED","sub":9,"id":2,"ts":"…"},{"type":"ERASED","sub":9,"id":3,"ts":"…","stream":"a","ids":[1]},
			{"type":"SYNCED","sub":9,"id":3,"ts":"…"}]`,
		},
		{
			`{"type":"HISTORY","ref":7,"streams":["a"],"after":2}`,
			`[{"type":"PAGE","ref":7,"events":[],"erased":[{"id":3,"ts":"…","stream":"a","ids":[1]}],"more":false,"next":3,"next_ts":"…"}]`,
		},
		{`{"type":"STREAMS","ref":8,"streams":["b"]}`, `[{"type":"STREAM_LIST","ref":8,"list":[],"more":false,"next_stream":""}]`},
		{`{"type":"SHOUT","ref":5}`, `[{"type":"ERROR","ref":5,"code":"bad_request","message":"…"}]`},
	} {
		client.SendText(step.send)
		want := decodeLoosely(t, []byte(step.want))
		var got []any
		for len(got) < len(want) {
			_, message, err := client.Conn.Read(harness.Context(t))
			if err != nil {
				t.Fatal(err)
			}
			got = append(got, decodeLoosely(t, message)...)
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s\n got %v\nwant %v", step.send, got, want)
		}
	}
}

// varying finds the texts that differ between runs, and microseconds since the epoch.
var varying = regexp.MustCompile(`(ts":)\d{16}\b|("(?:conn|message)":)"(?:[^"\\]|\\.)+"`)

func decodeLoosely(t *testing.T, message []byte) (frames []any) {
	t.Helper()
	if err := json.Unmarshal(varying.ReplaceAll(message, []byte(`$1$2"…"`)), &frames); err != nil {
		t.Fatalf("%s: %v", message, err)
	}
	return frames
}

func TestFirstFrameMustBeHello(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	silent := harness.Dial(t, relay.Addr)
	for _, first := range []string{`{"type":"PUBLISH","ref":1,"stream":"a","data":1}`, "hello", `{"type":"HELLO","heartbeat_ms":99}`} {
		client := harness.Dial(t, relay.Addr)
		client.SendText(first)
		client.ExpectClose(protocol.CloseNoHello)
	}
	eager := harness.Dial(t, relay.Addr)
	eager.Send(protocol.Frame{Type: protocol.TypeHello}, publishFrame(1, "a", "1"))
	eager.Expect(protocol.TypeWelcome)
	if ok := eager.Expect(protocol.TypeOK); ok.ID != 1 {
		t.Errorf("the first publish after a HELLO got id %d, want 1", ok.ID)
	}

	silent.ExpectClose(protocol.CloseNoHello)
	eager.RoundTrip()
}
