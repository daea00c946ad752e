package session

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/internal/auth"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/metrics"
	"github.com/gapless-relay/gapless/protocol"
	"github.com/gapless-relay/gapless/store"
)

func TestAccessEndsExactlyAtTheLatestTokensExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		check := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		config, node := auth.Config{Secrets: []string{"a-secret-for-tests-that-is-long-enough"}}, NewNode(metrics.NewRecorder(slog.New(slog.DiscardHandler)))
		verifier, err := auth.NewVerifier(config, nil)
		check(err)
		node.Memory = memory.New(memory.Default)
		node.Verifier, node.Store, node.Hub = verifier, new(store.Store), fanout.NewHub(nil, fanout.Config{Budget: node.Memory})
		node.Quotas = Quotas{Connections: 1, SubjectConnections: 1, PublishRate: 1}
		s, err := node.Connect(0)
		check(err)
		defer s.Close()
		// The second token lengthens the session, and the third shortens it.
		for _, ttl := range []time.Duration{3 * time.Second, time.Hour, 3 * time.Second} {
			token, err := auth.Sign(config, "ann", auth.Access{Publish: []string{"a"}}, ttl)
			check(err)
			_, err = s.Authenticate(t.Context(), token)
			check(err)
			time.Sleep(2 * time.Second)
		}
		time.Sleep(time.Second - time.Nanosecond)
		synctest.Wait()
		_, err = s.Entry(&protocol.Frame{Stream: "a"})
		check(err)

		time.Sleep(time.Nanosecond)
		synctest.Wait()
		_, publishErr := s.Entry(&protocol.Frame{Stream: "a"})
		if !errors.Is(publishErr, auth.ErrExpired) || !errors.Is(context.Cause(s.Context()), auth.ErrExpired) || s.Feed().Close() {
			t.Errorf("at the expiry a publish got %v and the session ended with %v; want both expired, and the feed closed", publishErr, context.Cause(s.Context()))
		}
	})
}
