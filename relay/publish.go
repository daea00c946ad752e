package relay

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/internal/eventdata"
)

// PublishTx publishes an event when the transaction commits, and never if it rolls
// back. It calls gapless.publish, so it needs no relay in this process.
//
// A [encoding/json.RawMessage] is kept token for token, and any other data is marshalled
// as JSON. After an error, roll the transaction back.
func PublishTx(ctx context.Context, tx pgx.Tx, stream string, data any, options ...PublishOption) error {
	text, err := eventdata.Encode(data)
	if err != nil {
		return err
	}
	p := publish{wake: true}
	for _, option := range options {
		option(&p)
	}
	arguments := `$1::text, $2::text, key => $3::text, sender => nullif($4::text, ''), wake => $5::boolean`
	if p.final {
		arguments += `, final => true` // named only now, so that other publishes work before the schema is upgraded
	}
	_, err = tx.Exec(ctx, `SELECT gapless.publish(`+arguments+`)`, stream, string(text), p.key, p.sender, p.wake)
	return err
}

// A PublishOption changes one [PublishTx].
type PublishOption func(*publish)

type publish struct {
	key    *string
	sender string
	wake   bool
	final  bool
}

// WithKey makes the event safe to publish again: a repeat with this key on this stream stores nothing.
func WithKey(key string) PublishOption { return func(p *publish) { p.key = &key } }

// WithSender sets the event's "from". An empty subject, as a visitor has, sets none.
func WithSender(subject string) PublishOption { return func(p *publish) { p.sender = subject } }

// Final makes the event its stream's last. While it is kept, a later one from
// [PublishTx] goes to the table gapless.rejected, and clients get stream_ended.
func Final() PublishOption { return func(p *publish) { p.final = true } }

// NoWake leaves the event for a relay's next poll, up to 400 ms later. Commits that
// wake relays take turns across the whole server, and cannot be prepared transactions.
func NoWake() PublishOption { return func(p *publish) { p.wake = false } }
