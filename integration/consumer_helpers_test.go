package integration

import (
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

// A wireWorker is a worker on sub 1 of a bare connection, which does nothing unless the test says so.
type wireWorker struct {
	*harness.Client
	t *testing.T
	// prefixes has the latest receipt of each partition that it was assigned.
	prefixes map[int64]string
}

// consumeFrame is for the consumer "c" of the streams under "job.".
func consumeFrame(partitions, maxAttempts int64) protocol.Frame {
	return protocol.Frame{Type: protocol.TypeConsume, Sub: 1, Name: "c", Streams: []string{"job.*"}, Partitions: partitions, MaxAttempts: maxAttempts}
}

func startWireWorker(t *testing.T, node *harness.Relay, consume protocol.Frame) *wireWorker {
	t.Helper()
	return startWireWorkerOn(t, node.Client(protocol.FeatureConsumers), consume)
}

func startWireWorkerOn(t *testing.T, client *harness.Client, consume protocol.Frame) *wireWorker {
	t.Helper()
	client.Send(consume)
	client.Expect(protocol.TypeConsuming)
	return &wireWorker{Client: client, t: t, prefixes: map[int64]string{}}
}

// awaitAssigned reads so many ASSIGNED frames.
func (w *wireWorker) awaitAssigned(count int) *wireWorker {
	w.t.Helper()
	for range count {
		assigned := w.Expect(protocol.TypeAssigned)
		w.prefixes[assigned.Partition] = assigned.Receipt
	}
	return w
}

// next returns the next frame other than ASSIGNED. A job is given its partition's prefix.
func (w *wireWorker) next() *protocol.Frame {
	w.t.Helper()
	f := w.Next()
	for ; f.Type == protocol.TypeAssigned; f = w.Next() {
		w.prefixes[f.Partition] = f.Receipt
	}
	f.Receipt = w.prefixes[f.Partition]
	return f
}

// wantJob takes the attempt as it is on the wire, where 0 is the first.
func (w *wireWorker) wantJob(id, attempt int64) *protocol.Frame {
	w.t.Helper()
	job := w.next()
	if job.Type != protocol.TypeJob || job.ID != id || job.Attempt != attempt {
		w.t.Fatalf("got %s, want job %d with attempt %d", harness.Show(job), id, attempt)
	}
	return job
}

func (w *wireWorker) answer(kind protocol.Type, to *protocol.Frame, message string) {
	w.t.Helper()
	w.Send(protocol.Frame{Type: kind, Sub: 1, Partition: to.Partition, Receipt: to.Receipt, ID: to.ID, Message: message})
}

func (w *wireWorker) ack(job *protocol.Frame) {
	w.t.Helper()
	w.answer(protocol.TypeAck, job, "")
}

// stop passes over the jobs that were on their way.
func (w *wireWorker) stop() {
	w.t.Helper()
	w.Send(protocol.Frame{Type: protocol.TypeStop, Ref: 1, Sub: 1})
	for f := w.next(); f.Type != protocol.TypeOK; f = w.next() {
		if f.Type != protocol.TypeJob {
			w.t.Fatalf("got %s, want OK", harness.Show(f))
		}
	}
}

func receiptOf(job *protocol.Frame) string { return job.Receipt + job.Cursor().String() }

func ackSQL(job *protocol.Frame) string { return "SELECT gapless.ack('" + receiptOf(job) + "')" }

// streamIn returns a stream of the consumer "c" that lies in this partition.
func streamIn(partition, partitions int) string {
	for n := 0; ; n++ {
		if stream := fmt.Sprint("job.", n); protocol.PartitionOf(stream, partitions) == partition {
			return stream
		}
	}
}

// publishJobs publishes to the streams in turn, so many events in all, and waits until they are in the log.
func publishJobs(t *testing.T, db *pgx.Conn, count int, streams ...string) {
	t.Helper()
	head := harness.SelectOne[int](t, db, `SELECT head_id FROM gapless.bounds`)
	harness.ExecSQL(t, db, `SELECT gapless.publish(($1::text[])[1 + n % cardinality($1::text[])], n::text) FROM generate_series(0, $2 - 1) n`, streams, count)
	harness.AwaitSQL(t, db, fmt.Sprintf(`head_id >= %d FROM gapless.bounds`, head+count))
}

// startConsumerNode returns a node on a new database, and a connection to that.
func startConsumerNode(t *testing.T, flags ...string) (*harness.Relay, *pgx.Conn) {
	t.Helper()
	node := harness.NewRelay(t, flags...)
	return node, harness.Connect(t, node.DatabaseURL)
}
