package integration

import (
	"fmt"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

func TestAWorkerGoesOnFromWhatWasAcknowledged(t *testing.T) {
	t.Parallel()
	node, db := startConsumerNode(t)
	publishJobs(t, db, 1, "job.before")
	first := startWireWorker(t, node, consumeFrame(1, 0))
	publishJobs(t, db, 4, "job.a", "other")
	first.ack(first.wantJob(2, 0))
	first.wantJob(4, 0)
	first.stop()
	if got := harness.SelectOne[string](t, db, `SELECT format('%s %s %s', workers, waiting, oldest_waiting_seconds > 0) FROM gapless.consumers`); got != "0 1 t" {
		t.Errorf("after the stop, workers, waiting and whether it has an age are %q", got)
	}

	second := startWireWorker(t, node, consumeFrame(0, 0))
	second.ack(second.wantJob(4, 0))
	harness.AwaitSQL(t, db, `workers = 1 AND waiting = 0 FROM gapless.consumers`)
}

func TestAWorkerIsSentEventsOfAnySize(t *testing.T) {
	t.Parallel()
	node, _ := startConsumerNode(t)
	worker, publisher := startWireWorker(t, node, consumeFrame(16, 0)), node.Client()
	sizes := []int{10, 65_400, protocol.MaxEventBytes, 10, protocol.MaxEventBytes}
	for _, size := range sizes {
		wantOK(t, publisher, publishFrame(0, "job.a", jsonOfSize(size)))
	}
	for i, size := range sizes {
		job := worker.wantJob(int64(i+1), 0)
		if len(job.Data) != size {
			t.Errorf("job %d has %d bytes, want %d", job.ID, len(job.Data), size)
		}
		worker.ack(job)
	}
}

// The node starts late, so that the backlog comes from the log and not from its ring.
func TestAStuckPartitionHoldsUpNoOtherAndThenCatchesUp(t *testing.T) {
	t.Parallel()
	const each, window = 6000, 512
	node, db := startConsumerNode(t)
	stuck, moving := streamIn(0, 16), streamIn(1, 16)
	publishJobs(t, db, 2*each, stuck, moving)
	node.Restart()
	consume := consumeFrame(16, 0)
	consume.From = protocol.FromEarliest
	worker := startWireWorker(t, node, consume)

	next := map[string]int64{stuck: 1, moving: 2}
	var lastStuck *protocol.Frame
	take := func() *protocol.Frame {
		job := worker.next()
		if job.ID != next[job.Stream] {
			t.Fatalf("got %s, want id %d", harness.Show(job), next[job.Stream])
		}
		if next[job.Stream] += 2; job.Stream == stuck {
			lastStuck = job
		}
		return job
	}
	for next[moving] <= 2*each {
		if job := take(); job.Stream == moving && job.ID%100 == 0 {
			worker.ack(job)
		}
	}
	if sent := next[stuck] / 2; sent != window {
		t.Errorf("the stuck partition was sent %d jobs, want %d", sent, window)
	}
	harness.AwaitSQL(t, db, fmt.Sprintf(`waiting = %d FROM gapless.consumers`, each))
	for worker.ack(lastStuck); next[stuck] < 2*each; {
		if job := take(); job.ID%100 == 99 {
			worker.ack(job)
		}
	}
	harness.AwaitSQL(t, db, `waiting = 0 FROM gapless.consumers`)
}

func TestASecondWorkerTakesHalfThePartitionsOnceTheyAreReleased(t *testing.T) {
	t.Parallel()
	databaseURL, nodes := startNodes(t, 2)
	db := harness.Connect(t, databaseURL)
	first := startWireWorker(t, nodes[0], consumeFrame(4, 0)).awaitAssigned(4)
	publishJobs(t, db, 8, streamIn(0, 4), streamIn(1, 4), streamIn(2, 4), streamIn(3, 4))
	inHand := map[int64]*protocol.Frame{}
	for range 8 {
		if job := first.next(); inHand[job.Partition] == nil {
			inHand[job.Partition] = job
		}
	}

	second := startWireWorker(t, nodes[1], consumeFrame(4, 0))
	revokes := []*protocol.Frame{first.next(), first.next()}
	for _, revoke := range revokes {
		if revoke.Type != protocol.TypeRevoke || revoke.Lost {
			t.Fatalf("got %s, want a REVOKE", harness.Show(revoke))
		}
		// The other one is still in a slow handler's hand, and stays where it is.
		job := inHand[revoke.Partition]
		first.ack(job)
		first.answer(protocol.TypeRelease, revoke, "")
		second.wantJob(job.ID+4, 0)
	}

	first.Cut()
	for range 4 {
		job := second.next()
		if job.Attempt != 2 || job.Partition == revokes[0].Partition || job.Partition == revokes[1].Partition {
			t.Fatalf("got %s, want a second attempt in a partition that the first worker had kept", harness.Show(job))
		}
		second.ack(job)
	}
}

func TestAFailingEventDelaysOnlyItsPartitionAndIsParked(t *testing.T) {
	t.Parallel()
	node, db := startConsumerNode(t)
	worker := startWireWorker(t, node, consumeFrame(2, 3)).awaitAssigned(2)
	publishJobs(t, db, 1, streamIn(0, 2))
	failed := worker.wantJob(1, 0)
	worker.answer(protocol.TypeNack, failed, "first")
	retry := worker.wantJob(1, 2)
	worker.ack(failed) // its prefix is stale

	publishJobs(t, db, 2, streamIn(0, 2), streamIn(1, 2))
	worker.ack(worker.wantJob(3, 0))
	worker.answer(protocol.TypeNack, retry, "second")
	worker.answer(protocol.TypeNack, worker.wantJob(1, 3), "it's \x00broken")
	worker.wantJob(2, 0)
	const parked = `SELECT format('%s %s %s %s %s', consumer, id, data, attempts, error) FROM gapless.parked`
	if got := harness.SelectOne[string](t, db, parked); got != "c 1 0 3 it's broken" {
		t.Errorf("the parked row is %q", got)
	}

	harness.AwaitSQL(t, db, `parked = 1 FROM gapless.consumers`)
	harness.ExecSQL(t, db, `SELECT gapless.erase(id => 1)`)
	harness.AwaitSQL(t, db, `NOT EXISTS (SELECT FROM gapless.parked_events)`)
}

func TestAHandlerThatFailsAfterItsCommitIsNeitherRepeatedNorParked(t *testing.T) {
	t.Parallel()
	node, db := startConsumerNode(t)
	worker := startWireWorker(t, node, consumeFrame(1, 1))
	publishJobs(t, db, 2, "job.a")
	job := worker.wantJob(1, 0)
	worker.wantJob(2, 0)
	harness.ExecSQL(t, db, ackSQL(job))
	worker.answer(protocol.TypeNack, job, "too late")
	worker.wantJob(2, 0)
	if parked := harness.SelectOne[int](t, db, `SELECT parked FROM gapless.consumers`); parked != 0 {
		t.Errorf("%d events are parked", parked)
	}
}

func TestAnEventThatKillsItsWorkerIsParkedAndItsNeighbourIsNot(t *testing.T) {
	t.Parallel()
	const poison, innocent = 1, 2
	node, db := startConsumerNode(t)
	worker := startWireWorker(t, node, consumeFrame(2, 2))
	publishJobs(t, db, 2, streamIn(0, 2), streamIn(1, 2))
	replace := func() {
		worker.Cut()
		worker = startWireWorker(t, node, consumeFrame(2, 2))
	}
	for _, attempt := range []int64{0, 2} {
		if a, b := worker.next(), worker.next(); a.ID+b.ID != poison+innocent || a.Attempt != attempt || b.Attempt != attempt {
			t.Fatalf("got %s and %s, want attempt %d of both", harness.Show(a), harness.Show(b), attempt)
		}
		replace()
	}
	// They now come one after the other, in either order.
	for poisonRuns, innocentRuns := 0, 0; poisonRuns == 0 || innocentRuns == 0; {
		if job := worker.next(); job.ID == innocent {
			innocentRuns++
			worker.ack(job)
		} else if poisonRuns++; poisonRuns > 1 {
			t.Fatalf("got %s, which should be parked", harness.Show(job))
		} else {
			replace()
		}
	}
	harness.AwaitSQL(t, db, `waiting = 0 FROM gapless.consumers`)
	wantIDs(t, "parked", harness.Query[int64](t, node.DatabaseURL, `SELECT id FROM gapless.parked`), []int64{poison})
}

func TestAnErasedEventIsPassedOver(t *testing.T) {
	t.Parallel()
	const window = 32
	node, db := startConsumerNode(t)
	worker := startWireWorker(t, node, consumeFrame(256, 0)).awaitAssigned(256)
	publishJobs(t, db, window+2, "job.a")
	var last *protocol.Frame
	for id := range int64(window) {
		last = worker.wantJob(id+1, 0)
	}
	for _, id := range []int64{2, window + 1} {
		harness.ExecSQL(t, db, `SELECT gapless.erase(id => $1)`, id)
		wantIDs(t, "the notice", worker.Expect(protocol.TypeErased).IDs, []int64{id})
	}
	worker.ack(last)
	worker.ack(worker.wantJob(window+2, 0))
	harness.AwaitSQL(t, db, `waiting = 0 FROM gapless.consumers`)
}

func TestBadConsumeRequestsAreRefused(t *testing.T) {
	t.Parallel()
	node, db := startConsumerNode(t)
	publishJobs(t, db, 1, "job.a")
	worker := startWireWorker(t, node, consumeFrame(1, 0)).awaitAssigned(1)
	for _, c := range []struct {
		change func(*protocol.Frame)
		code   protocol.Code
		word   string
	}{
		{func(f *protocol.Frame) { f.Streams = []string{"job.a"} }, protocol.CodeConflict, "other patterns"},
		{func(f *protocol.Frame) { f.Partitions = 2 }, protocol.CodeConflict, "has 1 partitions"},
		{func(f *protocol.Frame) { f.Name = "two words" }, protocol.CodeBadRequest, "no name for a consumer"},
		{func(f *protocol.Frame) { f.From = "yesterday" }, protocol.CodeBadRequest, "earliest"},
		{func(f *protocol.Frame) { f.Streams = make([]string, 101) }, protocol.CodeTooMany, "100 patterns"},
		{func(f *protocol.Frame) { f.Name, f.After = "d", &protocol.Cursor{ID: 2} }, protocol.CodeCursorInvalid, "restored"},
		{func(f *protocol.Frame) { f.Name, f.After = "d", &protocol.Cursor{ID: 1, TS: 5} }, protocol.CodeCursorInvalid, "restored"},
	} {
		request := consumeFrame(0, 0)
		request.Sub = 2
		c.change(&request)
		worker.Send(request)
		wantRefusal(t, worker.Next(), protocol.TypeClosed, c.code, c.word)
	}
	for _, reuse := range []protocol.Frame{consumeFrame(0, 0), subscribeFrame(1, 0, "job.*")} {
		worker.Send(reuse)
		wantRefusal(t, worker.Next(), protocol.TypeError, protocol.CodeBadRequest, "in use")
	}
	unlisted := node.Client()
	unlisted.Send(consumeFrame(0, 0))
	wantRefusal(t, unlisted.Next(), protocol.TypeClosed, protocol.CodeBadRequest, "HELLO")

	samePatterns := consumeFrame(0, 0)
	samePatterns.Streams = []string{"job.a", "job.*"}
	startWireWorker(t, node, samePatterns)
	if names := harness.SelectOne[string](t, db, `SELECT string_agg(name, ' ') FROM gapless.consumers`); names != "c" {
		t.Errorf("the consumers are %q", names)
	}
}

func TestAWorkerEndsWithEitherOfItsRights(t *testing.T) {
	t.Parallel()
	node, db := startConsumerNode(t, "--jwt-secret", harness.Secret, "--stored-grants")
	connect := func() *harness.Client { return node.ClientWith(bareToken(t, "ann"), protocol.FeatureConsumers) }
	const allow = `SELECT gapless.allow('ann', 'c', '{consume}'), gapless.allow('ann', 'job.*', '{subscribe}')`
	for pattern, right := range map[string]string{"c": "consume", "job.*": "subscribe"} {
		harness.ExecSQL(t, db, allow)
		worker := startWireWorkerOn(t, connect(), consumeFrame(1, 0)).awaitAssigned(1)
		harness.ExecSQL(t, db, `SELECT gapless.disallow('ann', $1), gapless.publish('job.a', '1')`, pattern)
		closed := worker.Next()
		for closed.Type == protocol.TypeJob && closed.ID < harness.SelectOne[int64](t, db, `SELECT max(id) FROM gapless.log WHERE stream = '$access'`) {
			closed = worker.Next() // from the round before
		}
		wantRefusal(t, closed, protocol.TypeClosed, protocol.CodeForbidden, right)
		worker.Send(consumeFrame(1, 0))
		wantRefusal(t, worker.Next(), protocol.TypeClosed, protocol.CodeForbidden, right)
	}

	claims := harness.Claims("bob")
	claims["gapless"] = map[string][]string{"subscribe": {"job.*"}, "consume": {"*"}}
	request := consumeFrame(1, 0)
	request.Name = "bobs"
	worker := startWireWorkerOn(t, node.ClientWith(harness.Sign(t, claims), protocol.FeatureConsumers), request).awaitAssigned(1)
	worker.Send(protocol.Frame{Type: protocol.TypeAuth, Ref: 1, Token: harness.Token(t, "bob", "job.*")})
	closed := worker.Next()
	if closed.Type == protocol.TypeOK {
		closed = worker.Next()
	}
	wantRefusal(t, closed, protocol.TypeClosed, protocol.CodeForbidden, "consume")
}

func TestPresenceEventsCanBeConsumedAndAreNoPartOfAllStreams(t *testing.T) {
	t.Parallel()
	node, db := startConsumerNode(t)
	all, joins := consumeFrame(1, 0), consumeFrame(1, 0)
	all.Streams, joins.Name, joins.Streams = []string{"*"}, "joins", []string{"$presence.*"}
	allWorker, joinsWorker := startWireWorker(t, node, all), startWireWorker(t, node, joins)
	wantOK(t, node.Client(), joinFrame("room", "ann", "s", ""), publishFrame(0, "room", "1"))
	allWorker.next()
	if job := joinsWorker.next(); job.Stream != "$presence.room" {
		t.Errorf("got %s, want the join", harness.Show(job))
	}
	harness.AwaitSQL(t, db, `bool_and(waiting = 1) FROM gapless.consumers`)
}
