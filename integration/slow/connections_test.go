//go:build slow

package slow

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

func TestConnectionsNamesThoseWhoAreBehindAmongThousands(t *testing.T) {
	t.Parallel()
	const total = 5000
	database := harness.NewDatabase(t)
	var nodes [2]*harness.Relay
	for i := range nodes {
		nodes[i] = harness.StartRelay(t, database, "--jwt-secret", harness.Secret, "--send-buffer", "1MiB", "--pong-timeout=1h")
	}
	connect := func(node int, subject string) *harness.Client {
		return nodes[node].ClientWith(harness.Token(t, subject, "*"))
	}
	// None waits for its answers before the next connects, so they share the nodes' reads.
	crowd := make([]*harness.Client, total-4)
	for i := range crowd {
		crowd[i] = harness.Dial(t, nodes[i%2].Addr)
		crowd[i].Send(protocol.Frame{Type: protocol.TypeHello, Token: harness.Token(t, fmt.Sprint("user", i), "*")},
			protocol.Frame{Type: protocol.TypeSubscribe, Sub: 1, Streams: []string{"news"}})
	}
	for _, client := range crowd {
		client.Expect(protocol.TypeWelcome)
		client.Expect(protocol.TypeSubscribed)
	}
	connect(0, "stalled").Follow(1, "flood")
	subscribe := func(subject string, bufferBytes int) *clientsdk.Subscription {
		client, err := clientsdk.Dial(harness.Context(t), nodes[1].Addr, &clientsdk.Options{Token: harness.Token(t, subject, "*"), BufferBytes: bufferBytes})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = client.Close() })
		sub, err := client.Subscribe(harness.Context(t), clientsdk.Now(), "flood")
		if err != nil {
			t.Fatal(err)
		}
		return sub
	}
	stuck, healthy := subscribe("stuck", 1<<20), subscribe("healthy", 0)
	publisher := connect(0, "publisher")
	publisher.Publish("news", "1")
	began := time.Now()
	last := publisher.PublishMany("flood", `"`+strings.Repeat("x", 32<<10)+`"`, 500)
	readThrough := func(sub *clientsdk.Subscription) {
		for event, err := range sub.Events(harness.Context(t)) {
			if err != nil {
				t.Fatal(err)
			} else if event.ID == last {
				return
			}
		}
	}
	readThrough(healthy)

	var behind []harness.Connection
	var states []string
	harness.Eventually(t, "only the stalled socket and the stuck application to be behind", func() bool {
		asked := time.Now()
		behind, _ = harness.Connections(t, database, "--behind")
		states = states[:0]
		for _, c := range behind {
			states = append(states, fmt.Sprintln(c.Subject, c.State, c.Patterns))
		}
		slices.Sort(states)
		found := slices.Equal(states, []string{"stalled stalled [flood]\n", "stuck slow [flood]\n"})
		if found {
			t.Logf("--behind took %v", time.Since(asked))
		}
		return found
	})
	if most := time.Since(began).Seconds() + 0.1; behind[0].BehindSeconds > most {
		t.Errorf("got %+v, but the flood began only %.1f s ago", behind[0], most)
	}
	for _, node := range nodes {
		node.WaitForMetric("gapless_behind_connections", 1)
	}
	asked := time.Now()
	harness.AwaitConnections(t, database, total)
	t.Logf("the whole list took %v", time.Since(asked))

	readThrough(stuck)
	nodes[0].Kill()
	harness.Eventually(t, "the dead node to be named, and the other's connections listed", func() bool {
		asked = time.Now()
		all, notes := harness.Connections(t, database)
		return len(all) == total/2 && strings.Contains(notes, nodes[0].Addr) && !strings.Contains(notes, nodes[1].Addr)
	})
	t.Logf("with a dead node it took %v", time.Since(asked))
	nodes[1].WaitForMetric("gapless_behind_connections", 0)
}

func TestAWorkerThatDoesNotAcknowledgeIsBehind(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	worker := relay.Client(protocol.FeatureConsumers)
	worker.Send(protocol.Frame{Type: protocol.TypeConsume, Sub: 1, Name: "mailer", Streams: []string{"job"}, Partitions: 1})
	worker.Expect(protocol.TypeConsuming)
	receipt := worker.Expect(protocol.TypeAssigned).Receipt
	relay.Client().Publish("job", "1")
	job := worker.Expect(protocol.TypeJob)
	if got := harness.AwaitConnections(t, relay.DatabaseURL, 1, "--behind")[0]; !slices.Equal(got.Consumers, []string{"mailer"}) {
		t.Errorf("got %+v, want the worker", got)
	}
	worker.Send(protocol.Frame{Type: protocol.TypeAck, Sub: 1, Receipt: receipt, ID: job.ID})
	worker.RoundTrip()
	harness.AwaitConnections(t, relay.DatabaseURL, 0, "--behind")
}
