package session

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/gapless-relay/gapless/internal/auth"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/presence"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	maxPresenceBytes = 4 << 10
	maxSessionBytes  = 64
)

// Join accepts one JOIN of a connection. Unless it returns an error, done is told the outcome
// later, and must not block. It waits for the publish rate and for memory as [Session.Publish] does.
func (s *Session) Join(ctx context.Context, f *protocol.Frame, asOf time.Time, done func(error)) error {
	if err := s.awaitRate(ctx); err != nil {
		return err
	}
	key, err := s.presenceKey(f)
	if err != nil {
		return err
	}
	data, err := presenceData(f.Data)
	if err != nil {
		return err
	}
	cost := len(data) + key.Bytes()
	if err := s.takeForPublish(ctx, cost); err != nil {
		return err
	}
	rights := s.watchRights(false)
	err = s.checkWrite(ctx, asOf, func() error {
		grant, err := s.access()
		if err != nil {
			return err
		}
		return grant.CanJoin(key.Stream)
	})
	if err == nil {
		err = s.hold(key, data, func(err error) {
			s.account.Add(memory.Publishes, -cost)
			done(err)
		})
	}
	if err != nil {
		s.account.Add(memory.Publishes, -cost)
	} else if rights.Changed() {
		s.reviewPresence(func(stream string) bool { return stream == key.Stream }) // that change may not have seen this join
	}
	return err
}

func (s *Session) hold(key presence.Key, data []byte, done func(error)) error {
	if !s.presence.Holds(key) {
		if !s.account.Admit(key.Bytes()) {
			return s.countRefusal(memory.ErrFull)
		}
		s.presenceBytes += key.Bytes()
	}
	defer s.settlePresenceBytes()
	return s.presence.Join(key, data, done)
}

// settlePresenceBytes gives back the memory of the presences that have ended since the last request.
func (s *Session) settlePresenceBytes() {
	held := s.presence.Bytes()
	s.account.Add(memory.Connections, held-s.presenceBytes)
	s.presenceBytes = held
}

// Leave accepts one LEAVE, as [Session.Join] does a JOIN. It needs no right. It counts
// against the publish rate unless it ends a join of this connection, which has paid for it.
func (s *Session) Leave(ctx context.Context, f *protocol.Frame, done func(error)) error {
	key, err := s.presenceKey(f)
	if err == nil && !s.presence.Holds(key) {
		err = s.awaitRate(ctx)
	}
	if err != nil {
		return err
	}
	defer s.settlePresenceBytes()
	return s.presence.Leave(key, done)
}

// MemberIn returns whom a JOIN or a LEAVE is about. A client that signed in by a cookie has no other way to know.
func (s *Session) MemberIn(f *protocol.Frame) string { return cmp.Or(s.subject.name, f.Member) }

func (s *Session) presenceKey(f *protocol.Frame) (presence.Key, error) {
	key := presence.Key{Stream: f.Stream, Member: s.MemberIn(f), Session: f.Session}
	if err := cmp.Or(protocol.CheckStream(f.Stream), s.checkUpgraded("presence")); err != nil {
		return key, err
	}
	switch authenticated := s.node.Auth != nil; {
	case len(f.Session) > maxSessionBytes || protocol.CheckKey(f.Session) != nil:
		return key, protocol.CodeBadRequest.Errorf(`"session" must be 1 to %d bytes of UTF-8 with no control character; use a random string`, maxSessionBytes)
	case authenticated && f.Member != "":
		return key, protocol.CodeBadRequest.Errorf(`"member" is only for a relay without tokens; leave it out, since the member is your subject`)
	case authenticated && key.Member == "":
		return key, protocol.CodeForbidden.Errorf("a visitor with no subject cannot be present; have the application give this user one")
	case protocol.CheckKey(key.Member) != nil:
		return key, protocol.CodeBadRequest.Errorf(`this relay has no tokens, so "member" must say who you are; give 1 to 255 bytes of UTF-8 with no control character`)
	}
	return key, nil
}

// presenceData checks a JOIN's data, and returns a copy.
func presenceData(data []byte) ([]byte, error) {
	if len(data) == 0 {
		return []byte("null"), nil
	} else if len(data) > maxPresenceBytes {
		return nil, protocol.CodeTooLarge.Errorf("data is %d bytes, over the limit of %d for presence; keep only what a roster shows", len(data), maxPresenceBytes)
	}
	// Its event holds it one level down.
	if _, err := protocol.CompactData(slices.Concat([]byte("["), data, []byte("]"))); err != nil {
		return nil, protocol.CodeBadRequest.Errorf("data is nested too deeply to fit in a presence event; flatten it")
	}
	return bytes.Clone(data), nil
}

// reviewPresence leaves those of the affected streams on which the session may no longer be present.
func (s *Session) reviewPresence(affected func(stream string) bool) {
	if grant := s.grant.Load(); grant != nil && s.presence != nil {
		s.presence.Evict(func(stream string) bool { return affected(stream) && !grant.Allows(auth.Presence, stream) })
	}
}

// Members reads a page of a stream's members after a name, and has encode append it to an empty buffer.
func (s *Session) Members(
	ctx context.Context, stream, after string, limit int, asOf time.Time, encode func([]byte, *protocol.Roster) []byte,
) (Answer, error) {
	if err := protocol.CheckStream(stream); err != nil {
		return Answer{}, err
	} else if after != "" && protocol.CheckKey(after) != nil {
		return Answer{}, protocol.CodeBadRequest.Errorf(`"after_member" is no member's name; give the last one of the page before`)
	}
	rights := s.watchRights(false)
	rights.roster = stream
	if _, err := s.readable(ctx, []string{stream}, 1, false, asOf); err != nil {
		return Answer{}, err
	} else if err := s.checkUpgraded("presence"); err != nil {
		return Answer{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, removalTimeout)
	defer cancel()
	roster, err := s.node.Presence.Roster(ctx, stream, after, limit)
	if err != nil {
		return Answer{}, s.unlessEnded(s.node.hideFailure(err, "the members could not be read; try again"))
	}
	const rosterBytes, memberBytes = 192, 64
	size := rosterBytes
	for _, m := range roster.Members {
		size += memberBytes + len(m.Member) + len(m.Data)
	}
	if err := s.followTo(ctx, roster.Cursor); err != nil {
		return Answer{}, err
	}
	return s.encodeAnswer(ctx, size, rights, &protocol.Frame{Roster: &roster}, func(dst []byte) []byte { return encode(dst, &roster) })
}
