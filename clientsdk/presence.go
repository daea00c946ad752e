package clientsdk

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/gapless-relay/gapless/internal/eventdata"
	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/protocol"
)

// PresenceOptions configure a [Presence]. The zero value only watches.
type PresenceOptions struct {
	// Data, unless nil, joins the stream. It is encoded as for [Client.Publish], in at most 4 KiB.
	Data any
	// Member is the name to join under, on a relay without tokens. With them, it is the subject.
	Member string
	// OnChange is told of each change of [Presence.Members], beginning with those who
	// are there already. Calls come one at a time, in order, and may use the client.
	OnChange func(MemberChange)
	// NoRoster joins without reading who else is there. It then learns of a lost right only when it next joins.
	NoRoster bool
}

// A Presence keeps the members of one stream, and can be one of them. It joins again
// after a reconnect, and reloads the members when the log cannot bring them up to
// date. It is safe for concurrent use.
type Presence struct {
	// Set by Client.Presence.
	client          *Client
	stream, session string
	options         PresenceOptions
	lifetime        context.Context
	end             context.CancelCauseFunc
	updates         chan presenceUpdate
	selfMissing     notify.Signal
	left            chan struct{} // closed when keepJoined has returned

	mu sync.Mutex
	// Guarded by mu. Only keepRoster changes members.
	members map[string]Member
	self    string // the name that the relay accepted
}

// Presence joins a stream if the options have Data, and returns once it has the
// stream's members. Ctx bounds only that wait. The options may be nil.
func (c *Client) Presence(ctx context.Context, stream string, options *PresenceOptions) (*Presence, error) {
	if err := protocol.CheckStream(stream); err != nil {
		return nil, err
	}
	p := &Presence{
		client: c, stream: stream, session: rand.Text(),
		updates: make(chan presenceUpdate), selfMissing: notify.New(), left: make(chan struct{}),
	}
	if options != nil {
		p.options = *options
	}
	if p.options.NoRoster && p.options.Data == nil {
		return nil, protocol.CodeBadRequest.Errorf("with NoRoster and no Data, it would neither watch nor join; give Data, or drop NoRoster")
	}
	p.lifetime, p.end = context.WithCancelCause(context.WithoutCancel(ctx))
	go p.keepJoined()
	if err := p.start(ctx); err != nil {
		p.end(err)
		return nil, err
	}
	return p, nil
}

func (p *Presence) start(ctx context.Context) error {
	if p.options.Data != nil {
		if err := p.Update(ctx, p.options.Data); err != nil || p.options.NoRoster {
			return err
		}
	}
	loaded := make(chan error, 1)
	go func() { p.end(p.keepRoster(sync.OnceFunc(func() { loaded <- nil }))) }()
	return p.await(ctx, loaded)
}

// Update sets the member's data, and joins if it only watched so far. After a refusal of the
// data, the old data stays. If ctx ends first, the new data may still be set.
func (p *Presence) Update(ctx context.Context, data any) error {
	text, err := eventdata.Encode(data)
	if err != nil {
		return err
	}
	outcome := make(chan error, 1)
	select {
	case p.updates <- presenceUpdate{bytes.Clone(text), outcome}: // a copy, since it is sent again later
		return p.await(ctx, outcome)
	case <-p.Done():
		return p.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *Presence) await(ctx context.Context, outcome <-chan error) error {
	select {
	case err := <-outcome:
		return err
	case <-p.Done():
		return p.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Done is closed when the presence has ended, and its members are no longer kept.
func (p *Presence) Done() <-chan struct{} { return p.lifetime.Done() }

// Err returns why it has ended, such as [protocol.CodeForbidden] for a lost right,
// or [ErrClosed]. Until then it returns nil.
func (p *Presence) Err() error { return context.Cause(p.lifetime) }

// Close leaves at once, and waits up to 10 s for the relay's answer. Without a connection,
// the relay's grace ends the session. It can be called again, and always returns nil.
func (p *Presence) Close() error {
	p.end(ErrClosed)
	select {
	case <-p.left:
	case <-time.After(stageTimeout):
	}
	return nil
}

// mayPass reports whether a refusal is worth another try.
func mayPass(err error) bool {
	return errors.Is(err, protocol.CodeUnavailable) || errors.Is(err, protocol.CodeRateLimited)
}

// callUntilAnswered repeats a request until it succeeds, is refused for good, or ctx ends.
func (p *Presence) callUntilAnswered(ctx context.Context, f *protocol.Frame) (*request, error) {
	for {
		r, err := p.client.call(ctx, f, sendRules{feature: protocol.FeaturePresence})
		if !mayPass(err) {
			return r, err
		}
		if !notify.Sleep(ctx, presenceDelay()) {
			return nil, ctx.Err()
		}
	}
}
