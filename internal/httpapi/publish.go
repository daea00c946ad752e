package httpapi

import (
	"bytes"
	"net/http"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/session"
	"github.com/gapless-relay/gapless/internal/transport"
	"github.com/gapless-relay/gapless/protocol"
)

type receipt struct {
	ID        int64 `json:"id"`
	TS        int64 `json:"ts"`
	Duplicate bool  `json:"duplicate,omitempty"`
}

// Publish serves POST /v1/events.
func (a *API) Publish(w http.ResponseWriter, r *http.Request) {
	if err := a.checkBodyHeaders(r); err != nil {
		transport.WriteError(w, err)
		return
	}
	a.serveRequest(w, r, int(max(0, r.ContentLength)), func(w http.ResponseWriter, s *session.Session) error {
		pending, array, err := a.publishBody(w, r, s)
		if err != nil {
			return err
		}
		// This waits even for a client that has left, because the events hold memory
		// until they are answered. The store bounds the wait.
		outcome := <-pending
		if outcome.Err != nil {
			return outcome.Err
		}
		receipts := make([]receipt, len(outcome.Receipts))
		for i, stored := range outcome.Receipts {
			receipts[i] = receipt{stored.ID, stored.TS, stored.Duplicate}
		}
		if array {
			transport.WriteJSON(w, http.StatusOK, receipts)
		} else {
			transport.WriteJSON(w, http.StatusOK, receipts[0])
		}
		return nil
	})
}

// publishBody frees the body, so that only the events wait for the database.
// The account holds those until the request ends, and so covers their receipts too.
func (a *API) publishBody(w http.ResponseWriter, r *http.Request, s *session.Session) (pending <-chan session.Outcome, array bool, err error) {
	body, err := a.readBody(w, r, s)
	if err != nil {
		return nil, false, err
	}
	defer s.Account().Release(body)
	// Small events take many times their text, so room is asked for before they are decoded.
	size := len(body.Bytes)
	taken := decodingBytes(size, min(size/minEventBytes, bytes.Count(body.Bytes, []byte("{"))))
	if err := s.Take(r.Context(), memory.Publishes, taken); err != nil {
		return nil, false, err
	}
	// RFC 8259 lets a parser ignore a byte-order mark.
	frames, array, err := protocol.DecodeBody(bytes.TrimPrefix(body.Bytes, []byte("\ufeff")))
	defer s.Account().Add(memory.Publishes, size+len(frames)*session.EntryOverhead-taken)
	if err != nil {
		return nil, false, err
	}
	pending, err = s.PublishAll(r.Context(), frames, array)
	return pending, array, err
}
