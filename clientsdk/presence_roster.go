package clientsdk

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/protocol"
)

// A MemberChange says that a member has come, has other data, or has gone.
type MemberChange struct {
	// Type is "join", "update" or "leave".
	Type   string `json:"type"`
	Member string `json:"member"`
	// Data is the member's new data, or for a leave its last.
	Data json.RawMessage `json:"data"`
}

const (
	changeJoin   = "join"
	changeUpdate = "update"
	changeLeave  = "leave"
)

// A MemberQuery selects a page of a stream's members.
type MemberQuery struct {
	Stream string
	// After leaves out the names up to this one. For the next page, set it to the last one's name.
	After string
	// Limit bounds one page, at most 1,000. Zero leaves that to the relay.
	Limit int
}

func (q MemberQuery) frame() *protocol.Frame {
	return &protocol.Frame{Type: protocol.TypeMembers, Stream: q.Stream, AfterMember: q.After, Limit: int64(q.Limit)}
}

// Members returns one page of a stream's members, by name. To follow them, use [Client.Presence].
func (c *Client) Members(ctx context.Context, query MemberQuery) (Roster, error) {
	if err := protocol.CheckStream(query.Stream); err != nil {
		return Roster{}, err
	}
	r, err := c.call(ctx, query.frame(), sendRules{feature: protocol.FeaturePresence})
	if err != nil {
		return Roster{}, err
	}
	return r.roster, nil
}

// Members returns a copy of the roster, by name. To follow a large one, use [PresenceOptions.OnChange].
func (p *Presence) Members() []Member {
	p.mu.Lock()
	members := slices.Collect(maps.Values(p.members))
	p.mu.Unlock()
	slices.SortFunc(members, func(a, b Member) int { return strings.Compare(a.Member, b.Member) })
	return members
}

var errRosterErased = errors.New("presence events were erased")

// keepRoster calls loaded after each load, and returns why it cannot go on.
func (p *Presence) keepRoster(loaded func()) error {
	for failures := 0; ; failures++ {
		began := time.Now()
		err := p.followRoster(loaded)
		erased := errors.Is(err, errRosterErased)
		if !erased && !errors.Is(err, protocol.CodeCursorExpired) && !errors.Is(err, protocol.CodeCursorInvalid) {
			return err
		}
		if erased || time.Since(began) >= stableAfter {
			failures = 0
		}
		notify.Sleep(p.lifetime, repairDelay(failures+1))
	}
}

// followRoster loads the members, and applies their events until an erase may have hidden one.
func (p *Presence) followRoster(loaded func()) error {
	ctx, stop := context.WithCancelCause(p.lifetime)
	defer stop(nil)
	members, cursor, err := p.loadRoster()
	if err != nil {
		return err
	}
	events, err := p.client.Subscribe(ctx, After(cursor), protocol.PresencePrefix+p.stream)
	if err != nil {
		return err
	}
	defer events.Close()
	events.OnErased(func(Erasure) { stop(errRosterErased) })
	changes := p.replaceRoster(members)
	loaded()
	for _, change := range changes {
		p.report(change)
	}
	for event, err := range events.Events(ctx) {
		if err != nil {
			stop(err)
		} else if change, changed := p.apply(event); changed {
			p.report(change)
		}
	}
	return context.Cause(ctx)
}

// loadRoster returns the first page's cursor, since the events after it also cover what later pages missed.
func (p *Presence) loadRoster() (members map[string]Member, cursor Cursor, err error) {
	members = map[string]Member{}
	for query := (MemberQuery{Stream: p.stream, Limit: protocol.MaxPageEvents}); ; {
		r, err := p.callUntilAnswered(p.lifetime, query.frame())
		if err != nil {
			return nil, cursor, err
		}
		if query.After == "" {
			cursor = r.roster.Cursor
		}
		for _, m := range r.roster.Members {
			members[m.Member], query.After = m, m.Member
		}
		if !r.roster.More {
			return members, cursor, nil
		}
	}
}

func (p *Presence) replaceRoster(members map[string]Member) (changes []MemberChange) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for name, old := range p.members {
		if _, stays := members[name]; !stays {
			changes = append(changes, MemberChange{changeLeave, name, old.Data})
		}
	}
	for name, m := range members {
		if old, known := p.members[name]; !known {
			changes = append(changes, MemberChange{changeJoin, name, m.Data})
		} else if !bytes.Equal(old.Data, m.Data) {
			changes = append(changes, MemberChange{changeUpdate, name, m.Data})
		}
	}
	p.members = members
	p.noteIfSelfMissingLocked()
	return changes
}

// apply takes an event as an upsert or a delete, since a later page may already have shown it.
func (p *Presence) apply(event Event) (change MemberChange, changed bool) {
	if json.Unmarshal(event.Data, &change) != nil {
		return change, false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	name := change.Member
	old, known := p.members[name]
	switch change.Type {
	case changeLeave:
		delete(p.members, name)
		if name == p.self {
			p.noteIfSelfMissingLocked()
		}
		return change, known
	case changeJoin, changeUpdate:
		m := Member{Member: name, Data: change.Data, Since: event.TS}
		change.Type = changeJoin
		if known {
			change.Type, m.Since = changeUpdate, old.Since
		}
		p.members[name] = m
		return change, !known || !bytes.Equal(old.Data, change.Data)
	}
	return change, false
}

func (p *Presence) report(change MemberChange) {
	if p.options.OnChange != nil && p.Err() == nil {
		p.options.OnChange(change)
	}
}

func (p *Presence) noteIfSelfMissingLocked() {
	if p.isSelfMissingLocked() {
		p.selfMissing.Notify()
	}
}

func (p *Presence) isSelfMissing() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.isSelfMissingLocked()
}

func (p *Presence) isSelfMissingLocked() bool {
	_, present := p.members[p.self]
	return p.self != "" && !present
}
