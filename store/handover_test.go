package store

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// An idSink notes the ids that it is given.
type idSink struct {
	RemovalSink
	ids []int64
}

func (s *idSink) DeliverPage(page protocol.Page) {
	for _, e := range page.Events {
		s.ids = append(s.ids, e.ID)
	}
}

func TestAnOwnBatchThatAPollOvertookNeedsNoOtherPoll(t *testing.T) {
	batch := ownBatch{prev: protocol.Cursor{ID: 4, TS: 1}, events: []protocol.Event{{ID: 5, TS: 2}, {ID: 6, TS: 2}, {ID: 7, TS: 2}}}
	for head, want := range map[protocol.Cursor]string{
		{ID: 4, TS: 1}: "[5 6 7], 0 polls",
		{ID: 5, TS: 2}: "[6 7], 0 polls",
		{ID: 7, TS: 2}: "[], 0 polls",
		{ID: 3, TS: 1}: "[], 1 polls", // another node came between
		{ID: 5, TS: 1}: "[], 1 polls", // the log was rewound
		{ID: 8, TS: 1}: "[], 1 polls",
	} {
		f, sink := newFollower(nil), new(idSink)
		f.sink, f.head = sink, head
		f.deliverOwn(batch)
		equal(t, fmt.Sprint("with the head at ", head), fmt.Sprintf("%v, %d polls", sink.ids, len(f.due)), want)
	}
}

func TestACrowdsAnswersWaitOnlyBrieflyAndOnlyForAnIdleFollower(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, began := newFollower(nil), time.Now()
		f.handOver(ownBatch{})
		equal(t, "the wait for a busy follower", time.Since(began), 0)
		equal(t, "batches left for it", len(f.own), 1)

		go func() { <-f.idle }()
		synctest.Wait()
		f.handOver(ownBatch{})
		equal(t, "the wait for a slow one", time.Since(began), handOverWait)
		equal(t, "batches left for it", len(f.own), 1)
	})
}

func TestAFewBusyPublishersAreNoCrowd(t *testing.T) {
	many := make([]*Publisher, 64)
	for i := range many {
		many[i] = new(Publisher)
	}
	equal(t, "64 publishers", isCrowd(many), true)
	equal(t, "63 publishers", isCrowd(many[1:]), false)
	equal(t, "8 publishers with 64 appends each", isCrowd(slices.Repeat(many[:8], 64)), false)
}

func TestGatheringNeverWaitsForPublishersWhoDoNotCome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		newAppendQueue().gather()
		equal(t, "the wait", time.Since(began), 0)
	})
}

func TestACrowdIsAnsweredInEachPublishersOrder(t *testing.T) {
	const publishers, each = 200, 5
	n := newDatabase(t).start(Config{})
	var answered sync.WaitGroup
	ids := make([][]int64, publishers)
	for i := range publishers {
		p := n.NewPublisher()
		for range each {
			answered.Add(1)
			p.Publish(Append{Entries: []Entry{entry("", "1")}, Done: func(receipts []Receipt, err error) {
				defer answered.Done()
				if err == nil {
					ids[i] = append(ids[i], receipts[0].ID)
				}
			}})
		}
	}
	answered.Wait()
	for i, got := range ids {
		if len(got) != each || !slices.IsSorted(got) {
			t.Errorf("publisher %d was answered with the ids %v", i, got)
		}
	}
}
