//go:build slow && unix

package slow

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

// A churn changes a roster from one connection, and knows what it should be.
type churn struct {
	client  *harness.Client
	dice    *rand.Rand
	members []string
	truth   map[string]string
}

// step has some members join, update or leave. Their data is so large that the roster takes several pages.
func (c *churn) step() {
	var frames []protocol.Frame
	for _, i := range c.dice.Perm(len(c.members))[:25] {
		member := c.members[i]
		c.truth[member] = fmt.Sprintf(`"%d%s"`, c.dice.Int64(), strings.Repeat("x", 2000))
		frame := joinFrame(member, c.truth[member])
		if frame.Ref = int64(1 + i); c.dice.IntN(4) == 0 {
			frame.Type, frame.Data = protocol.TypeLeave, nil
			delete(c.truth, member)
		}
		frames = append(frames, frame)
	}
	c.client.Send(frames...)
	for range frames {
		c.client.Expect(protocol.TypeOK)
	}
}

func testWatchersAmidChurn(t *testing.T) {
	r := newRoom(t)
	busy, watched := r.startNode(), r.startNode("--send-buffer", "64KiB")
	c := &churn{client: busy.Client(), dice: rand.New(rand.NewPCG(1, 2)), members: names("member", 600), truth: map[string]string{}}
	link := harness.NewProxy(t, watched.Addr)
	stalled, err := r.enter(link.Addr, nil)
	if err != nil {
		t.Fatal(err)
	}
	link.Hold(harness.ToClient)
	harness.Eventually(t, "a full room, and a gap for the stalled watcher", func() bool {
		c.step()
		return len(c.truth) > 400 && watched.Metric("gapless_dropped_frames_total") > 0
	})

	watchers := map[string]*clientsdk.Presence{"the stalled watcher": stalled}
	for i, node := range []*harness.Relay{busy, watched} {
		var late *clientsdk.Presence
		entered := make(chan error, 1)
		go func() {
			var err error
			late, err = r.enter(node.Addr, nil)
			entered <- err
		}()
		for c.step(); len(entered) == 0; {
			c.step()
		}
		if err := <-entered; err != nil {
			t.Fatal(err)
		}
		watchers[fmt.Sprint("the late watcher on node ", i)] = late
	}
	link.Heal()

	for name, watcher := range watchers {
		harness.Eventually(t, name+" to have the true roster", func() bool {
			roster := map[string]string{}
			for _, m := range watcher.Members() {
				roster[m.Member] = string(m.Data)
			}
			return maps.Equal(roster, c.truth)
		})
	}
}
