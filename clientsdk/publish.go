package clientsdk

import (
	"context"

	"github.com/gapless-relay/gapless/internal/eventdata"
	"github.com/gapless-relay/gapless/protocol"
)

// A Receipt says that the relay has accepted an event.
type Receipt struct {
	// ID is the event's place in the log, or negative for an ephemeral event.
	ID int64
	// TS is microseconds since the Unix epoch.
	TS int64
	// Duplicate means that the key given to [WithKey] was already stored, perhaps
	// by this very publish before a reconnect. ID and TS are the first event's.
	Duplicate bool
}

// A PublishOption changes how one event is published.
type PublishOption func(*publishOptions)

type publishOptions struct {
	key       *string
	expect    *int64
	ephemeral bool
	final     bool
}

// WithKey stores the event only once for this stream and key, however many
// processes publish it.
func WithKey(key string) PublishOption { return func(p *publishOptions) { p.key = &key } }

// Ephemeral delivers the event at most once, to those subscribed now, and does not store it.
// After waiting 2 s for a connection, it fails with [protocol.CodeUnavailable].
func Ephemeral() PublishOption { return func(p *publishOptions) { p.ephemeral = true } }

// Expect stores the event only if the newest kept event of its stream has this id, or
// for 0, if there is none. Otherwise the publish fails with [protocol.CodeConflict], and
// the [Error] has that event's id as Newest. A resend never conflicts with its own first try.
func Expect(id int64) PublishOption { return func(p *publishOptions) { p.expect = &id } }

// Final ends the stream with this event. While it is kept, later durable publishes
// fail with [protocol.CodeStreamEnded]. It needs the right "end".
func Final() PublishOption { return func(p *publishOptions) { p.final = true } }

// Publish returns once the event is committed, across any reconnects. Data is
// encoded with encoding/json, so a []byte becomes a base64 string. Pass JSON text
// as a [json.RawMessage], which goes token for token.
//
// If ctx ends first, the client stops trying, and the event may or may not be stored.
func (c *Client) Publish(ctx context.Context, stream string, data any, options ...PublishOption) (Receipt, error) {
	pending, err := c.PublishAsync(ctx, stream, data, options...)
	if err != nil {
		return Receipt{}, err
	}
	receipt, err := pending.Wait(ctx)
	if err != nil {
		c.cancelRequest(pending.request, err)
	}
	return receipt, err
}

// PublishAsync checks and queues an event. Events are stored in the order
// queued. It blocks only while too much is unanswered, and ctx bounds only that
// wait. After an error nothing was sent. The caller may reuse data at once.
func (c *Client) PublishAsync(ctx context.Context, stream string, data any, options ...PublishOption) (*Pending, error) {
	if err := protocol.CheckStream(stream); err != nil {
		return nil, err
	}
	f := protocol.Frame{Type: protocol.TypePublish, Stream: stream}
	err := applyOptions(&f, options)
	if err != nil {
		return nil, err
	}
	if f.Data, err = eventdata.Encode(data); err != nil {
		return nil, err
	}
	var rules sendRules
	if usesState(&f) {
		rules.feature = protocol.FeatureState
	}
	r, err := c.submit(ctx, &f, rules)
	if err != nil {
		return nil, err
	}
	return &Pending{r}, nil
}

// A Pending is a queued publish.
type Pending struct{ request *request }

// Wait returns the outcome. If ctx ends first, the publish carries on, and Wait
// can be called again.
func (p *Pending) Wait(ctx context.Context) (Receipt, error) {
	if err := p.request.await(ctx); err != nil {
		return Receipt{}, err
	}
	return p.request.receipt, nil
}

func applyOptions(f *protocol.Frame, options []PublishOption) error {
	var p publishOptions
	for _, option := range options {
		option(&p)
	}
	f.Ephemeral, f.Expect, f.Final = p.ephemeral, p.expect, p.final
	switch {
	case p.expect != nil && *p.expect < 0:
		return protocol.CodeBadRequest.Errorf("cannot expect %d; give the id of the stream's newest durable event, or 0 for an empty stream", *p.expect)
	case p.ephemeral && usesState(f):
		return protocol.CodeBadRequest.Errorf("an ephemeral event is not stored, so it cannot have Expect or Final; drop those, or Ephemeral")
	case p.key == nil:
		return nil
	case p.ephemeral:
		return protocol.CodeBadRequest.Errorf("an ephemeral event is not stored, so it cannot have a key; drop one of the two")
	}
	f.Key = *p.key
	return protocol.CheckKey(f.Key)
}
