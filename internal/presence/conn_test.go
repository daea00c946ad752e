package presence

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/protocol"
)

// stalledTracker has no worker, as if its database did not answer.
func stalledTracker() *Tracker { return &Tracker{due: notify.New(), conns: map[Key][]*Conn{}} }

func TestAJoinThatTimesOutIsAnsweredOnceAndItsRepeatStillResumes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tracker, answers := stalledTracker(), make(chan error, 4)
		conn := tracker.Connect(nil)
		send := func() {
			if err := conn.Join(Key{"room", "ann", "tab"}, nil, func(err error) { answers <- err }); err != nil {
				t.Fatal(err)
			}
		}
		commit := func(want action) {
			batch := tracker.takeBatch()
			if answer(batch, nil); len(batch) != 1 || batch[0].action != want || len(answers) != 1 || <-answers != nil {
				t.Fatalf("want one %s and one OK, got %d changes, the first a %s", want, len(batch), batch[0].action)
			}
		}
		began := time.Now()
		send()
		if err := <-answers; !errors.Is(err, protocol.CodeUnavailable) || time.Since(began) != 10*time.Second {
			t.Fatalf("got %v after %s", err, time.Since(began))
		}
		send()
		commit(resume)
		send()
		commit(join)
	})
}

func TestAFullQueueRefusesJoinsButNotTheEndOfWhatIsHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tracker, data, ignore := stalledTracker(), make([]byte, 4<<10), func(error) {}
		var conns []*Conn
		var err error
		for err == nil && len(conns) <= queueBytes/len(data) {
			conns = append(conns, tracker.Connect(nil))
			err = conns[len(conns)-1].Join(Key{"room", fmt.Sprint(len(conns)), "tab"}, data, ignore)
		}
		if !errors.Is(err, protocol.CodeUnavailable) {
			t.Fatalf("join %d got %v", len(conns), err)
		}
		if err := conns[0].Leave(Key{"room", "unknown", "tab"}, ignore); !errors.Is(err, protocol.CodeUnavailable) {
			t.Errorf("a leave of what is not held got %v", err)
		}
		if err := conns[0].Leave(Key{"room", "1", "tab"}, ignore); err != nil {
			t.Error(err)
		}
		conns[1].Close(true)
		if batch := tracker.takeBatch(); len(batch) != batchSize || batch[0].action != leave || batch[1].action != drop {
			t.Errorf("a batch of %d begins with a %s and a %s", len(batch), batch[0].action, batch[1].action)
		}
	})
}
