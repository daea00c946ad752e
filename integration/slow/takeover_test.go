//go:build slow && unix

package slow

import (
	"sync"
	"testing"
	"time"
)

// The manual says how soon partitions move, and members leave or are back. That holds for nodes and
// clients which get the CPU that they ask for, so these tests do not run beside the ones that make load.
func TestTheOthersTakeOverInTime(t *testing.T) {
	t.Run("a killed worker", partitionsMove(2*time.Second, func(c *crew) { c.workers[0].Kill() }))
	runTogether(t, map[string]func(*testing.T){
		"a frozen worker":            partitionsMove(20*time.Second, func(c *crew) { c.workers[0].Freeze() }),
		"a killed node's partitions": partitionsMove(20*time.Second, func(c *crew) { c.nodes[0].Kill() }),
		"a frozen node's partitions": partitionsMove(20*time.Second, func(c *crew) { c.nodes[0].Freeze() }),
		"a killed node's members":    testKilledNode,
		"a frozen node's members":    testFrozenNode,
	})
	t.Run("a rolling restart", testRollingRestart)
}

// runTogether runs subtests all at once, whatever -parallel says.
func runTogether(t *testing.T, tests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}
