// Package store keeps the log in Postgres: it appends, reads, follows and trims
// it, and carries ephemeral events between nodes. It is the half of a relay that
// faces the database, and checks no tokens. To publish from an application, use
// package clientsdk.
//
// [Open] a [Store] on a schema from package migrations, [Store.Start] it with a
// [Sink] that takes the log in order, and append through a [Publisher].
// A refusal that a client should hear is a [protocol.Error].
package store

import (
	"cmp"
	"context"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/time/rate"

	"github.com/gapless-relay/gapless/internal/lease"
	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/internal/pgconfig"
	"github.com/gapless-relay/gapless/internal/pgpool"
	"github.com/gapless-relay/gapless/internal/revocation"
	"github.com/gapless-relay/gapless/internal/setting"
	"github.com/gapless-relay/gapless/protocol"
)

// Config says where the log is, and how to keep it.
type Config struct {
	DatabaseURL string
	// NotifyURL is a direct address of the same database, for when DatabaseURL
	// leads to a transaction pooler, through which LISTEN does nothing.
	NotifyURL string
	// Database and NotifyDatabase, unless nil, take the place of those URLs. The store
	// opens its own connections with their addresses, logins, TLS and BeforeConnect.
	Database, NotifyDatabase *pgxpool.Config
	// BatchBytes bounds the data in one append and in one delivery to the
	// [Sink]. Zero means 1 MiB.
	BatchBytes int
	// Retention is how long events are kept, in streams that have no rule. Zero keeps them all.
	Retention time.Duration
	// OnRevocation, unless nil, is told of each subject whose tokens are refused if
	// issued up to the given second: of all during Start, and then of new ones.
	// It may hear of one again, and must not block.
	OnRevocation func(subject string, through time.Time)
	// ApplyRevocations is the relay's own form of OnRevocation, whose types other
	// programs cannot name. The tokens that it returns are stored for all nodes.
	ApplyRevocations func([]revocation.Subject, []revocation.Token) []revocation.Token
	// OnMissedGrants, unless nil, is told when retention may have removed changes of stored
	// grants before the sink was given them. It comes before that page, and must not block.
	OnMissedGrants func()
	// OnServerChanged, unless nil, is told of a restart or a failover of the database, before the sink gets
	// any later event. What SQL committed after safeAsOf may be lost with no rewind. It must not block.
	OnServerChanged func(safeAsOf time.Time)
	// OnCommit, unless nil, is told of each append: how many events it stored, and
	// how long that took. It must not block.
	OnCommit func(events int, took time.Duration)
	// Logger may be nil.
	Logger *slog.Logger
	// SettingNames is for package relay, so that the log names settings as its caller does.
	SettingNames setting.Names
}

// A Sink is told what happens to the log. Its methods must not block.
type Sink interface {
	// Reset gives the log's bounds: first at the start, and again whenever the
	// log was rewound, which voids everything that was delivered before.
	Reset(head, floor protocol.Cursor)
	// Deliver gives the events that directly follow the head.
	Deliver(events []protocol.Event)
	// RaiseFloor says that events were trimmed. If the floor passes the head,
	// those between are never delivered, and the floor is the new head.
	RaiseFloor(floor protocol.Cursor)
	// DeliverEphemeral gives events that are not in the log. It may be called
	// beside the other methods.
	DeliverEphemeral(events []protocol.Event)
}

// A RemovalSink is a [Sink] that can follow a log with holes. It is given pages in
// place of [Sink.Deliver]. Any other sink hears of no erasure, and if retention removes
// events before they are delivered, it is told that the floor has passed them.
type RemovalSink interface {
	Sink
	// DeliverPage gives all that the log holds after the head, up to the page's Next,
	// which is the new head. If Skipped is set, retention may have removed some of that
	// span first, notices included. It has the reserved streams too, which no other sink is given.
	DeliverPage(page protocol.Page)
	// NoteRemoved gives the highest id that retention has removed above the floor,
	// whenever that rises, and after each Reset. It may be past the head.
	NoteRemoved(through int64)
	// DropRemoved follows an erase that may cover events which had already left the log,
	// and so are in no notice. Nothing up to the floor or the removed id may be sent from memory.
	DropRemoved()
}

// A Store is one node's access to the log.
type Store struct {
	config Config
	log    *slog.Logger
	// node tells this process's appends, notifications and lease from those of others.
	node  int64
	pool  *pgpool.Pool
	lanes lanes
	// failureLog spaces out the lines about failed requests, which come in bursts.
	failureLog rate.Sometimes

	health         health
	peers          *peers
	appends        *appendQueue
	follower       *follower
	outbox         *outbox
	ephemerals     *ephemeralQueue
	hintDue        notify.Signal
	revocationsDue notify.Signal
	inquiriesDue   notify.Signal

	stop    context.CancelFunc
	workers sync.WaitGroup
}

// Each kind of work has a lane of its own, so that no number of readers starves
// appends, and whatever blocks one kind holds up no other.
type lanes struct {
	follow, append, outbox, broadcast, lease, revocations, upkeep, history *pgpool.Lane
}

const (
	batchRows    = 4096
	historySlots = 4
	// poolSize has one connection for each other lane. With the listener's and the
	// watchdog's, a node holds at most 13.
	poolSize = 7 + historySlots
)

// Open prepares a Store. It does not wait for a connection.
func Open(config Config) (*Store, error) {
	config.BatchBytes = cmp.Or(config.BatchBytes, 1<<20)
	node := rand.Int64()
	var err error
	if config.Database == nil {
		if config.Database, err = pgconfig.Parse(config.DatabaseURL); err != nil {
			return nil, err
		}
	}
	pool, err := pgpool.Open(config.Database, node, poolSize)
	if err != nil {
		return nil, err
	}
	s := &Store{
		config: config,
		log:    cmp.Or(config.Logger, slog.New(slog.DiscardHandler)),
		node:   node,
		pool:   pool,
		lanes: lanes{
			follow: pool.Lane("follow", 1), append: pool.Lane("append", 1), outbox: pool.Lane("outbox", 1),
			broadcast: pool.Lane("broadcast", 1), lease: pool.Lane("lease", 1), revocations: pool.Lane("revocations", 1),
			upkeep: pool.Lane("upkeep", 1), history: pool.Lane("history", historySlots),
		},
		failureLog:     rate.Sometimes{Interval: outageLimit},
		peers:          newPeers(node),
		appends:        newAppendQueue(),
		ephemerals:     newEphemeralQueue(),
		hintDue:        notify.New(),
		revocationsDue: notify.New(),
		inquiriesDue:   notify.New(),
		stop:           func() {},
	}
	s.follower, s.outbox = newFollower(s), newOutbox(s)
	return s, nil
}

// Start gives the sink the log's bounds, and from then on, until Close, all that
// happens to the log. Nothing can be published before it. The context bounds
// only the start.
func (s *Store) Start(ctx context.Context, sink Sink) error {
	listener, err := newListener(s, sink)
	if err != nil {
		return err
	}
	if err := s.follower.start(ctx, sink); err != nil {
		return err
	}
	revocations := &revocations{store: s}
	if err := revocations.read(ctx); err != nil {
		return err
	}
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	s.stop = stop
	for _, work := range []func(context.Context){
		s.follower.run, listener.run, s.runAppends, s.outbox.run, s.outbox.watch, s.runHints, s.runEphemerals,
		s.newRemovalWorker().Run, revocations.run,
	} {
		s.workers.Go(func() { work(running) })
	}
	ownLease := lease.New(s.lanes.lease, s.node, s.log)
	s.join(ctx, listener, ownLease)
	s.workers.Go(func() { ownLease.Keep(running) })
	return nil
}

// noteAppended makes this node and the others read what SQL has added to the log.
func (s *Store) noteAppended() {
	s.follower.due.Notify()
	s.hintDue.Notify()
}

// Close stops all work. Appends that are still waiting fail.
func (s *Store) Close() {
	s.stop()
	s.workers.Wait()
	s.pool.Close()
}
