package session

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/gapless-relay/gapless/internal/auth"
	"github.com/gapless-relay/gapless/internal/consumeradmin"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/protocol"
)

// Consumers returns, as JSON, a page of the consumers after a name that the client may work for.
func (s *Session) Consumers(ctx context.Context, after string, limit int) ([]byte, error) {
	if after != "" && protocol.CheckStream(after) != nil {
		return nil, protocol.CodeBadRequest.Errorf(`"after" is no consumer's name; give the "next" of the page before`)
	} else if err := s.checkUpgraded("listing consumers"); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, removalTimeout)
	defer cancel()
	visible := func(name string) bool { return s.mayConsume(name) == nil }
	list, err := s.node.Store.ConsumerAdmin().List(ctx, after, limit, visible)
	if err != nil {
		return nil, s.unlessEnded(s.node.hideFailure(err, "the consumers could not be listed; try again"))
	}
	text, _ := json.Marshal(list) // our own plain types cannot fail
	if err := s.unlessEnded(s.Take(ctx, memory.Answers, cap(text))); err != nil {
		return nil, err
	} else if slices.ContainsFunc(list.Consumers, func(c consumeradmin.Consumer) bool { return !visible(c.Name) }) {
		return nil, errListOutdated
	}
	return text, nil
}

func (s *Session) mayConsume(name string) error {
	grant, err := s.access()
	if err != nil {
		return err
	}
	return grant.CanConsume(name)
}

// Parked returns, as JSON, a page of a consumer's parked events after an id. It leaves out the streams that the client may not read.
func (s *Session) Parked(ctx context.Context, name string, after int64, limit int, asOf time.Time) ([]byte, error) {
	if protocol.CheckStream(name) != nil {
		return nil, protocol.CodeBadRequest.Errorf(`"consumer" is missing, or is no consumer's name; add one such as ?consumer=mailer`)
	} else if err := s.checkRead(ctx, asOf, func() error { return s.mayConsume(name) }); err != nil {
		return nil, err
	} else if err := s.checkUpgraded("listing parked events"); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, removalTimeout)
	defer cancel()
	erasures := s.node.Hub.WatchErasures()
	page, err := s.node.Store.ConsumerAdmin().Parked(ctx, name, liveRights{s}.Readable(consumeradmin.AllStreams), after, limit)
	if err != nil {
		return nil, s.unlessEnded(s.node.hideFailure(err, "the parked events could not be read; try again"))
	}
	if n := len(page.Parked); n > 0 {
		if err := s.followTo(ctx, protocol.Cursor{ID: page.Parked[n-1].ID, TS: page.Parked[n-1].TS}); err != nil {
			return nil, err
		}
	}
	text := page.AppendJSON(nil)
	if err := s.Take(ctx, memory.Answers, cap(text)); err != nil {
		return nil, err
	}
	grant, err := s.access()
	if err != nil {
		return nil, err
	}
	erased, complete := erasures.Advance()
	withdrawn := func(p consumeradmin.Parked) bool {
		return erased.Covers(p.Stream, p.ID) || !grant.Allows(auth.Subscribe, p.Stream)
	}
	if !complete || slices.ContainsFunc(page.Parked, withdrawn) {
		return nil, protocol.CodeUnavailable.Errorf("an erase or a change of your rights came while this page was on its way; ask for it again")
	}
	return text, grant.CanConsume(name)
}
