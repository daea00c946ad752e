package harness

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/protocol"
)

// loadPause keeps a load light: a fault needs traffic in flight, not much of it.
const loadPause = 10 * time.Millisecond

// A Load keeps publishers going through a fault, and then judges what they and
// its subscribers saw against the log. Each publisher counts 1, 2, 3 … on a
// stream of its own. Nothing else may publish to the database.
type Load struct {
	// Pause follows each publish. Set it before adding publishers.
	Pause time.Duration

	t           testing.TB
	ctx         context.Context
	after       int64
	publishers  []*publisher
	subscribers []*clientsdk.Subscription
	finishing   atomic.Bool
	running     sync.WaitGroup
}

type publisher struct {
	stream string
	count  atomic.Int64 // of acknowledged publishes
	failed atomic.Bool

	// The publisher's own, until it has ended.
	receipts []protocol.Cursor // zero for a publish in SQL
	err      error
}

type publishFunc func(stream string, n int64) (protocol.Cursor, error)

// NewLoad returns a load that has no clients yet.
func NewLoad(t testing.TB) *Load { return NewLoadAfter(t, 0) }

// NewLoadAfter is [NewLoad] for a log whose head is at this id. It judges only what follows.
func NewLoadAfter(t testing.TB, head int64) *Load {
	return &Load{Pause: loadPause, t: t, ctx: t.Context(), after: head}
}

// AddGoClient adds a client that publishes and follows the whole log, and that
// reconnects by itself.
func (l *Load) AddGoClient(address string) {
	l.t.Helper()
	client, err := clientsdk.Dial(Context(l.t), address, nil)
	if err != nil {
		l.t.Fatal(err)
	}
	l.t.Cleanup(func() { _ = client.Close() })
	sub, err := client.Subscribe(Context(l.t), clientsdk.After(protocol.Cursor{ID: l.after}), "*")
	if err != nil {
		l.t.Fatal(err)
	}
	l.subscribers = append(l.subscribers, sub)
	l.add("go", func(stream string, n int64) (protocol.Cursor, error) {
		ctx, cancel := context.WithTimeout(l.ctx, Patience)
		defer cancel()
		receipt, err := client.Publish(ctx, stream, n)
		return protocol.Cursor{ID: receipt.ID, TS: receipt.TS}, err
	})
}

// AddSocket adds a publisher without keys, whose connection must last.
func (l *Load) AddSocket(relay *Relay) {
	l.t.Helper()
	client := relay.Client()
	l.add("socket", func(stream string, n int64) (protocol.Cursor, error) {
		err := client.Write(protocol.Frame{Type: protocol.TypePublish, Ref: n, Stream: stream, Data: strconv.AppendInt(nil, n, 10)})
		if err != nil {
			return protocol.Cursor{}, err
		}
		answer, err := client.Read()
		if err != nil {
			return protocol.Cursor{}, err
		} else if answer.Type != protocol.TypeOK {
			return protocol.Cursor{}, errors.New(Show(answer))
		}
		return answer.Cursor(), nil
	})
}

// AddSQL adds a publisher that calls gapless.publish, whose connection must last.
func (l *Load) AddSQL(databaseURL string) {
	l.t.Helper()
	conn := Connect(l.t, databaseURL)
	l.add("sql", func(stream string, n int64) (protocol.Cursor, error) {
		_, err := conn.Exec(l.ctx, "SELECT gapless.publish($1, $2)", pgx.QueryExecModeExec, stream, strconv.FormatInt(n, 10))
		return protocol.Cursor{}, err
	})
}

func (l *Load) add(kind string, publish publishFunc) {
	p := &publisher{stream: fmt.Sprintf("%s.%d", kind, len(l.publishers))}
	l.publishers = append(l.publishers, p)
	l.t.Cleanup(l.running.Wait) // before its connection is closed
	l.running.Go(func() {
		for !l.finishing.Load() && l.ctx.Err() == nil {
			receipt, err := publish(p.stream, p.count.Load()+1)
			if err != nil {
				p.err = err
				p.failed.Store(true)
				return
			}
			p.receipts = append(p.receipts, receipt)
			p.count.Add(1)
			time.Sleep(l.Pause)
		}
	})
}

// Advance waits until every publisher has had some more publishes acknowledged.
func (l *Load) Advance() {
	l.t.Helper()
	var goals []int64
	for _, p := range l.publishers {
		goals = append(goals, p.count.Load()+10)
	}
	for i, p := range l.publishers {
		Eventually(l.t, p.stream+" to get on", func() bool { return p.failed.Load() || p.count.Load() >= goals[i] })
		l.mustNotHaveFailed(p)
	}
}

func (l *Load) mustNotHaveFailed(p *publisher) {
	l.t.Helper()
	if p.failed.Load() {
		l.t.Fatalf("%s, after %d publishes: %v", p.stream, p.count.Load(), p.err)
	}
}

// Finish ends the load. The log must have the ids 1 to N, and hold each publish
// once, in order, where its OK said. Every subscriber must get exactly that.
func (l *Load) Finish(databaseURL string) {
	l.t.Helper()
	l.Advance()
	l.finishing.Store(true)
	l.running.Wait()
	Eventually(l.t, "the outbox to be empty", func() bool {
		return Query[int64](l.t, databaseURL, "SELECT count(*) FROM gapless.outbox")[0] == 0
	})
	log := l.readLog(databaseURL)
	for i, event := range log {
		if event.ID != l.after+int64(i+1) {
			l.t.Fatalf("event %d of the log has the id %d", i+1, event.ID)
		}
	}
	for _, p := range l.publishers {
		l.mustNotHaveFailed(p)
		l.checkStored(p, log)
	}
	for _, sub := range l.subscribers {
		l.checkDelivered(sub, log)
	}
}

func (l *Load) checkStored(p *publisher, log []protocol.Event) {
	l.t.Helper()
	n := 0
	for _, event := range log {
		if event.Stream != p.stream {
			continue
		}
		if n++; n > len(p.receipts) || string(event.Data) != strconv.Itoa(n) {
			l.t.Fatalf("%s published 1 to %d, but its event number %d in the log is %s", p.stream, len(p.receipts), n, describe(event))
		}
		if receipt := p.receipts[n-1]; receipt.ID != 0 && receipt != event.Cursor() {
			l.t.Fatalf("the log has %s, but its OK said %s", describe(event), receipt)
		}
	}
	if n != len(p.receipts) {
		l.t.Fatalf("%s had %d publishes acknowledged, but the log holds %d", p.stream, len(p.receipts), n)
	}
}

func (l *Load) checkDelivered(sub *clientsdk.Subscription, log []protocol.Event) {
	l.t.Helper()
	for event, err := range sub.Events(Context(l.t)) {
		if err != nil {
			l.t.Fatalf("a subscriber waited for %s: %v", describe(log[0]), err)
		} else if describe(event) != describe(log[0]) {
			l.t.Fatalf("a subscriber got %s, want %s", describe(event), describe(log[0]))
		}
		if log = log[1:]; len(log) == 0 {
			return
		}
	}
	l.t.Fatalf("a subscription ended with no error, %d events short", len(log))
}

func describe(e protocol.Event) string { return fmt.Sprintf("%s %s %s", e.Cursor(), e.Stream, e.Data) }

func (l *Load) readLog(databaseURL string) []protocol.Event {
	l.t.Helper()
	rows, _ := Connect(l.t, databaseURL).Query(Context(l.t), "SELECT id, ts, stream, data FROM gapless.events WHERE id > $1 ORDER BY id", l.after)
	log, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (e protocol.Event, err error) {
		err = row.Scan(&e.ID, &e.TS, &e.Stream, (*[]byte)(&e.Data))
		return e, err
	})
	if err != nil {
		l.t.Fatalf("read the log: %v", err)
	}
	return log
}
