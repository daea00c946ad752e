package ws

import (
	"net"
	"slices"
	"testing"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/internal/session"
	"github.com/gapless-relay/gapless/protocol"
)

// A recorder notes what each system call would write.
type recorder struct {
	net.Conn
	writes []string
}

func (r *recorder) Write(p []byte) (int, error) {
	r.writes = append(r.writes, string(p))
	return len(p), nil
}

func payload(text string, room int) []byte {
	return append(make([]byte, headerBytes, headerBytes+len(text)+room), text...)
}

func TestAHeldFrameGoesFirstAndSharesAWriteIfThereIsRoom(t *testing.T) {
	for room, want := range map[int][]string{4: {"\x81\x02ok\x81\x05event"}, 3: {"\x81\x02ok", "\x81\x05event"}} {
		peer := new(recorder)
		s := &socket{Conn: peer}
		s.hold(opText, payload("ok", 0))
		if err := s.writeFrame(opText, payload("event", room)); err != nil {
			t.Fatal(err)
		}
		if err := s.flush(); err != nil || !slices.Equal(peer.writes, want) {
			t.Errorf("with room for %d bytes: wrote %q, want %q; error %v", room, peer.writes, want, err)
		}
	}
}

// A page must be checked for erases just before it is written, so it is never held.
func TestOnlyShortAnswersWaitForDeliveries(t *testing.T) {
	account := memory.New(memory.Default).Open(func() {})
	q := newReplyQueue(protocol.Limits{MaxInFlight: 1, MaxInFlightBytes: 1 << 20}, account, notify.New())
	q.send(&protocol.Frame{Type: protocol.TypeOK, Ref: 1})
	if got := string(asArray(q.takeShort())[headerBytes:]); got != `[{"type":"OK","ref":1}]` || q.count != 0 || q.bytes != 0 {
		t.Errorf("took %s, which left %d answers of %d bytes", got, q.count, q.bytes)
	}
	q.sendPage(session.Answer{Text: payload(",{}", 1)})
	if got := q.takeShort(); got != nil {
		t.Errorf("took the page %q", got)
	}
}
