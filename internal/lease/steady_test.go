package lease

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyAnUnbrokenRunOfQuickPollsIsSteady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s Steadiness
		poll := func(after, took time.Duration) {
			time.Sleep(after)
			began := time.Now()
			time.Sleep(took)
			s.Observe(began)
		}
		for name, fault := range map[string]func(){
			"an error":           s.Reset,
			"a slow answer":      func() { poll(0, 2500*time.Millisecond) },
			"a pause of its own": func() { time.Sleep(6 * time.Second) },
		} {
			poll(0, 0)
			before := s.For()
			for range 10 {
				poll(PollInterval, 0)
			}
			if got := s.For() - before; got != 10*PollInterval {
				t.Errorf("ten polls added %s", got)
			}
			fault()
			atOnce := s.For()
			if poll(0, 0); atOnce != 0 || s.For() != 0 {
				t.Errorf("after %s it is steady for %s, and after the next poll for %s", name, atOnce, s.For())
			}
		}
	})
}
