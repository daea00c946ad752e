package session

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/protocol"
)

// Streams lists the streams after a name that match and that the client may read, and has
// encode append the list to an empty buffer.
func (s *Session) Streams(
	ctx context.Context, streams []string, after string, limit int, asOf time.Time, encode func([]byte, *protocol.StreamList) []byte,
) (Answer, error) {
	answer, err := s.listStreams(ctx, streams, after, limit, asOf, encode)
	if errors.Is(err, errListOutdated) {
		return s.listStreams(ctx, streams, after, limit, asOf, encode)
	}
	return answer, err
}

func (s *Session) listStreams(
	ctx context.Context, streams []string, after string, limit int, asOf time.Time, encode func([]byte, *protocol.StreamList) []byte,
) (Answer, error) {
	rights := s.watchRights(true)
	patterns, err := s.listable(ctx, streams, after, asOf)
	if err != nil {
		return Answer{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, removalTimeout)
	defer cancel()
	list, err := s.node.Store.Removal().Streams(ctx, patterns, after, limit)
	if err != nil {
		return Answer{}, s.unlessEnded(s.node.hideFailure(err, "the streams could not be listed; try again"))
	}
	const listBytes, streamBytes = 192, 140
	size := listBytes + len(list.Next)
	var newest protocol.Cursor
	for _, info := range list.Streams {
		size += streamBytes + len(info.Stream)
		newest = later(newest, protocol.Cursor{ID: info.Newest, TS: info.NewestTS})
	}
	if err := s.followTo(ctx, newest); err != nil {
		return Answer{}, err
	}
	return s.encodeAnswer(ctx, size, rights, &protocol.Frame{List: &list}, func(dst []byte) []byte { return encode(dst, &list) })
}

// encodeAnswer waits for about the room that a list or a roster needs, and checks that it may still be sent.
func (s *Session) encodeAnswer(ctx context.Context, size int, rights RightsWatch, f *protocol.Frame, encode func([]byte) []byte) (Answer, error) {
	if err := s.Take(ctx, memory.Answers, size); err != nil {
		return Answer{}, err
	} else if err := s.unlessEnded(rights.Filter(f)); err != nil {
		s.account.Add(memory.Answers, -size)
		return Answer{}, err
	}
	text := encode(make([]byte, 0, size))
	s.account.Add(memory.Answers, cap(text)-size)
	return Answer{Text: text, Rights: rights}, nil
}

// listable returns the part of the patterns that may be read, or a refusal if there is none.
func (s *Session) listable(ctx context.Context, streams []string, after string, asOf time.Time) (readable protocol.Patterns, err error) {
	patterns, err := s.parsePatterns(streams, s.node.Limits.MaxPatterns)
	if err == nil && after != "" {
		err = protocol.CheckStream(strings.TrimPrefix(after, protocol.PresencePrefix))
	}
	if err != nil {
		return readable, err
	}
	rights := liveRights{s}
	if err := s.checkRead(ctx, asOf, func() error {
		if readable = rights.Readable(patterns); readable.Len() == 0 {
			return rights.CanRead(patterns)
		}
		return nil
	}); err != nil {
		return readable, err
	}
	return readable, s.checkUpgraded("listing streams")
}
