package store

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gapless-relay/gapless/internal/lease"
	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/internal/pgconfig"
	"github.com/gapless-relay/gapless/internal/pgpool"
	"github.com/gapless-relay/gapless/internal/setting"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	// wakeChannel is where gapless.publish says that the outbox has a row, and
	// gapless.revoke that there is a revocation.
	wakeChannel   = "gapless"
	probeInterval = 2 * time.Second
	probeTimeout  = 3 * time.Second
)

var errNoProbe = errors.New("a test notification did not come back")

// A listener keeps the one connection that has state on the server.
//
// A dead connection and a transaction pooler both lose notifications without any
// error, and a ping would pass through the pooler. So the node sends itself probe
// notifications, and counts as listening only while they come back.
type listener struct {
	store  *Store
	sink   Sink
	config *pgxpool.Config
	// tried is closed once the first connection listens, or has failed to.
	tried     chan struct{}
	markTried func()

	// Owned by run.
	warned    bool
	message   []byte // the ephemeral parts so far
	nextPart  int
	partsFrom int64
}

func newListener(s *Store, sink Sink) (*listener, error) {
	config := cmp.Or(s.config.NotifyDatabase, s.config.Database)
	if s.config.NotifyDatabase == nil && s.config.NotifyURL != "" {
		var err error
		if config, err = pgconfig.Parse(s.config.NotifyURL); err != nil {
			return nil, err
		}
	}
	l := &listener{store: s, sink: sink, config: config, tried: make(chan struct{})}
	l.markTried = sync.OnceFunc(func() { close(l.tried) })
	return l, nil
}

func (l *listener) run(ctx context.Context) {
	for {
		err := l.listen(ctx)
		l.markTried()
		if ctx.Err() != nil {
			return
		}
		l.setListening(false, err)
		if !notify.Sleep(ctx, 250*time.Millisecond) {
			return
		}
	}
}

func (l *listener) setListening(listening bool, cause error) {
	l.store.peers.noteListening(listening)
	_, unreachable := errors.AsType[*pgconn.ConnectError](cause)
	switch {
	case listening && l.warned:
		l.store.log.Info("notifications arrive again")
	case !listening && !l.warned && unreachable:
		l.store.log.Warn("notifications do not arrive, since the listener cannot connect; retrying", "error", cause)
	case !listening && !l.warned:
		l.store.log.Warn("notifications do not arrive: events from other nodes and from SQL wait for a poll, and other nodes' ephemeral events are lost. "+
			"Behind a transaction pooler such as PgBouncer, set "+l.store.config.SettingNames.Of(setting.NotifyDatabase)+" to the database's direct address", "error", cause)
	}
	l.warned = !listening
}

// listen serves one connection until it fails.
func (l *listener) listen(ctx context.Context) error {
	conn, err := l.connect(ctx)
	if err != nil {
		return err
	}
	defer pgpool.HangUp(conn)
	l.markTried()
	l.message, l.nextPart = nil, 0
	l.store.follower.due.Notify() // for the hints that were missed

	ctx, fail := context.WithCancelCause(ctx)
	heard := notify.New()
	var prober sync.WaitGroup
	prober.Go(func() { fail(l.probe(ctx, heard)) })
	defer prober.Wait()
	defer fail(nil)
	for claimed := false; ; {
		notification, err := conn.WaitForNotification(ctx)
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		if notification.Channel == wakeChannel && notification.Payload == "revoke" {
			l.store.revocationsDue.Notify()
		} else if notification.Channel == wakeChannel {
			l.store.outbox.due.Notify()
		} else if n, ok := parseNotice(notification.Payload); ok && n.kind == noticeInquiry {
			l.store.inquiriesDue.Notify()
		} else if ok && n.node != l.store.node {
			l.handle(n)
		} else if ok && n.kind == noticeProbe {
			heard.Notify()
			if !claimed {
				if err := l.claim(ctx, conn); err != nil {
					return err
				}
				claimed = true
			}
			l.setListening(true, nil)
		}
	}
}

func (l *listener) connect(ctx context.Context) (*pgx.Conn, error) {
	conn, err := l.store.pool.Connect(ctx, l.config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, pgpool.Silence)
	defer cancel()
	var channel string
	if err = conn.QueryRow(ctx, `SELECT gapless.channel()`).Scan(&channel); err == nil {
		_, err = conn.Exec(ctx, "LISTEN "+wakeChannel+"; LISTEN "+pgx.Identifier{channel}.Sanitize())
	}
	if err != nil {
		pgpool.HangUp(conn)
		return nil, err
	}
	return conn, nil
}

// claim sets up a session that has proved to be ours alone, even if a pooler
// leads to it. It also marks it, for an admin and for the node that may have to end it.
func (l *listener) claim(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, pgpool.Silence)
	defer cancel()
	_, err := conn.Exec(ctx, "LISTEN "+wakeChannel+"; "+pgpool.SessionSQL+" "+pgpool.Tag(l.store.node, lease.ListenerPurpose))
	return err
}

// probe returns when this node's own notifications stop coming back.
func (l *listener) probe(ctx context.Context, heard notify.Signal) error {
	for number := 0; ; number++ {
		// If the probe cannot be sent, it says nothing about the listener.
		if l.store.broadcast(ctx, notice{kind: noticeProbe, node: l.store.node, number: number}) == nil {
			waiting, cancel := context.WithTimeout(ctx, probeTimeout)
			back := heard.Wait(waiting)
			cancel()
			if !back {
				return errNoProbe
			}
		}
		if !notify.Sleep(ctx, probeInterval) {
			return nil
		}
	}
}

// handle takes a notice from another node.
func (l *listener) handle(n notice) {
	peers := l.store.peers
	peers.noteHeard()
	switch n.kind {
	case noticeProbe:
		if n.number == 0 {
			offer(peers.welcomesDue, n.node)
		}
	case noticeWelcome:
		if n.text == strconv.FormatInt(l.store.node, 10) {
			offer(peers.welcomes, n.node)
		}
	case noticeHint:
		l.store.follower.due.Notify()
	case noticePart, noticeLastPart:
		if events := l.assemble(n); len(events) > 0 {
			l.sink.DeliverEphemeral(events)
		}
	}
}

// assemble returns a message's events once it has every part. The parts come
// from one transaction, so no other notification falls between them.
func (l *listener) assemble(part notice) []protocol.Event {
	if part.number == 0 {
		l.message, l.nextPart, l.partsFrom = nil, 0, part.node
	}
	if part.number != l.nextPart || part.node != l.partsFrom || len(l.message) > protocol.MaxMessageBytes {
		return nil
	}
	l.message, l.nextPart = append(l.message, part.text...), l.nextPart+1
	if part.kind != noticeLastPart {
		return nil
	}
	message := l.message
	l.message, l.nextPart = nil, 0
	return unpackEphemerals(message)
}
