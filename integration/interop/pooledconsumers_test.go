//go:build interop

package interop

import (
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

func TestAConsumerWorksThroughPgBouncer(t *testing.T) {
	t.Parallel()
	pooled, direct := pooledDatabase(t)
	worker := harness.StartRelay(t, pooled, "--notify-url", direct).Client(protocol.FeatureConsumers)
	sql := harness.Connect(t, pooled+"&default_query_exec_mode=exec")
	worker.Send(protocol.Frame{Type: protocol.TypeConsume, Sub: 1, Name: "c", Streams: []string{"job"}, Partitions: 1, MaxAttempts: 1})
	worker.Expect(protocol.TypeConsuming)
	prefix := worker.Expect(protocol.TypeAssigned).Receipt
	harness.ExecSQL(t, sql, `SELECT gapless.publish('job', '1') FROM generate_series(1, 3)`)

	harness.ExecSQL(t, sql, `SELECT gapless.ack($1)`, prefix+worker.Expect(protocol.TypeJob).Cursor().String())
	harness.AwaitSQL(t, sql, `workers = 1 AND waiting = 2 FROM gapless.consumers`)
	worker.Expect(protocol.TypeJob)
	worker.Send(protocol.Frame{Type: protocol.TypeNack, Sub: 1, Receipt: prefix, ID: worker.Expect(protocol.TypeJob).ID, Message: "no"})
	worker.Expect(protocol.TypeAssigned)
	harness.AwaitSQL(t, sql, `waiting = 0 AND parked = 1 FROM gapless.consumers`)

	harness.ExecSQL(t, sql, `CALL gapless.delete_consumer('c')`)
	if closed := worker.Expect(protocol.TypeClosed); closed.Code != protocol.CodeConsumerDeleted {
		t.Errorf("got %s", harness.Show(closed))
	}
}
