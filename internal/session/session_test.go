package session

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/internal/auth"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/presence"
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
		config, node := auth.Config{Secrets: []string{"a-secret-for-tests-that-is-long-enough"}}, NewNode(slog.New(slog.DiscardHandler))
		verifier, err := auth.NewVerifier(config, nil)
		check(err)
		node.Memory, node.Presence = memory.New(memory.Default), new(presence.Tracker)
		node.Auth, node.Store, node.Hub = &auth.Authenticator{Tokens: verifier}, new(store.Store), fanout.NewHub(nil, fanout.Config{Budget: node.Memory})
		node.Quotas = Quotas{Connections: 1, SubjectConnections: 1, PublishRate: 1}
		s, err := node.Connect(0)
		check(err)
		defer s.Close()
		// The second token lengthens the session, and the third shortens it.
		for _, ttl := range []time.Duration{3 * time.Second, time.Hour, 3 * time.Second} {
			token, err := auth.Sign(config, "ann", auth.Access{Publish: []string{"a"}}, ttl)
			check(err)
			_, err = s.Authenticate(t.Context(), auth.Credentials{Token: token})
			check(err)
			time.Sleep(2 * time.Second)
		}
		time.Sleep(time.Second - time.Nanosecond)
		synctest.Wait()
		_, err = s.entry(&protocol.Frame{Stream: "a"})
		check(err)

		time.Sleep(time.Nanosecond)
		synctest.Wait()
		_, publishErr := s.entry(&protocol.Frame{Stream: "a"})
		if !errors.Is(publishErr, auth.ErrExpired) || !errors.Is(context.Cause(s.Context()), auth.ErrExpired) || s.feed.Close() {
			t.Errorf("at the expiry a publish got %v and the session ended with %v; want both expired, and the feed closed", publishErr, context.Cause(s.Context()))
		}
	})
}

// quietLog is for a hub whose subscriptions start at its head.
type quietLog struct{ fanout.Log }

func (quietLog) CatchUp(context.Context, time.Time) error { return nil }

func TestALargeEventWaitsForRoomWhileASmallOnePasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := NewNode(slog.New(slog.DiscardHandler))
		node.Memory, node.Store, node.Presence = memory.New(memory.Minimum), new(store.Store), new(presence.Tracker)
		node.Hub = fanout.NewHub(quietLog{}, fanout.Config{Budget: node.Memory})
		node.Quotas, node.Limits = Quotas{Connections: 2, PublishRate: 1}, protocol.Limits{MaxSubscriptions: 1, MaxPatterns: 1}
		write := func(s *Session) (deliveries int, err error) {
			batch, err := s.NextBatch(t.Context())
			if err != nil {
				return 0, err
			}
			deliveries = len(batch.Deliveries())
			return deliveries, batch.Write(func() error { return nil })
		}
		follow := func(stream string) *Session {
			s, err := node.Connect(0)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(s.Close)
			_, err = s.Authenticate(t.Context(), auth.Credentials{})
			if err = cmp.Or(err, s.Subscribe(t.Context(), []string{stream}, "", fanout.Request{ID: 1})); err != nil {
				t.Fatal(err)
			} else if n, err := write(s); n != 2 {
				t.Fatalf("got %d frames and %v, want SUBSCRIBED and SYNCED", n, err)
			}
			return s
		}
		large, small, publisher := follow("large"), follow("small"), node.Memory.Open(func() {})
		defer publisher.Close()
		// Writes have no share, so these take all but the reserve.
		for publisher.TryTake(memory.Writes, 100_000) {
		}
		node.Hub.Deliver([]protocol.Event{
			{ID: 1, TS: 1, Stream: "large", Data: bytes.Repeat([]byte("1"), 500_000)},
			{ID: 2, TS: 2, Stream: "small", Data: []byte("1")},
		})
		if n, err := write(large); !errors.Is(err, memory.ErrFull) {
			t.Errorf("the large event: %d frames and %v, want no room", n, err)
		}
		if n, err := write(small); n != 1 {
			t.Errorf("the small event: %d frames and %v", n, err)
		}
		publisher.Add(memory.Writes, -1<<20)
		if n, err := write(large); n != 1 {
			t.Errorf("the large event, with room: %d frames and %v", n, err)
		}
	})
}
