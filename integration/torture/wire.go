package torture

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/coder/websocket"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

// A socket is a bare WebSocket that, unlike those of the harness, expects to be broken.
type socket struct {
	conn   *websocket.Conn
	unread []protocol.Frame
	now    func() moment
	// heartbeats has the times at which the unanswered ones were sent. What follows the
	// answer to one was written after that time, however long it then lay in buffers.
	heartbeats chan moment
	// writtenAfter is such a time for the frame that was read last. Owned by the reader.
	writtenAfter moment
}

// mostHeartbeats bounds those that wait for an answer.
const mostHeartbeats = 64

// dial returns a socket that has been welcomed. A refusal is a [protocol.Code].
func (r *round) dial(ctx context.Context, address, token string, features ...string) (*socket, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	conn, _, err := websocket.Dial(ctx, "ws://"+address+"/v1/ws", &websocket.DialOptions{HTTPClient: r.client})
	if err != nil {
		return nil, err
	}
	conn.SetReadLimit(protocol.MaxMessageBytes)
	s := &socket{conn: conn, now: r.now, heartbeats: make(chan moment, mostHeartbeats)}
	_ = s.send(ctx, protocol.Frame{Type: protocol.TypeHello, Token: token, Features: features}) // a failure shows in the read
	first, err := s.read(ctx)
	if err == nil && first.Type != protocol.TypeWelcome {
		err = first.Code
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *socket) close() { _ = s.conn.CloseNow() }

func (s *socket) send(ctx context.Context, frames ...protocol.Frame) error {
	var message []byte
	for i := range frames {
		if frames[i].Type == protocol.TypeHeartbeat {
			s.heartbeats <- s.now()
		}
		message = frames[i].AppendJSON(append(message, ','))
	}
	message[0] = '['
	return s.conn.Write(ctx, websocket.MessageText, append(message, ']'))
}

// beat keeps writtenAfter recent, until the socket fails or ctx ends. Nobody else may send heartbeats on it.
func (s *socket) beat(ctx context.Context) {
	for sleep(ctx, 200*time.Millisecond) {
		if len(s.heartbeats) < mostHeartbeats && s.send(ctx, protocol.Frame{Type: protocol.TypeHeartbeat}) != nil {
			return
		}
	}
}

func (s *socket) read(ctx context.Context) (protocol.Frame, error) {
	for len(s.unread) == 0 {
		_, message, err := s.conn.Read(ctx)
		if err != nil {
			return protocol.Frame{}, err
		}
		for frame, err := range protocol.Decode(message) {
			if err != nil {
				return protocol.Frame{}, err
			}
			s.unread = append(s.unread, *frame)
		}
	}
	frame := s.unread[0]
	s.unread = s.unread[1:]
	if frame.Type == protocol.TypeHeartbeat && len(s.heartbeats) > 0 {
		s.writtenAfter = <-s.heartbeats
	}
	return frame, nil
}

// ask sends a request, and returns the frame with its ref.
func (s *socket) ask(ctx context.Context, request protocol.Frame) (answer protocol.Frame, err error) {
	for err = s.send(ctx, request); err == nil && answer.Ref != request.Ref; {
		answer, err = s.read(ctx)
	}
	return answer, err
}

// noteFrame records a frame of a subscription, and returns its note.
func (r *recorder) noteFrame(w *watch, f protocol.Frame, writtenAfter moment) (n note) {
	switch f.Type {
	case protocol.TypeEvent:
		n = note{Kind: gotEvent, event: digest(f.Event())}
	case protocol.TypeErased:
		n = note{Kind: gotEvent, event: digestNotice(f.Erasure())}
	case protocol.TypeAccess:
		n = accessNote(f.Access())
	case protocol.TypeSkipped:
		n = skippedNote(f.Cursor())
	case protocol.TypeSubscribed, protocol.TypeProgress, protocol.TypeSynced:
		n = positionNote(f.Cursor())
		n.Synced = f.Type == protocol.TypeSynced
	case protocol.TypeSyncRequired:
		n = note{Kind: gotSignal, event: event{ID: f.After.ID, TS: f.After.TS}, Reason: f.Reason, Dropped: f.Dropped}
	case protocol.TypeClosed:
		n = note{Kind: gotClosed, Code: f.Code}
	default:
		return n
	}
	n.WrittenAfter = writtenAfter
	r.note(w, n)
	return n
}

// request makes an HTTP request. Headers alternate between names and values.
func (r *run) request(ctx context.Context, method, url, token string, body io.Reader, headers ...string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	return r.client.Do(request)
}

func (r *run) token(subject string, life time.Duration, patterns ...string) string {
	token, _ := harness.ShortToken(r.t, life, subject, patterns...)
	return token
}
