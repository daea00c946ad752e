//go:build interop

package interop

import (
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

func TestConnectionsAreListedThroughPgBouncer(t *testing.T) {
	t.Parallel()
	pooled, _ := pooledDatabase(t)
	client := harness.StartRelay(t, pooled).Client()
	if got := harness.AwaitConnections(t, pooled, 1)[0]; got.Conn != client.Welcome.Conn {
		t.Errorf("got %+v, want the connection %s", got, client.Welcome.Conn)
	}
}
