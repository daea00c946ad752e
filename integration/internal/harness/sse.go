package harness

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// An SSE reads server-sent events by the rules of Firefox's EventSource, which
// ignores the id of a block with no data line. It never reconnects. Like a [Client],
// it reads only when asked, and holds little.
type SSE struct {
	Header http.Header
	// LastID and Retry are what an EventSource would reconnect with, and after.
	LastID string
	Retry  time.Duration

	t     testing.TB
	body  io.Closer
	lines *bufio.Reader
}

// A Message is a block whose data is not empty. Name is empty for an event of the log.
type Message struct{ Name, Data string }

// SSE opens /v1/sse with a query string. Headers are as in [Do].
func (r *Relay) SSE(query string, headers ...string) *SSE {
	r.t.Helper()
	return OpenSSE(r.t, r.URL()+"/v1/sse?"+query, headers...)
}

// OpenSSE asks as an EventSource does, and reads the first block, which holds
// either the start as LastID or a refusal. So on return the subscription exists.
func OpenSSE(t testing.TB, url string, headers ...string) *SSE {
	t.Helper()
	transport := &http.Transport{DialContext: narrowDialer.DialContext, DisableKeepAlives: true, ResponseHeaderTimeout: Patience}
	response, err := transport.RoundTrip(newRequest(t, http.MethodGet, url, "", append([]string{"Accept: text/event-stream"}, headers...)))
	if err != nil {
		t.Fatal(err)
	}
	if response.StatusCode != http.StatusOK || response.Header.Get("Content-Type") != "text/event-stream" {
		t.Fatalf("an EventSource would give up on %+v", ReadAnswer(t, response))
	}
	s := &SSE{Header: response.Header, t: t, body: response.Body, lines: bufio.NewReader(response.Body)}
	t.Cleanup(s.Cut)
	s.readStart()
	return s
}

// readStart leaves a refusal to be read again.
func (s *SSE) readStart() {
	s.t.Helper()
	message, err := s.readBlock()
	if err != nil {
		s.t.Fatalf("read the start of a stream: %v", err)
	} else if message.Data != "" {
		s.lines = bufio.NewReader(io.MultiReader(strings.NewReader("event:"+message.Name+"\ndata:"+message.Data+"\n\n"), s.lines))
	}
}

// Cut closes the connection.
func (s *SSE) Cut() { _ = s.body.Close() }

// Read returns the next message, or [io.EOF] after a clean end.
func (s *SSE) Read() (Message, error) {
	for {
		if message, err := s.readBlock(); err != nil || message.Data != "" {
			return message, err
		}
	}
}

// AwaitPosition reads until LastID is this cursor. No message may come first.
func (s *SSE) AwaitPosition(cursor protocol.Cursor) {
	s.t.Helper()
	defer time.AfterFunc(Patience, s.Cut).Stop()
	for s.LastID != cursor.String() {
		if message, err := s.readBlock(); err != nil || message.Data != "" {
			s.t.Fatalf("after %q got %.300q, %v; want the position %s", s.LastID, message, err, cursor)
		}
	}
}

func (s *SSE) readBlock() (Message, error) {
	defer time.AfterFunc(Patience, s.Cut).Stop()
	var message Message
	var data []string
	for id := s.LastID; ; {
		line, err := s.lines.ReadString('\n')
		if err != nil {
			return Message{}, err
		} else if strings.Contains(line, "\r") {
			return Message{}, errors.New("the stream holds a CR, where an EventSource would end the line")
		} else if line == "\n" {
			if data != nil {
				s.LastID, message.Data = id, strings.Join(data, "\n")
			}
			return message, nil
		}
		field, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":")
		switch value = strings.TrimPrefix(value, " "); field {
		case "id":
			id = value
		case "event":
			message.Name = value
		case "data":
			data = append(data, value)
		case "retry":
			ms, _ := strconv.Atoi(value)
			s.Retry = time.Duration(ms) * time.Millisecond
		}
	}
}

// Next returns the next message, which must be an event.
func (s *SSE) Next() protocol.Event {
	s.t.Helper()
	message, err := s.Read()
	if err != nil {
		s.t.Fatalf("read an event after %s: %v", s.LastID, err)
	}
	return s.event(message)
}

func (s *SSE) event(message Message) (event protocol.Event) {
	s.t.Helper()
	if message.Name != "" || json.Unmarshal([]byte(message.Data), &event) != nil {
		s.t.Fatalf("got %.300q, want an event", message)
	}
	return event
}

// Through returns the ids of the events up to the one with lastID.
func (s *SSE) Through(lastID int64) (ids []int64) {
	s.t.Helper()
	for len(ids) == 0 || ids[len(ids)-1] < lastID {
		ids = append(ids, s.Next().ID)
	}
	return ids
}

// Rest reads to a clean end. It returns the ids of the events, and the refusal
// in a "closed" message if that came last.
func (s *SSE) Rest() (ids []int64, closed protocol.Error) {
	s.t.Helper()
	for {
		switch message, err := s.Read(); {
		case errors.Is(err, io.EOF):
			return ids, closed
		case err != nil || closed.Code != "":
			s.t.Fatalf("after %d events and the refusal %q got %.300q, %v; want the end", len(ids), closed.Code, message, err)
		case message.Name == "closed":
			closed = Answer{Body: message.Data}.Refusal()
		default:
			ids = append(ids, s.event(message).ID)
		}
	}
}
