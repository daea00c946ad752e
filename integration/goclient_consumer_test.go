package integration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

// A crew runs Go workers for the consumer of one name, whose streams begin with that name.
type crew struct {
	*testing.T
	node   *harness.Relay
	client *clientsdk.Client
	name   string

	mu      sync.Mutex
	handled []clientsdk.Job // guarded by mu: those that succeeded
}

// hire starts a worker, and returns a function that stops it.
func (c *crew) hire(options clientsdk.ConsumeOptions, handle func(context.Context, clientsdk.Job) error) (stop func() error) {
	client, started, result := dialGoClient(c.T, c.node.Addr, nil), make(chan struct{}), make(chan error, 1)
	ctx, cancel := context.WithCancel(harness.Context(c))
	options.OnStart = func() { close(started) }
	record := func(ctx context.Context, job clientsdk.Job) error {
		err := handle(ctx, job)
		if err == nil {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.handled = append(c.handled, job)
		}
		return err
	}
	go func() { result <- client.Consume(ctx, c.name, []string{c.name + ".*"}, record, &options) }()
	select {
	case <-started:
	case err := <-result:
		c.Fatalf("the worker did not start: %v", err)
	}
	stop = sync.OnceValue(func() error { cancel(); return <-result })
	c.Cleanup(func() { _ = stop() })
	return stop
}

func succeed(context.Context, clientsdk.Job) error { return nil }

func (c *crew) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

// publish sends one event to each of so many streams.
func (c *crew) publish(streams int) (ids []int64) {
	for i := range streams {
		receipt, err := c.client.Publish(harness.Context(c), fmt.Sprint(c.name, ".", i), i)
		c.must(err)
		ids = append(ids, receipt.ID)
	}
	return ids
}

func (c *crew) handledIDs() (ids []int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, job := range c.handled {
		ids = append(ids, job.ID)
	}
	return ids
}

// wantHandled waits for the events, and checks that each was handled once, and no other.
func (c *crew) wantHandled(want []int64) {
	c.Helper()
	harness.Eventually(c, "the events to be handled", func() bool {
		got := c.handledIDs()
		return !slices.ContainsFunc(want, func(id int64) bool { return !slices.Contains(got, id) })
	})
	wantIDs(c.T, "the handled events", slices.Sorted(slices.Values(c.handledIDs())), want)
	c.mu.Lock()
	defer c.mu.Unlock()
	newest := map[string]int64{}
	for _, job := range c.handled {
		if job.ID < newest[job.Stream] {
			c.Errorf("event %d of %s was handled after %d", job.ID, job.Stream, newest[job.Stream])
		}
		newest[job.Stream] = job.ID
	}
}

// A gate holds up the handlers that pass through it, until it is opened.
type gate struct {
	waiting atomic.Int64
	opened  chan struct{}
}

func (g *gate) pass(ctx context.Context, _ clientsdk.Job) error {
	g.waiting.Add(1)
	select {
	case <-g.opened:
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (g *gate) await(t testing.TB, handlers int64) {
	harness.Eventually(t, "handlers to start", func() bool { return g.waiting.Load() == handlers })
}

func TestGoWorkers(t *testing.T) {
	t.Parallel()
	node := harness.NewRelay(t)
	for name, test := range map[string]func(*crew){
		"failure": failureDelaysOnlyItsPartition,
		"parking": failingEventIsParked,
		"commit":  failureAfterACommitIsNotRetried,
		"sharing": secondWorkerTakesHalf,
		"stop":    stopFinishesWhatIsInHand,
		"erase":   erasedEventIsPassedOver,
		"sub":     subWorksForAConsumer,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(&crew{T: t, node: node, client: dialGoClient(t, node.Addr, nil), name: name})
		})
	}
}

func failureDelaysOnlyItsPartition(c *crew) {
	var attempt atomic.Int64
	var mended atomic.Bool
	c.hire(clientsdk.ConsumeOptions{Partitions: 2, Concurrency: 1}, func(_ context.Context, job clientsdk.Job) error {
		if job.Stream != "failure.0" || mended.Load() {
			return nil
		}
		attempt.Store(int64(job.Attempt))
		return errors.New("not yet")
	})
	ids := c.publish(20)
	var others []int64
	for i, id := range ids {
		if protocol.PartitionOf(fmt.Sprint("failure.", i), 2) != protocol.PartitionOf("failure.0", 2) {
			others = append(others, id)
		}
	}
	harness.Eventually(c, "retries", func() bool { return attempt.Load() >= 3 && len(c.handledIDs()) > 0 })
	c.wantHandled(others)
	mended.Store(true)
	c.wantHandled(ids)
}

func failingEventIsParked(c *crew) {
	var failures atomic.Int64
	c.hire(clientsdk.ConsumeOptions{Partitions: 1, MaxAttempts: 2}, func(_ context.Context, job clientsdk.Job) error {
		if job.Stream != "parking.0" {
			return nil
		}
		failures.Add(1)
		return errors.New("no such order \x00\xff")
	})
	c.wantHandled(c.publish(3)[1:])
	query := strings.TrimSuffix(workersExample(c.T, "sql"), ";\n")
	rows := harness.Query[string](c, c.node.DatabaseURL, "SELECT p::text FROM ("+query+") p")
	if len(rows) != 1 || !strings.Contains(rows[0], "parking.0") || !strings.Contains(rows[0], "no such order") || failures.Load() != 2 {
		c.Errorf("after %d failures, the parked are %q", failures.Load(), rows)
	}
}

func failureAfterACommitIsNotRetried(c *crew) {
	conn := harness.Connect(c, c.node.DatabaseURL)
	var calls atomic.Int64
	c.hire(clientsdk.ConsumeOptions{Partitions: 1}, func(ctx context.Context, job clientsdk.Job) error {
		if _, err := conn.Exec(ctx, "SELECT gapless.ack($1)", job.Receipt); err != nil {
			c.Errorf("event %d: %v", job.ID, err)
		}
		if calls.Add(1) == 1 {
			return errors.New("too late")
		}
		return nil
	})
	c.wantHandled(c.publish(3)[1:])
}

func secondWorkerTakesHalf(c *crew) {
	first, options := gate{opened: make(chan struct{})}, clientsdk.ConsumeOptions{Partitions: 4}
	stopFirst := c.hire(options, first.pass)
	ids := c.publish(40)
	first.await(c, 4)
	var mu sync.Mutex
	taken := map[int]bool{}
	c.hire(options, func(_ context.Context, job clientsdk.Job) error {
		mu.Lock()
		defer mu.Unlock()
		taken[protocol.PartitionOf(job.Stream, 4)] = true
		return nil
	})
	close(first.opened)
	takenAfterMore := func() int {
		ids = append(ids, c.publish(40)...)
		c.wantHandled(ids)
		mu.Lock()
		defer mu.Unlock()
		defer clear(taken)
		return len(taken)
	}
	harness.Eventually(c, "the second worker to take its share", func() bool { return takenAfterMore() >= 2 })
	if got := takenAfterMore(); got != 2 {
		c.Errorf("the second worker has %d of 4 partitions", got)
	}
	c.must(stopFirst())
	if got := takenAfterMore(); got != 4 {
		c.Errorf("left alone, the second worker has %d of 4 partitions", got)
	}
}

func stopFinishesWhatIsInHand(c *crew) {
	ids := c.publish(5)
	ctx, stop := context.WithCancel(harness.Context(c))
	defer stop()
	var handled []int64
	c.must(c.client.Consume(ctx, c.name, []string{"stop.*"}, func(ctx context.Context, job clientsdk.Job) error {
		if handled = append(handled, job.ID); job.ID == ids[2] {
			stop()
		}
		return ctx.Err()
	}, &clientsdk.ConsumeOptions{Partitions: 1, From: clientsdk.After(clientsdk.Cursor{ID: ids[0]})}))
	wantIDs(c.T, "the first worker's events", handled, ids[1:3])
	c.hire(clientsdk.ConsumeOptions{From: clientsdk.Earliest()}, succeed)
	c.wantHandled(ids[3:])

	if err := c.client.Consume(harness.Context(c), c.name, []string{"other"}, succeed, nil); !errors.Is(err, protocol.CodeConflict) {
		c.Errorf("with other patterns, Consume returned %v", err)
	}
}

func erasedEventIsPassedOver(c *crew) {
	ids := c.publish(3)
	c.must(c.client.Erase(harness.Context(c), "erase.1", ids[1]))
	c.hire(clientsdk.ConsumeOptions{From: clientsdk.Earliest(), Partitions: 1}, succeed)
	c.wantHandled([]int64{ids[0], ids[2]})
}

func subWorksForAConsumer(c *crew) {
	ids, cli := c.publish(5), terminal{c.T, c.node}
	const sub = "sub sub.* --consumer mailer "
	cli.wantData("0 1", sub+"--from earliest --partitions 1 --count 2")

	// The next event cannot be written, so it is not acknowledged.
	reader, writer := osPipe(c.T)
	c.must(reader.Close())
	unread := harness.Command(c, append(strings.Fields(sub), "--url", c.node.Addr)...)
	unread.Stdout = writer
	harness.Start(c, unread).Wait()

	running := harness.Start(c, harness.Command(c, append(strings.Fields(sub), "--url", c.node.Addr)...))
	running.WaitForOutput(fmt.Sprintf(`"id":%d,`, ids[4]))
	stopped := running.Stop()
	if wantExit(c.T, stopped, 0, "working for the consumer mailer"); !slices.Equal(strings.Fields(printedData(c.T, stopped.Stdout)), []string{"2", "3", "4"}) {
		c.Errorf("it printed %q", stopped.Stdout)
	}
	c.publish(1)
	cli.wantData("0", sub+"--count 1")

	for flags, says := range map[string]string{
		"--consumer c --last 1": "--last", "--consumer c --count 0": "--count", "--consumer=": "empty",
		"--consumer c --partitions 0": "1 to 256", "--partitions 2": "--consumer",
	} {
		wantFailure(c.T, cli.run("", "sub sub.* "+flags), 2, says)
	}
	for line := range strings.Lines(workersExample(c.T, "sh")) {
		command := harness.Command(c, strings.Fields(line)[1:]...)
		command.Env = append(command.Env, "GAPLESS_URL="+c.node.Addr, "GAPLESS_DATABASE_URL="+c.node.DatabaseURL)
		if wantExit(c.T, harness.Start(c, command).Wait(), 0); strings.Contains(line, "reset") {
			cli.wantData("0", sub+"--count 1")
			cli.wantData("1", sub+"--count 1")
		}
	}
}

func workersExample(t *testing.T, language string) string {
	return matchesOf("(?s)```"+language+"\n(.*?)```", readProjectFiles(t, "docs/workers.md"))[0][1]
}

// The example's own test runs that code.
func TestTheDocumentedGoWorkerIsTheAgentExamples(t *testing.T) {
	t.Parallel()
	example := strings.ReplaceAll(readProjectFiles(t, "examples/agent/answerer/main.go"), "\n\t", "\n")
	if !strings.Contains(example, workersExample(t, "go")) {
		t.Error("the Go code in docs/workers.md is not part of examples/agent/answerer/main.go")
	}
}
