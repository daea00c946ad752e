package store

import (
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/fanout"
)

// The log no longer knows such an event's stream or sender, so the erase leaves no notice.
func TestAnEraseReachesAQueuedEventThatHasLeftTheLog(t *testing.T) {
	d := newDatabase(t)
	s := d.open(Config{})
	hub := fanout.NewHub(s, fanout.Config{})
	must(t, s.Start(t.Context(), hub))
	const eventBytes = 2000
	for i, target := range []string{`id => 1`, `stream => 'a'`, `sender => 'ann'`} {
		stalled := hub.Open()
		must(t, stalled.Subscribe(t.Context(), fanout.Request{ID: 1, Patterns: everything}))
		_, err := stalled.Take(nil)
		must(t, err)
		d.exec(`SELECT gapless.publish('a', $1::text, sender => 'ann')`, `"`+strings.Repeat("x", eventBytes)+`"`)
		eventually(t, "the event to be queued", func() bool { return stalled.NextSize() > eventBytes })
		_, _, err = s.Trim(t.Context(), int64(i+1), nil)
		must(t, err)
		d.exec(`SELECT gapless.erase(` + target + `)`)
		eventually(t, "an erase of "+target+" to empty the queue", func() bool { return stalled.NextSize() < eventBytes })
		stalled.Close()
	}
}
