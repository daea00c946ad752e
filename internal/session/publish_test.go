package session

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/protocol"
)

func TestAnEphemeralEventWithAKeyIsRefusedWithARemedy(t *testing.T) {
	s := &Session{node: NewNode(slog.New(slog.DiscardHandler))}
	s.grant.Store(everything)
	_, err := s.entry(&protocol.Frame{Stream: "a", Key: "k", Ephemeral: true})
	if !errors.Is(err, protocol.CodeBadRequest) || !strings.HasSuffix(err.Error(), "; leave out one of the two") {
		t.Errorf("got %v, want bad_request, and to be told to leave out one of the two", err)
	}
}
