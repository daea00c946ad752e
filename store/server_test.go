package store

import (
	"testing"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// changeServer stands in for a failover that leaves the log as it was.
const changeServer = `CREATE OR REPLACE FUNCTION gapless.server_start() RETURNS bigint LANGUAGE sql STABLE RETURN 1`

// A steppedNode reads, drains and appends only when the test says so.
type steppedNode struct {
	*node
	// safeAsOf and delivered are as they were at each change of server.
	safeAsOf  []time.Time
	delivered []int
}

func (d *database) startStepped() *steppedNode {
	n := &steppedNode{}
	n.node = &node{t: d.t, Store: d.open(Config{OnServerChanged: func(safeAsOf time.Time) {
		n.safeAsOf, n.delivered = append(n.safeAsOf, safeAsOf), append(n.delivered, len(n.durable))
	}})}
	must(d.t, n.follower.start(d.t.Context(), n.node))
	return n
}

func TestAChangeOfServerIsToldBeforeItsFirstEvent(t *testing.T) {
	t.Parallel()
	for name, store := range map[string]func(*database, *steppedNode){
		"another node's": func(d *database, _ *steppedNode) {
			d.exec(`CALL gapless.append_events(1, 1, '{a}', '{""}', '{""}', '{1}')`)
		},
		"its own append": func(d *database, n *steppedNode) {
			a := appender{store: n.Store}
			must(d.t, a.commit(d.t.Context(), []Append{{Entries: []Entry{entry("", "1")}, Done: func([]Receipt, error) {}}}, false))
			n.follower.deliverOwn(<-n.follower.own)
		},
		"its own drain": func(d *database, n *steppedNode) {
			d.exec(`SELECT gapless.publish('a', '1')`)
			n.outbox.drain(d.t.Context())
			n.follower.deliverOwn(<-n.follower.own)
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDatabase(t)
			n := d.startStepped()
			d.exec(changeServer)
			store(d, n)
			n.follower.poll(t.Context())
			n.follower.poll(t.Context())
			equal(t, "changes", len(n.delivered), 1)
			equal(t, "events before the change", n.delivered[0], 0)
			equal(t, "events after it", len(n.durable), 1)
		})
	}
}

// A failover that loses an event is noticed only by a node that had read it.
func TestWhatWasDrainedIsSafeOnlyOnceItIsFollowed(t *testing.T) {
	d := newDatabase(t)
	n := d.startStepped()
	beforeFollowed := time.Now()
	n.outbox.drain(t.Context())
	n.follower.poll(t.Context())
	beforeUnfollowed := time.Now()
	n.outbox.drain(t.Context())
	d.exec(changeServer)
	n.follower.poll(t.Context())
	if len(n.safeAsOf) != 1 || n.safeAsOf[0].Before(beforeFollowed) || n.safeAsOf[0].After(beforeUnfollowed) {
		t.Errorf("safe as of %v, want once, between %v and %v", n.safeAsOf, beforeFollowed, beforeUnfollowed)
	}
}

func TestAPageOfAnotherServerWaitsForTheFollower(t *testing.T) {
	d := newDatabase(t)
	n := d.startStepped()
	n.follower.poll(t.Context())
	n.follower.due.Clear()
	d.exec(changeServer)
	read := make(chan error, 1)
	go func() {
		_, err := n.Page(t.Context(), protocol.Query{Patterns: everything})
		read <- err
	}()
	select {
	case err := <-read:
		t.Fatalf("the read ended before a poll, with the error %v", err)
	case <-n.follower.due:
	}
	n.follower.poll(t.Context())
	must(t, <-read)
	equal(t, "changes", len(n.delivered), 1)
}
