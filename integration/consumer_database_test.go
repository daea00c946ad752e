package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
	"github.com/gapless-relay/gapless/relay"
)

const notInPrerequisiteState = "55000"

func TestAReceiptWorksOnceAndOnlyForItsHolder(t *testing.T) {
	t.Parallel()
	node, db := startConsumerNode(t)
	first := startWireWorker(t, node, consumeFrame(1, 0))
	publishJobs(t, db, 2, "job.a")
	job, later := first.wantJob(1, 0), first.wantJob(2, 0)

	tx, err := db.Begin(t.Context())
	if err != nil {
		t.Fatal(err)
	} else if err := relay.AckTx(t.Context(), tx, receiptOf(job)); err != nil {
		t.Fatal(err)
	} else if err := tx.Rollback(t.Context()); err != nil {
		t.Fatal(err)
	}
	snapshot := harness.Connect(t, node.DatabaseURL)
	harness.ExecSQL(t, snapshot, `BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1`)
	harness.ExecSQL(t, db, ackSQL(job))
	wantSQLError(t, db, ackSQL(job), notInPrerequisiteState, "acknowledged already")
	wantSQLError(t, snapshot, ackSQL(job), "40001", "serialize")
	wantSQLError(t, db, ackSQL(&protocol.Frame{Receipt: later.Receipt, ID: later.ID, TS: later.TS + 1}), notInPrerequisiteState, "not in this database")
	for _, bad := range []string{`NULL`, `''`, `'2'`, `'` + later.Receipt + `'`} {
		wantSQLError(t, db, `SELECT gapless.ack(`+bad+`)`, "22023", "not a receipt")
	}

	harness.ExecSQL(t, snapshot, `ROLLBACK; BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT 1`)
	first.Cut()
	repeat := startWireWorker(t, node, consumeFrame(1, 0)).wantJob(2, 2)
	wantSQLError(t, db, ackSQL(later), notInPrerequisiteState, "no longer holds")
	wantSQLError(t, snapshot, ackSQL(later), "40001", "serialize")
	harness.ExecSQL(t, db, ackSQL(repeat))
}

func TestAnOpenTransactionHoldsUpOnlyItsPartitionAndIsShown(t *testing.T) {
	t.Parallel()
	node, db := startConsumerNode(t)
	frozen := startWireWorker(t, node, consumeFrame(2, 0))
	publishJobs(t, db, 1, streamIn(0, 2))
	open := harness.Connect(t, node.DatabaseURL)
	harness.ExecSQL(t, open, `BEGIN; `+ackSQL(frozen.wantJob(1, 0)))
	frozen.Cut()

	worker := startWireWorker(t, node, consumeFrame(2, 0))
	publishJobs(t, db, 2, streamIn(0, 2), streamIn(1, 2))
	worker.ack(worker.wantJob(3, 0))
	harness.AwaitSQL(t, db, fmt.Sprintf(
		`waiting = 2 AND jsonb_array_length(blocked) = 1 AND blocked @> '[{"partition": 0, "pid": %d}]' FROM gapless.consumers`, open.PgConn().PID()))

	harness.ExecSQL(t, open, `COMMIT`)
	if job := worker.next(); job.ID != 2 {
		t.Errorf("got %s, want job 2", harness.Show(job))
	}
}

func TestOnlyTheRemovalOfAWaitingEventExpiresAConsumer(t *testing.T) {
	t.Parallel()
	for name, remove := range map[string]string{
		"rule": `SELECT gapless.set_retention('%s', max_age => '1 ms')`,
		"trim": `CALL gapless.trim_log((2 + ('%s' <> 'job.busy')::int), 100)`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node, db := startConsumerNode(t)
			quiet := streamIn(1-protocol.PartitionOf("job.busy", 2), 2)
			worker := startWireWorker(t, node, consumeFrame(2, 0))
			publishJobs(t, db, 2, "job.busy")
			worker.wantJob(1, 0)
			worker.ack(worker.wantJob(2, 0))
			worker.stop()
			publishJobs(t, db, 1, quiet)

			// The quiet partition's position is still 0.
			harness.ExecSQL(t, db, fmt.Sprintf(remove, "job.busy"))
			harness.AwaitSQL(t, db, `count(*) = 1 FROM gapless.events`)
			node.Restart()
			worker = startWireWorker(t, node, consumeFrame(2, 0))
			worker.wantJob(3, 0)

			harness.ExecSQL(t, db, fmt.Sprintf(remove, quiet))
			wantRefusal(t, worker.next(), protocol.TypeClosed, protocol.CodeCursorExpired, "event 3")
			worker.Send(consumeFrame(2, 0))
			wantRefusal(t, worker.Next(), protocol.TypeClosed, protocol.CodeCursorExpired, "gapless consumers reset")
			harness.AwaitSQL(t, db, `expired FROM gapless.consumers`)

			harness.ExecSQL(t, db, `CALL gapless.reset_consumer('c', 'earliest')`)
			publishJobs(t, db, 1, "job.kept")
			startWireWorker(t, node, consumeFrame(2, 0)).wantJob(4, 0)
		})
	}
}

func TestAResetVoidsReceiptsAndADeleteEndsTheWorkers(t *testing.T) {
	t.Parallel()
	databaseURL := harness.NewDatabase(t)
	relayRole, relayURL := harness.NewRole(t, databaseURL, "relay")
	appRole, appURL := harness.NewRole(t, databaseURL, "app")
	harness.MustRun(t, "migrate", "up", "--database-url", databaseURL, "--relay-role", relayRole, "--app-role", appRole)
	node, app := harness.StartRelay(t, relayURL), harness.Connect(t, appURL)
	worker := startWireWorker(t, node, consumeFrame(1, 0))
	publishJobs(t, harness.Connect(t, databaseURL), 3, "job.a")
	first, second, third := worker.wantJob(1, 0), worker.wantJob(2, 0), worker.wantJob(3, 0)
	harness.ExecSQL(t, app, ackSQL(second))

	wantSQLError(t, app, `CALL gapless.reset_consumer('c', 'later')`, "22023", "now, earliest, or a cursor")
	wantSQLError(t, app, `CALL gapless.reset_consumer('c', '9')`, "22023", "restored")
	harness.ExecSQL(t, app, `CALL gapless.reset_consumer('c', $1)`, first.Cursor().String())
	wantSQLError(t, app, ackSQL(third), notInPrerequisiteState, "no longer holds")
	wantRefusal(t, worker.Next(), protocol.TypeClosed, protocol.CodeUnavailable, "reset")
	worker = startWireWorkerOn(t, worker.Client, consumeFrame(1, 0))
	worker.wantJob(2, 0)
	worker.wantJob(3, 0)
	harness.AwaitSQL(t, app, `workers = 1 AND waiting = 2 AND NOT EXISTS (SELECT FROM gapless.parked) FROM gapless.consumers`)

	for _, want := range []bool{true, false} {
		if existed := harness.SelectOne[bool](t, app, `CALL gapless.delete_consumer('c')`); existed != want {
			t.Errorf("the delete says %t, want %t", existed, want)
		}
	}
	wantRefusal(t, worker.Next(), protocol.TypeClosed, protocol.CodeConsumerDeleted, "deleted")
}

// A failover can lose acknowledgements and leave the log as it was. Another start time stands in for one.
func TestATokenOfAnEarlierServerCannotPassOverLostAcknowledgements(t *testing.T) {
	t.Parallel()
	node, db := startConsumerNode(t)
	worker := startWireWorker(t, node, consumeFrame(1, 0))
	publishJobs(t, db, 2, "job.a")
	first, second := worker.wantJob(1, 0), worker.wantJob(2, 0)
	harness.ExecSQL(t, db, ackSQL(first))
	harness.ExecSQL(t, db, `UPDATE gapless.partitions SET server = server - 1; UPDATE gapless.partition_positions SET id = 0`)

	wantSQLError(t, db, ackSQL(second), notInPrerequisiteState, "no longer holds")
	worker.ack(second)
	if revoke := worker.Expect(protocol.TypeRevoke); !revoke.Lost {
		t.Errorf("got %s, want it lost", harness.Show(revoke))
	}
	worker.wantJob(1, 2)
}

func TestARestoreTakesAConsumerBackWithTheLog(t *testing.T) {
	t.Parallel()
	server := migratedServer(t)
	node := harness.StartRelay(t, server.URL())
	startWireWorker(t, node, consumeFrame(1, 0)).stop()
	publishJobs(t, harness.Connect(t, server.URL()), 1, "job.a")
	restore := server.Backup()

	db := harness.Connect(t, server.URL())
	publishJobs(t, db, 1, "job.lost")
	harness.Eventually(t, "the node to be back", node.Ready)
	wantOK(t, node.Client(), publishFrame(0, "other", "1"))
	worker := startWireWorker(t, node, consumeFrame(1, 0))
	harness.ExecSQL(t, db, ackSQL(worker.wantJob(1, 0)))
	lost := worker.wantJob(2, 0)
	restore()
	worker.ExpectClose(protocol.CloseTryAgain)

	db = harness.Connect(t, server.URL())
	publishJobs(t, db, 1, "job.new")
	wantSQLError(t, db, ackSQL(lost), notInPrerequisiteState, "no longer holds")
	// Either may count as a repeat: the old worker can get the partition back before its node sees the rewind.
	worker = startWireWorker(t, node, consumeFrame(1, 0))
	for i, stream := range []string{"job.a", "job.new"} {
		job := worker.next()
		if job.Type != protocol.TypeJob || job.ID != int64(i+1) || job.Stream != stream {
			t.Fatalf("got %s, want job %d of %s", harness.Show(job), i+1, stream)
		}
		worker.ack(job)
	}
}

// Deleting its lease stands in for the ten seconds after which another node reaps it.
func TestTheWorkersOfANodeThatIsGoneLoseTheirPartitions(t *testing.T) {
	t.Parallel()
	databaseURL, nodes := startNodes(t, 2)
	db := harness.Connect(t, databaseURL)
	first := startWireWorker(t, nodes[0], consumeFrame(1, 0))
	publishJobs(t, db, 2, "job.a")
	job := first.wantJob(1, 0)
	nodes[0].Kill()
	second := startWireWorker(t, nodes[1], consumeFrame(1, 0))
	harness.Eventually(t, "the takeover", func() bool {
		harness.ExecSQL(t, db, `DELETE FROM gapless.leases WHERE node = (SELECT node FROM gapless.workers ORDER BY joined_at LIMIT 1)
			AND (SELECT count(*) FROM gapless.workers) = 2`)
		return harness.SelectOne[bool](t, db, `SELECT NOT EXISTS (SELECT FROM gapless.partitions WHERE token = $1::text::bigint)`, strings.Split(job.Receipt, ".")[2])
	})
	wantSQLError(t, db, ackSQL(job), notInPrerequisiteState, "no longer holds")
	second.ack(second.wantJob(1, 2))
	second.wantJob(2, 2)
}

func TestAcknowledgingCostsNoMoreUnderAHeldSnapshot(t *testing.T) {
	t.Parallel()
	const events = 500
	node, db := startConsumerNode(t)
	harness.ExecSQL(t, harness.Connect(t, node.DatabaseURL), `BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1`)
	worker := startWireWorker(t, node, consumeFrame(1, 0))
	publishJobs(t, db, events, "job.a")
	var acks []string
	for id := range int64(events) {
		acks = append(acks, ackSQL(worker.wantJob(id+1, 0)))
	}
	harness.ExecSQL(t, db, `SET synchronous_commit = off; BEGIN; `+strings.Join(acks[:events-1], "; COMMIT; BEGIN; ")+`; COMMIT`)

	const entriesRead = `SELECT sum(pg_stat_get_xact_tuples_returned(indexrelid))::int FROM pg_index
		WHERE indrelid IN ('gapless.partition_positions'::regclass, 'gapless.partitions'::regclass)`
	harness.ExecSQL(t, db, `BEGIN`)
	before := harness.SelectOne[int](t, db, entriesRead)
	harness.ExecSQL(t, db, acks[events-1])
	if read := harness.SelectOne[int](t, db, entriesRead) - before; read < 1 || read > 4 {
		t.Errorf("after %d acknowledgements, the next read %d index entries", events-1, read)
	}
	harness.ExecSQL(t, db, `COMMIT`)
}

// The other consumer's delete takes a poll to be noticed, which shows that the node has gone round.
func TestAnIdleConsumerWritesNothing(t *testing.T) {
	t.Parallel()
	node, db := startConsumerNode(t)
	harness.ExecSQL(t, harness.Connect(t, node.DatabaseURL), `BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1`)
	startWireWorker(t, node, consumeFrame(16, 0)).awaitAssigned(16)
	const versions = `WITH idle AS (SELECT id FROM gapless.named_consumers WHERE name = 'c')
		SELECT string_agg(version, ' ' ORDER BY version) FROM (
			SELECT format('%s/%s/%s', ctid, xmin, xmax) FROM gapless.partitions WHERE consumer = (TABLE idle) UNION ALL
			SELECT format('%s/%s/%s', ctid, xmin, xmax) FROM gapless.partition_positions WHERE consumer = (TABLE idle) UNION ALL
			SELECT format('%s/%s/%s', ctid, xmin, xmax) FROM gapless.workers WHERE consumer = (TABLE idle)) rows(version)`
	before := harness.SelectOne[string](t, db, versions)
	other := consumeFrame(1, 0)
	other.Name = "other"
	for range 3 {
		publishJobs(t, db, 10, "unrelated")
		worker := startWireWorker(t, node, other).awaitAssigned(1)
		harness.ExecSQL(t, db, `CALL gapless.delete_consumer('other')`)
		worker.Expect(protocol.TypeClosed)
	}
	if after := harness.SelectOne[string](t, db, versions); after != before {
		t.Errorf("its rows were\n%s\nand are now\n%s", before, after)
	}

	publishJobs(t, db, 1100, "unrelated")
	harness.AwaitSQL(t, db, `min(id) >= 1024 FROM gapless.partition_positions`)
}

func TestGoAndSQLAgreeOnAStreamsPartition(t *testing.T) {
	t.Parallel()
	db := harness.Connect(t, harness.NewDatabase(t))
	for _, stream := range []string{"a", "job.17", "$presence.room", "zoë.日本", `back\slash`, strings.Repeat("x", 255)} {
		for _, partitions := range []int{1, 3, 16, 255, 256} {
			got := harness.SelectOne[int](t, db, `SELECT gapless.partition_of($1, $2)`, stream, partitions)
			if want := protocol.PartitionOf(stream, partitions); got != want {
				t.Errorf("of %d partitions, SQL puts %q in %d, and Go in %d", partitions, stream, got, want)
			}
		}
	}
}

func TestConsumersWaitForTheUpgradeToBeFinished(t *testing.T) {
	t.Parallel()
	client := harness.StartRelay(t, harness.NewUpgradedDatabase(t)).Client(protocol.FeatureConsumers)
	client.Send(consumeFrame(0, 0))
	wantRefusal(t, client.Next(), protocol.TypeClosed, protocol.CodeBadRequest, "migrate finish")
}

func TestAStopIsNotConfirmedOnceAcknowledgementsAreDropped(t *testing.T) {
	t.Parallel()
	node, db := startConsumerNode(t)
	stop := protocol.Frame{Type: protocol.TypeStop, Ref: 1, Sub: 1}
	worker := startWireWorker(t, node, consumeFrame(1, 0))
	publishJobs(t, db, 1, "job.a")
	job := worker.wantJob(1, 0)
	harness.ExecSQL(t, db, `CALL gapless.reset_consumer('c', 'earliest')`)
	worker.Expect(protocol.TypeClosed)
	worker.ack(job)
	worker.Send(stop)
	wantRefusal(t, worker.Next(), protocol.TypeError, protocol.CodeUnavailable, "has ended")

	// The open transaction keeps the acknowledgement from being stored, and then takes the partition away.
	worker = startWireWorker(t, node, consumeFrame(1, 0))
	job = worker.wantJob(1, 0)
	open := harness.Connect(t, node.DatabaseURL)
	harness.ExecSQL(t, open, `BEGIN; UPDATE gapless.partitions SET token = token + 1`)
	worker.ack(job)
	worker.Send(stop)
	harness.AwaitSQL(t, db, `NOT EXISTS (SELECT FROM gapless.workers)`)
	harness.ExecSQL(t, open, `COMMIT`)
	wantRefusal(t, worker.Next(), protocol.TypeError, protocol.CodeUnavailable, "lost a partition")
}

// A node may take a partition after a failover before it has seen that the log was rewound, and send events that are gone.
func TestParkingAnEventOfAnotherLogMovesNoPosition(t *testing.T) {
	t.Parallel()
	node, db := startConsumerNode(t)
	worker := startWireWorker(t, node, consumeFrame(1, 1))
	publishJobs(t, db, 3, "job.a")
	worker.wantJob(1, 0)
	job := worker.wantJob(2, 0)
	worker.wantJob(3, 0) // the node checks only its head, which stays as it is
	harness.ExecSQL(t, db, `UPDATE gapless.log SET ts = ts + 1 WHERE id = 2`)
	worker.answer(protocol.TypeNack, job, "not in this database's log")
	harness.AwaitSQL(t, db, fmt.Sprintf(`(gapless.position_of(consumer, 0)).id = 2 OR token <> %s FROM gapless.partitions`, strings.Split(job.Receipt, ".")[2]))
	if parked := harness.SelectOne[int](t, db, `SELECT parked FROM gapless.consumers`); parked != 0 {
		t.Error("an event that no worker was sent is parked")
	}
}

func TestARemovalExpiresJustTheConsumersThatMatch(t *testing.T) {
	t.Parallel()
	node, db := startConsumerNode(t)
	for name, patterns := range map[string][]string{
		"all": {"*"}, "deep": {"a.b.*"}, "exact": {"a.b.c"}, "shallow": {"a.*", "z"},
		"not.below": {"a.b.c.*"}, "not.beside": {"a.bb.*", "a.b"}, "not.presence": {"$presence.*"},
	} {
		request := consumeFrame(3, 0)
		request.Name, request.Streams = name, patterns
		startWireWorker(t, node, request).Cut()
	}
	publishJobs(t, db, 1, "a.b.c")
	const expired = `SELECT string_agg(name, ' ' ORDER BY name) FROM gapless.consumers WHERE expired`
	harness.ExecSQL(t, db, `CALL gapless.trim_log(1, 100)`)
	if got := harness.SelectOne[string](t, db, expired); got != "all deep exact shallow" {
		t.Errorf("the expired consumers are %q", got)
	}

	harness.ExecSQL(t, db, `CALL gapless.reset_consumer('all', 'now')`)
	wantOK(t, node.Client(), joinFrame("room", "ann", "s", ""))
	harness.ExecSQL(t, db, `CALL gapless.trim_log(2, 100)`)
	if got := harness.SelectOne[string](t, db, expired); got != "deep exact not.presence shallow" {
		t.Errorf("after a join was removed, the expired consumers are %q", got)
	}
}
