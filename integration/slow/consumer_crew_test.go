//go:build slow && unix

package slow

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

// taskStreams are enough to have some in each of 16 partitions.
const taskStreams = 100

// A crew is one consumer's worker processes. Each has the node of its own number, and knows no other.
type crew struct {
	t         *testing.T
	admin     *pgx.Conn
	config    workerConfig
	nodes     []*harness.Relay
	workers   []*harness.Process
	published int
}

// newCrew starts the nodes, and no worker yet.
func newCrew(t *testing.T, size int, config workerConfig) *crew {
	if config.DatabaseURL == "" {
		config.DatabaseURL = harness.NewDatabase(t)
	}
	c := &crew{t: t, admin: harness.Connect(t, config.DatabaseURL), config: config, workers: make([]*harness.Process, size)}
	harness.ExecSQL(t, c.admin, effectsTable)
	for range size {
		c.nodes = append(c.nodes, harness.StartRelay(t, config.DatabaseURL))
	}
	return c
}

// launch starts a worker, or one in the place of a dead one.
func (c *crew) launch(number int) *harness.Process {
	c.t.Helper()
	config := c.config
	config.Number, config.Node = number, c.nodes[number].Addr
	settings, err := json.Marshal(config)
	if err != nil {
		c.t.Fatal(err)
	}
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), workerVariable+"="+string(settings))
	c.workers[number] = harness.Start(c.t, cmd)
	return c.workers[number]
}

func (c *crew) start(number int) {
	c.t.Helper()
	c.launch(number).WaitForOutput("started")
}

func (c *crew) startAll() {
	c.t.Helper()
	for number := range c.workers {
		c.start(number)
	}
	c.awaitSpread()
}

// awaitSpread waits until every worker has its even share of the partitions.
func (c *crew) awaitSpread() {
	c.t.Helper()
	c.await(`(SELECT count(*) = %d AND sum(held) = (SELECT partitions FROM gapless.named_consumers) AND max(held) - min(held) <= 1 FROM (
		SELECT count(token) AS held FROM gapless.workers LEFT JOIN gapless.partitions USING (consumer, worker) GROUP BY worker) shares)`, len(c.workers))
}

func (c *crew) awaitOneWorkerLeft() {
	c.t.Helper()
	c.await(`(SELECT count(*) = 1 FROM gapless.workers)`)
}

// await waits for a condition in SQL.
func (c *crew) await(format string, args ...any) {
	c.t.Helper()
	harness.AwaitSQL(c.t, c.admin, fmt.Sprintf(format, args...))
}

func (c *crew) count(rows string) int {
	c.t.Helper()
	return harness.SelectOne[int](c.t, c.admin, `SELECT count(*) FROM `+rows)
}

// publish gives each stream in turn a task, until there are so many more.
func (c *crew) publish(count int, task string) {
	c.t.Helper()
	harness.ExecSQL(c.t, c.admin, `SELECT gapless.publish($1::text || n % $2, $3::text) FROM generate_series(0, $4 - 1) n`, taskPrefix, taskStreams, task, count)
	c.published += count
}

func (c *crew) pause(number int) {
	c.t.Helper()
	harness.ExecSQL(c.t, c.admin, `SELECT pg_advisory_lock($1::bigint)`, number)
}

func (c *crew) resume(number int) {
	c.t.Helper()
	harness.ExecSQL(c.t, c.admin, `SELECT pg_advisory_unlock($1::bigint)`, number)
}

// awaitPaused waits until so many of a worker's transactions have reached their pause.
func (c *crew) awaitPaused(number, transactions int) {
	c.t.Helper()
	c.await(`(SELECT count(*) >= %d FROM pg_locks JOIN pg_database d ON d.oid = database
		WHERE datname = current_database() AND locktype = 'advisory' AND objid = %d AND NOT granted)`, transactions, number)
}

// said counts the lines with a word in the output of the current workers.
func (c *crew) said(word string) (lines int) {
	for _, worker := range c.workers {
		lines += strings.Count(worker.Stdout(), word)
	}
	return lines
}

func (c *crew) awaitIdle() {
	c.t.Helper()
	c.await(`(SELECT count(DISTINCT id) FROM effects) + (SELECT count(*) FROM gapless.parked) >= %d`, c.published)
	c.await(`(SELECT waiting = 0 FROM gapless.consumers)`)
}

// wantEachOnceInOrder waits until the work is done. Each event but a fatal one must have one row, in the order of its stream.
func (c *crew) wantEachOnceInOrder() {
	c.t.Helper()
	c.awaitIdle()
	if stored := c.count(`gapless.events`); stored != c.published {
		c.t.Errorf("the log has %d events, want %d", stored, c.published)
	}
	const tasks = `SELECT id, stream FROM gapless.events WHERE data <> '` + fatalTask + `'`
	for fault, rows := range map[string]string{
		"have no row":           tasks + ` EXCEPT SELECT id, stream FROM effects`,
		"have a row too many":   `SELECT id, stream FROM effects EXCEPT ALL ` + tasks,
		"came after their turn": `SELECT id FROM (SELECT id, lag(id) OVER (PARTITION BY stream ORDER BY seq) AS before FROM effects) e WHERE id < before`,
	} {
		if ids := harness.SelectOne[[]int64](c.t, c.admin, `SELECT array_agg(id ORDER BY id) FROM (`+rows+`) bad`); len(ids) > 0 {
			c.t.Errorf("%d events %s: %.200s", len(ids), fault, fmt.Sprint(ids))
		}
	}
}
