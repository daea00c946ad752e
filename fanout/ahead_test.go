package fanout

import (
	"slices"
	"testing"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/protocol"
)

// readingAhead returns a client that holds the page 1..7 of 30 events, and has read 8..14 ahead.
func readingAhead(t *testing.T) (*rig, *client) {
	r := newRig(t, Config{ringBytes: 1})
	r.publish("a", 30)
	c := r.open()
	c.subscribe(Request{ID: 1, Patterns: patterns("a"), Earliest: true})
	c.take()
	equal(t, "reads before any event is taken", r.log.reads, 2)
	return r, c
}

func TestReadingAheadCostsNoMoreReads(t *testing.T) {
	r, c := readingAhead(t)
	c.expect("1..30 SYNCED(30)")
	equal(t, "reads of seven events each", r.log.reads, 5)
	equal(t, "bytes of replays", r.hub.budget.Used(memory.Replays), 0)
}

func TestAnEraseReachesWhatWasReadAhead(t *testing.T) {
	r, c := readingAhead(t)
	r.erase("a", 10)
	r.feed()
	c.expect("1..9 11..30 SYNCED(31)")
}

func TestAnEraseOvertakesAReadAhead(t *testing.T) {
	r, c := readingAhead(t)
	c.take()
	r.log.duringRead = func() {
		r.erase("a", 16)
		r.feed()
	}
	c.expect("8..15 17..30 SYNCED(31)")
}

func TestARemovalWithNoNoticeReachesWhatWasReadAhead(t *testing.T) {
	r, c := readingAhead(t)
	c.mu.Lock()
	c.fillLocked(&batch{room: takeBytes}) // the page goes, and no other is begun
	c.mu.Unlock()
	r.expire("a", 10)
	r.noteRemoved()
	r.hub.DropRemoved()
	c.expect("11..30 SYNCED(30)")
}

func TestWhatWasReadAheadIsGivenBack(t *testing.T) {
	for name, drop := range map[string]func(*client){
		"shed":        func(c *client) { c.shed() },
		"unsubscribe": func(c *client) { c.Unsubscribe(1) },
		"close":       func(c *client) { c.Close() },
	} {
		r, c := readingAhead(t)
		drop(c)
		equal(t, "bytes of replays after "+name, r.hub.budget.Used(memory.Replays), 0)
	}
}

func TestAPageAsksForAsManyEventsAsAreLikelyToFit(t *testing.T) {
	sized := func(n, bytes int) []protocol.Event {
		return slices.Repeat([]protocol.Event{{Stream: "a", Data: data(bytes)}}, n)
	}
	equal(t, "tiny events", likelyToFit(sized(1000, 10), pageBytes), 2*protocol.MaxPageEvents)
	equal(t, "large events", likelyToFit(sized(51, 10_000), pageBytes), 50)
	equal(t, "one large event among many", likelyToFit(append(sized(900, 10), sized(1, 100_000)...), pageBytes), protocol.MaxPageEvents)
	equal(t, "an event larger than a page", likelyToFit(sized(1, 2*pageBytes), pageBytes), protocol.MaxPageEvents)
}

func TestARemovalWithNoNoticeOvertakesAReadAheadThatAPageHasTaken(t *testing.T) {
	r, c := readingAhead(t)
	c.mu.Lock()
	c.fillLocked(&batch{room: takeBytes})
	answered := make(chan struct{})
	c.ahead.done = answered // so that the page is still being made
	c.mu.Unlock()
	r.expire("a", 10)
	c.nextPage()
	r.noteRemoved()
	r.hub.DropRemoved()
	close(answered)
	c.reads.Wait()
	c.expect("11..30 SYNCED(30)")
}
