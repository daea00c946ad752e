package torture

import (
	"context"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

const (
	publishTick = 100 * time.Millisecond
	// After a hold-up a publisher makes up for at most mostArrears, in batches of at most mostInBatch.
	mostArrears = 15 * time.Second
	mostInBatch = 200
	retryPause  = 100 * time.Millisecond
)

// "ab.0" is there for a prefix that matches too much.
var streams = []string{"a.0", "a.1", "a.2.x", "b.0", "b.1", "b.2", "ab.0", "c"}

const rareStream = "rare"

// A publisher sends one batch at a time. With keys it sends a batch until it is
// confirmed, and now and then once more. Without, it never sends one again.
type publisher struct {
	name string
	rate int // events a second
	via  transport
	// keys are its own, and resends means that its transport adds some.
	keys, resends bool
	ephemeral     bool
	atomic        bool
	probe         bool
	// shape draws an event's stream and size. The default is drawEvent.
	shape func(*rand.Rand) (stream string, pad int)

	line int64
}

// A transport records the answers that it gets, and returns nil once it has them all.
type transport interface {
	send(ctx context.Context, batch []draft) error
	close()
}

// A draft is a publish with what it takes to send it.
type draft struct {
	*publish
	key  string
	data []byte
}

func (r *round) publishers() []*publisher {
	return []*publisher{
		{name: "socket-0", rate: 130, via: &socketTransport{round: r, node: 0, stays: true}},
		{name: "socket-1", rate: 130, via: &socketTransport{round: r, node: 1, stays: true}},
		{name: "socket-2", rate: 130, via: &socketTransport{round: r, node: 2, stays: true}},
		{name: "socket-keys", rate: 200, keys: true, via: &socketTransport{round: r}},
		{name: "go", rate: 120, resends: true, via: &goTransport{round: r}},
		{name: "http", rate: 130, atomic: true, via: &httpTransport{round: r, node: 1}},
		{name: "http-keys", rate: 150, atomic: true, keys: true, via: &httpTransport{round: r, node: 2}},
		{name: "sql", rate: 120, atomic: true, via: &sqlTransport{round: r, rollsBack: true}},
		{name: "sql-keys", rate: 120, atomic: true, keys: true, via: &sqlTransport{round: r}},
		{name: "ephemeral", rate: 40, ephemeral: true, via: &socketTransport{round: r}},
	}
}

// publishAll publishes while the load lasts. Its last batch may take until ctx ends.
func (r *round) publishAll(ctx context.Context, p *publisher, dice *rand.Rand) {
	defer p.via.close()
	if p.shape == nil {
		p.shape = drawEvent
	}
	interval, covered := time.Second/time.Duration(p.rate), time.Now()
	for sleep(r.load, between(dice, publishTick/2, publishTick*3/2)) {
		arrears := min(time.Since(covered), mostArrears)
		count := min(int(arrears/interval), mostInBatch)
		if count == 0 {
			continue
		}
		covered = time.Now().Add(time.Duration(count)*interval - arrears)
		batch := r.draft(p, count, func(int) (string, int) { return p.shape(dice) })
		if r.deliver(ctx, p, batch); p.keys && dice.IntN(10) == 0 {
			r.deliver(ctx, p, batch)
		}
	}
}

func drawEvent(dice *rand.Rand) (stream string, pad int) {
	if stream = streams[dice.IntN(len(streams))]; dice.IntN(300) == 0 {
		stream = rareStream
	}
	switch n := dice.IntN(4000); {
	case n == 0:
		return stream, largestPad
	case n < 40:
		return stream, heavyPad
	}
	return stream, dice.IntN(100)
}

// draft records a batch before it is first sent.
func (r *round) draft(p *publisher, count int, shape func(i int) (stream string, pad int)) []draft {
	batch := make([]draft, count)
	first := r.serials.Add(int64(count)) - int64(count) + 1
	if p.line == 0 {
		p.line = first
	}
	for i := range batch {
		serial := first + int64(i)
		stream, pad := shape(i)
		d := draft{data: fmt.Appendf(nil, `{"n":%d,"pad":"é\"%s"}`, serial, strings.Repeat("x", pad))}
		d.publish = &publish{
			Serial: serial, Stream: stream, From: p.name, Sum: crc32.ChecksumIEEE(d.data),
			Keyed: p.keys || p.resends, Ephemeral: p.ephemeral, Probe: p.probe, Line: p.line, Sent: r.now(),
		}
		if p.atomic {
			d.Batch = first
		}
		if p.keys {
			d.key = strconv.FormatInt(serial, 36)
		}
		batch[i] = d
	}
	r.with(func(h *history) {
		for _, d := range batch {
			h.Publishes[d.Serial] = d.publish
		}
	})
	return batch
}

func (r *round) deliver(ctx context.Context, p *publisher, batch []draft) {
	// The first timeout is short, so that a retry can race an attempt that is only held up.
	for timeout := 2 * time.Second; ctx.Err() == nil; timeout += time.Second / 2 {
		if p.resends {
			timeout = 2 * patience
		}
		attempt, cancel := context.WithTimeout(ctx, timeout)
		err := p.via.send(attempt, batch)
		if cancel(); err == nil {
			return
		}
		p.via.close()
		r.summary.reconnects.Add(1)
		if sleep(ctx, retryPause); !p.keys {
			p.line = 0 // what it gave up on may be stored after what follows
			return
		}
	}
}

func (r *round) answer(d draft, a answer) {
	r.with(func(*history) {
		a.At = r.now()
		d.Answers = append(d.Answers, a)
	})
}

// refuse records a refusal, unless it is one that faults can cause, and returns it.
// A defeat in a race is an answer like any other, and so no error.
func (r *round) refuse(d draft, refusal *protocol.Error) error {
	if d.Contested && (refusal.Code == protocol.CodeConflict || refusal.Code == protocol.CodeStreamEnded) {
		r.noteDefeat(d, refusal)
		return nil
	}
	if refusal.Code != protocol.CodeUnavailable {
		r.with(func(*history) { d.Refusal = refusal.Code })
	}
	return refusal
}

// burst sends each node more than the send buffers hold. Nothing durable follows,
// so those gaps must be signalled and repaired with no more traffic.
func (r *round) burst(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, n := range r.nodes {
		p := &publisher{name: "burst", keys: true, atomic: true, probe: true, via: &httpTransport{round: r, only: n.front.Addr}}
		r.deliver(ctx, p, r.draft(p, 3*len(streams), func(i int) (string, int) { return streams[i%len(streams)], heavyPad }))
	}
}

// probe sends an ephemeral event that matches each subscriber.
func (r *round) probe(ctx context.Context, node int) {
	p := &publisher{name: "probe", ephemeral: true, probe: true, via: &httpTransport{round: r, node: node}}
	for _, stream := range []string{"a.0", "b.0", rareStream} {
		r.deliver(ctx, p, r.draft(p, 1, func(int) (string, int) { return stream, 0 }))
	}
}

func between(dice *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(dice.Int64N(int64(most-least)))
}
