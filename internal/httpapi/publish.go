package httpapi

import (
	"bytes"
	"math"
	"net/http"
	"strconv"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/session"
	"github.com/gapless-relay/gapless/protocol"
	"github.com/gapless-relay/gapless/store"
)

// These are roughly what a request, and each event in it, cost beside the body.
const requestBytes, eventBytes = 32 << 10, 256

type receipt struct {
	ID        int64 `json:"id"`
	TS        int64 `json:"ts"`
	Duplicate bool  `json:"duplicate,omitempty"`
}

// Publish serves POST /v1/events.
func (a *API) Publish(w http.ResponseWriter, r *http.Request) {
	if err := a.checkBodyHeaders(r); err != nil {
		WriteError(w, err)
		return
	}
	a.serveRequest(w, r, requestBytes+int(max(0, r.ContentLength)), func(w http.ResponseWriter, s *session.Session) error {
		entries, array, ephemeral, err := readEntries(w, r, s)
		if err != nil {
			return err
		}
		if wait := s.TryPace(len(entries)); wait > 0 {
			w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(wait.Seconds()))))
			return protocol.CodeRateLimited.Errorf("nothing was stored: that is over the publish rate; wait as Retry-After says, or raise --publish-rate")
		}
		receipts, err := publish(s, entries, ephemeral)
		if err == nil && array {
			WriteJSON(w, http.StatusOK, receipts)
		} else if err == nil {
			WriteJSON(w, http.StatusOK, receipts[0])
		}
		return err
	})
}

// readEntries lets go of the body, so that only the entries wait for the database.
// The account holds those until the request ends, and so covers their receipts too.
func readEntries(w http.ResponseWriter, r *http.Request, s *session.Session) (entries []store.Entry, array, ephemeral bool, err error) {
	body, err := readBody(w, r, s)
	if err != nil {
		return nil, false, false, err
	}
	defer s.Account().Release(body)
	// Small events take many times their text, so room is asked for before they are decoded.
	size := len(body.Bytes)
	taken := decodingBytes(size, min(size/minEventBytes, bytes.Count(body.Bytes, []byte("{"))))
	if err := s.Take(r.Context(), memory.Publishes, taken); err != nil {
		return nil, false, false, err
	}
	frames, array, err := decodeBody(body.Bytes)
	defer s.Account().Add(memory.Publishes, size+len(frames)*eventBytes-taken)
	if err == nil {
		err = s.Hold(len(frames) * eventBytes)
	}
	if err != nil {
		return nil, false, false, err
	}
	entries, err = entriesOf(s, frames, array)
	return entries, array, !array && frames[0].Ephemeral, err
}

func entriesOf(s *session.Session, frames []protocol.Frame, array bool) ([]store.Entry, error) {
	entries := make([]store.Entry, len(frames))
	for i := range frames {
		var err error
		if entries[i], err = s.Entry(&frames[i]); err == nil && array && frames[i].Ephemeral {
			err = protocol.CodeBadRequest.Errorf("an array is stored all or nothing, so it cannot hold an ephemeral event; send that alone")
		}
		if err != nil && array {
			refusal := protocol.AsError(err)
			return nil, refusal.Code.Errorf("event %d of the array: %s", i+1, refusal.Message)
		} else if err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// publish waits even for a client that has left, because the entries hold memory
// until they are settled. The store bounds that wait.
func publish(s *session.Session, entries []store.Entry, ephemeral bool) ([]receipt, error) {
	receipts, done := []receipt{}, make(chan error, 1)
	if ephemeral {
		s.PublishEphemeral(entries[0], func(at protocol.Cursor) {
			receipts = append(receipts, receipt{ID: at.ID, TS: at.TS})
			done <- nil
		})
	} else {
		s.Publish(store.Append{Entries: entries, Done: func(stored []store.Receipt, err error) {
			for _, r := range stored {
				receipts = append(receipts, receipt{r.ID, r.TS, r.Duplicate})
			}
			done <- err
		}})
	}
	err := <-done
	return receipts, err
}
