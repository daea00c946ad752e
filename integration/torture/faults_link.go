package torture

import (
	"bytes"
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

// A damage breaks the links of one proxy for a while.
type damage func(r *round, proxy *harness.Proxy, dice *rand.Rand)

var linkFaults = []fault{
	{"cut clients' links", inFront(cut)},
	{"delay clients' links", inFront(delay)},
	{"half-close clients' links", inFront(halfClose)},
	{"black-hole clients' links", inFront(blackHole)},
	{"lose replies to clients", inFront(loseReplies(`"type":"OK"`, `[{"id":`))},
	{"cut database links", behind(cut)},
	{"delay database links", behind(delay)},
	{"half-close database links", behind(halfClose)},
	{"black-hole database links", behind(blackHole)},
	// This is the tag with which Postgres says that a procedure, and so its commit, is done.
	{"lose replies to a relay's commits", behind(loseReplies("CALL\x00"))},
	{"break SQL publishers' links", func(r *round, _ context.Context, dice *rand.Rand) {
		damages := []damage{cut, delay, halfClose, blackHole, loseReplies("COMMIT\x00")}
		damages[dice.IntN(len(damages))](r, r.application.Proxy, dice)
	}},
}

func inFront(do damage) func(*round, context.Context, *rand.Rand) {
	return func(r *round, _ context.Context, dice *rand.Rand) { do(r, r.drawNode(dice).front, dice) }
}

func behind(do damage) func(*round, context.Context, *rand.Rand) {
	return func(r *round, _ context.Context, dice *rand.Rand) {
		n := r.drawNode(dice)
		n.soundLink.Lock()
		defer n.soundLink.Unlock()
		do(r, n.back.Proxy, dice)
	}
}

func drawDirection(dice *rand.Rand) harness.Direction {
	return []harness.Direction{harness.ToServer, harness.ToClient}[dice.IntN(2)]
}

func cut(_ *round, proxy *harness.Proxy, _ *rand.Rand) { proxy.Cut() }

func delay(r *round, proxy *harness.Proxy, dice *rand.Rand) {
	proxy.Delay(drawDirection(dice), between(dice, 20*time.Millisecond, 300*time.Millisecond))
	r.linger(dice, 2*time.Second)
	proxy.Heal()
}

func halfClose(r *round, proxy *harness.Proxy, dice *rand.Rand) {
	direction := drawDirection(dice)
	var broken []*harness.Link
	proxy.Each(func(link *harness.Link) {
		link.HalfClose(direction)
		broken = append(broken, link)
	})
	r.linger(dice, time.Second)
	for _, link := range broken {
		link.Cut()
	}
}

// blackHole ends by delivering all that it held, long after its senders gave up, or else by losing it.
func blackHole(r *round, proxy *harness.Proxy, dice *rand.Rand) {
	length := between(dice, time.Second, 4*time.Second)
	if dice.IntN(8) == 0 {
		length = 12 * time.Second // longer than a relay retries
		proxy.OnLink((*harness.Link).BlackHole)
	}
	proxy.BlackHole()
	sleep(r.load, length)
	if proxy.OnLink(nil); dice.IntN(3) == 0 {
		proxy.Cut()
	}
	proxy.Heal()
}

// loseReplies cuts links between a commit and its reply, which it knows by a marker.
func loseReplies(markers ...string) damage {
	return func(r *round, proxy *harness.Proxy, _ *rand.Rand) {
		const most = 6
		var lost atomic.Int64
		proxy.OnData(func(link *harness.Link, direction harness.Direction, data []byte) {
			for _, marker := range markers {
				if direction == harness.ToClient && bytes.Contains(data, []byte(marker)) && lost.Add(1) <= most {
					link.Cut()
					r.summary.lostReplies.Add(1)
				}
			}
		})
		ctx, cancel := context.WithTimeout(r.load, 4*time.Second)
		defer cancel()
		await(ctx, func() bool { return lost.Load() >= most })
		proxy.OnData(nil)
	}
}
