//go:build slow && unix

package slow

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

// A presenceCost is what Postgres has counted. Its backends report that a little late.
type presenceCost struct {
	// calls are of any routine, and rows are those read from any table or index.
	calls, rows int
	// polls come every few seconds from each node, and batches are the calls that change presence.
	polls, batches int
	// touched counts the rows of members and sessions that were read or written.
	touched int
}

func (r *room) costSince(before presenceCost) (c presenceCost) {
	err := r.admin.QueryRow(harness.Context(r.t), `SELECT * FROM (
		SELECT coalesce(sum(calls), 0), coalesce(sum(calls) FILTER (WHERE funcname = 'presence_due'), 0),
			coalesce(sum(calls) FILTER (WHERE funcname IN ('presence_batch', 'presence_sweep')), 0)
		FROM pg_stat_user_functions) routines, (
		SELECT sum(pg_stat_get_tuples_returned(oid)),
			sum(pg_stat_get_tuples_returned(oid) + pg_stat_get_tuples_inserted(oid) + pg_stat_get_tuples_updated(oid) + pg_stat_get_tuples_deleted(oid))
				FILTER (WHERE relname ~ '^(members|sessions)')
		FROM pg_class WHERE relnamespace = 'gapless'::regnamespace) relations`).Scan(&c.calls, &c.polls, &c.batches, &c.rows, &c.touched)
	if err != nil {
		r.t.Fatal(err)
	}
	return presenceCost{c.calls - before.calls, c.rows - before.rows, c.polls - before.polls, c.batches - before.batches, c.touched - before.touched}
}

// fill has members join all at once, each on its own connection. The first ones also watch,
// and it returns how many frames they were sent until each had heard of everyone.
func (r *room) fill(node *harness.Relay, members, watchers int) int {
	clients := make([]*harness.Client, members)
	for i := range clients {
		if clients[i] = node.Client(); i < watchers {
			clients[i].Follow(1, roomEvents)
		}
	}
	var frames atomic.Int64
	var joining sync.WaitGroup
	for i, member := range names("member", members) {
		joining.Go(func() {
			client, owed := clients[i], 1
			if i < watchers {
				owed += members
			}
			err := client.Write(joinFrame(member, "1"))
			for err == nil && owed > 0 {
				var frame *protocol.Frame
				if frame, err = client.Read(); err != nil {
					break
				}
				switch frame.Type {
				case protocol.TypeOK, protocol.TypeEvent:
					owed--
				case protocol.TypeError, protocol.TypeClosed:
					err = frame.Code
					if frame.Type == protocol.TypeError && frame.Code == protocol.CodeUnavailable { // it waited too long for its batch
						err = client.Write(joinFrame(member, "1"))
					}
				}
				if i < watchers {
					frames.Add(1)
				}
			}
			if err != nil {
				r.t.Errorf("%s: %v", member, err)
			}
			go answerPings(r.t, client)
		})
	}
	if joining.Wait(); r.t.Failed() {
		r.t.FailNow()
	}
	return int(frames.Load())
}

// answerPings returns when the connection or the test ends.
func answerPings(t *testing.T, client *harness.Client) {
	for {
		if _, _, err := client.Conn.Read(t.Context()); err != nil {
			return
		}
	}
}

func (r *room) costOfPolls(polls int) (cost presenceCost) {
	before := r.costSince(presenceCost{})
	harness.Eventually(r.t, "some polls", func() bool {
		cost = r.costSince(before)
		return cost.polls >= polls
	})
	return cost
}

// costOfRoom returns what it costs to fill a room and keep it for a while, and the last five polls of that.
// The filling has no figure of its own, since the follower and the catalog read its events at times of their own.
func costOfRoom(t *testing.T, members int) (whole, idle presenceCost) {
	const watchers, polls = 20, 5
	r := newRoom(t)
	r.server.Set("track_functions", "all")
	r.server.Set("autovacuum", "off")
	node := r.startNode()
	defer node.Kill()
	empty := r.costSince(presenceCost{})
	frames := r.fill(node, members, watchers)
	harness.AwaitSQL(t, r.admin, fmt.Sprint(`pg_stat_get_tuples_inserted('gapless.members'::regclass) = `, members))
	r.costOfPolls(2) // until the last of the filling has been reported
	idle = r.costOfPolls(polls)
	whole = r.costSince(empty)

	t.Logf("%d members: %d frames to %d watchers, %+v in all, %+v while idle", members, frames, watchers, whole, idle)
	if frames > watchers*(members+members/10) {
		t.Error("want about one frame for each join and watcher")
	}
	if whole.batches == 0 || whole.batches > members/4 {
		t.Error("want joins to share their calls")
	}
	if idle.batches > 0 || idle.touched > 0 {
		t.Error("want no idle member to be read or written")
	}
	r.wantMembers(names("member", members)...)
	return whole, idle
}

func testCostOfABigRoom(t *testing.T) {
	const members, times = 5000, 4
	smallWhole, smallIdle := costOfRoom(t, members/times)
	whole, idle := costOfRoom(t, members)
	// Work that grew with the square would be 16 times as much.
	if whole.calls > 2*times*smallWhole.calls || whole.rows > 2*times*smallWhole.rows {
		t.Errorf("want %d times the members to take about %d times the calls and rows", times, times)
	}
	if idle.calls*smallIdle.polls > 2*smallIdle.calls*idle.polls {
		t.Error("want the calls of an idle node not to grow with its members")
	}
}
