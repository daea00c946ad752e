package httpapi

import (
	"cmp"
	"context"
	cryptorand "crypto/rand"
	"errors"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/metrics"
	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/internal/session"
	"github.com/gapless-relay/gapless/internal/transport"
	"github.com/gapless-relay/gapless/protocol"
)

const keepAliveInterval = 25 * time.Second

// SSE serves GET /v1/sse. It is a subscription like any other, repaired by the relay.
func (a *API) SSE(w http.ResponseWriter, r *http.Request) {
	if !a.flusher.Check(w, a.Log) {
		return
	}
	s, err := a.Node.Connect(streamBytes + transport.HeaderBytes(r))
	if err != nil {
		a.refuseStream(w, r, err)
		return
	}
	defer s.Close()
	// Waits for the database and for memory end with the session, and with the request.
	waits, cancel := context.WithCancel(s.Context())
	defer cancel()
	defer context.AfterFunc(r.Context(), cancel)()
	end, err := subscribe(waits, r, s)
	if err != nil {
		a.refuseStream(w, r, err)
		return
	}
	if end.told {
		w.Header().Set("Cache-Control", "no-store")
		w.WriteHeader(http.StatusNoContent)
		return
	}
	out := a.openStream(w)
	out.ending = end
	if r.Method != http.MethodHead {
		id := cryptorand.Text()[:12]
		w.Header().Set("Gapless-Conn", id)
		s.Identify(metrics.SSE, id, r.RemoteAddr)
		s.RecordClose(metrics.SSE, out.follow(r.Context(), waits, s), id, r.RemoteAddr)
	}
}

func subscribe(ctx context.Context, r *http.Request, s *session.Session) (ending, error) {
	if _, err := s.Authenticate(ctx, transport.Credentials(r)); err != nil {
		return ending{}, err
	}
	p := readParams(r)
	streams, from := p.streams(), p.text("from")
	// event-source-polyfill resumes by adding lastEventId to its first URL.
	lastEventID := cmp.Or(r.Header.Get("Last-Event-ID"), p.text("lastEventId"))
	request := fanout.Request{
		ID: 1, Overflow: fanout.Repair, AsOf: time.Now(),
		After: p.cursor(cmp.Or(lastEventID, p.text("after"))), Since: p.time("since"),
		Last: p.number("last", 0, protocol.MaxPageEvents), Latest: p.flag("latest"),
		// PROGRESS becomes a position, which every client understands.
		Progress: true, Removal: p.hasFeature(protocol.FeatureRemoval), SkipRemoved: p.flag("skip_removed"),
		Allowed: p.flag("allowed"), Access: p.hasFeature(protocol.FeatureAccess),
	}
	// An EventSource cannot change its URL, so one that asked for what is kept still does when it resumes.
	if p.text("after") == "" && request.Since == nil {
		request.SkipUntilSynced = request.Last == nil && session.StartsAtEarliest(from, request.Latest) || request.Last != nil && *request.Last > 0
	}
	if p.err != nil {
		return ending{}, p.err
	} else if err := s.Subscribe(ctx, streams, from, request); err != nil {
		return ending{}, err
	}
	end, err := findEnding(ctx, s, streams)
	end.told = end.finalID != 0 && strings.HasSuffix(lastEventID, endedSuffix) && end.finalID <= request.After.ID
	return end, err
}

// refuseStream answers 200 where it can, because an EventSource cannot read any
// other status, and never tries again after one.
func (a *API) refuseStream(w http.ResponseWriter, r *http.Request, err error) {
	refusal := protocol.AsError(err)
	if !transport.Retryable(refusal) && !strings.Contains(r.Header.Get("Accept"), "text/event-stream") {
		transport.WriteError(w, refusal)
		return
	}
	out := a.openStream(w)
	out.end(refusal)
	_ = out.flush()
}

// follow returns why the stream has ended.
func (o *stream) follow(request, waits context.Context, s *session.Session) metrics.Close {
	// A stalled write must not outlast the session.
	defer o.endWithin(endGrace) // the server still writes the end of the response
	defer notify.AfterFunc(s.Context(), func() { o.endWithin(endGrace) })()
	defer notify.AfterFunc(o.aborted, func() { o.endWithin(stopGrace) })()
	keepAlive := time.NewTicker(keepAliveInterval)
	defer keepAlive.Stop()
	o.retry(time.Second + rand.N(2*time.Second))
	for {
		var ended, err error
		select {
		case <-s.Ready():
			ended, err = o.deliver(waits, s)
		case <-keepAlive.C:
			o.pending = append(o.pending, ": keep-alive\n"...)
			o.position(o.cursor)
		case <-s.Context().Done():
			ended = s.Context().Err()
		case <-request.Done():
			return metrics.CloseClient
		}
		if cause := context.Cause(s.Context()); ended != nil && cause != nil {
			ended = cause
			o.end(protocol.AsError(cause))
		}
		if err == nil {
			err = o.flush()
		}
		switch {
		case ended != nil:
			return session.CloseReason(ended)
		case err != nil:
			return writeFailure(s, err)
		}
	}
}

func writeFailure(s *session.Session, err error) metrics.Close {
	if cause := context.Cause(s.Context()); cause != nil {
		return session.CloseReason(cause)
	} else if errors.Is(err, os.ErrDeadlineExceeded) {
		return metrics.CloseStalled
	}
	return metrics.CloseClient
}

// deliver writes what is ready. It returns why the stream ends, if it does, and
// the write's error.
func (o *stream) deliver(ctx context.Context, s *session.Session) (ended, err error) {
	batch, err := s.NextBatch(ctx)
	if errors.Is(err, memory.ErrFull) {
		o.end(memory.ErrFull)
		return err, nil
	} else if err != nil && s.Context().Err() != nil {
		return err, nil
	} else if err != nil {
		return nil, err
	}
	o.pending = append(batch.Buffer(), o.pending...)
	ended = cmp.Or(o.encode(&batch), batch.Ended)
	err = batch.Write(func() error {
		if batch.Large != nil {
			return o.flush(batch.Large, []byte("\n\n"))
		}
		return o.flush()
	})
	if errors.Is(ended, errStreamEnded) {
		o.endForGood() // only now, since the final event may be the large one
	}
	return ended, err
}

// encode leaves out a large event's JSON. It returns why the subscription has ended, if it has.
func (o *stream) encode(batch *session.Batch) error {
	for _, d := range batch.Deliveries() {
		switch {
		case d.Event != nil:
			if d.Event.IsAccess() {
				o.pending = append(o.pending, "event: access\n"...)
			} else if d.Event.Cursor.ID > 0 {
				o.id(d.Event.Cursor)
			}
			if d.Event.IsNotice() {
				o.pending = append(o.pending, "event: erased\n"...)
			}
			// An event's JSON is always one line, so it cannot forge a field.
			o.pending = append(o.pending, "data: "...)
			if batch.Large == nil {
				o.pending = append(append(o.pending, d.Event.JSON...), "\n\n"...)
			}
		case d.Frame.Type == protocol.TypeClosed:
			o.end(&protocol.Error{Code: d.Frame.Code, Message: d.Frame.Message})
			return d.Frame.Code
		case d.Frame.Type == protocol.TypeSkipped:
			o.skipped(d.Frame.Cursor())
		case d.Frame.Type == protocol.TypeSubscribed || d.Frame.Cursor() != o.cursor:
			o.position(d.Frame.Cursor())
		}
		if o.ending.reachedWith(d) {
			return errStreamEnded
		}
	}
	return nil
}
