package consumer

import (
	"testing"

	"github.com/gapless-relay/gapless/internal/notify"
)

func TestAWriteHasABoundedNumberOfPartitions(t *testing.T) {
	const count, partitions = 40, 64
	c := &coordinator{Manager: &Manager{due: notify.New()}}
	workers, seen := map[int64]*worker{}, survey{Consumers: map[string]*standing{}}
	for id := int64(1); id <= count; id++ {
		w := &worker{conn: &Conn{manager: c.Manager}, id: id, consumer: id, partitions: make([]*partition, partitions)}
		w.Name = string(rune('A' + id))
		workers[id], c.registered = w, append(c.registered, id)
		seen.Consumers[w.Name] = &standing{ID: id, Workers: []int64{id}, Holders: make([]int64, partitions), Tokens: make([]int64, partitions)}
	}
	if claims := c.balanceAll(workers, seen); len(claims) != batchPartitions/partitions {
		t.Errorf("%d workers claim their partitions in one write", len(claims))
	}

	for _, w := range workers {
		w.state = stopping
		for number := range partitions {
			w.assign(assignment{Partition: number})
		}
	}
	steps, active := c.gather(workers)
	if len(steps) != batchPartitions || len(active) != count-batchPartitions/partitions {
		t.Errorf("a write has %d steps, and keeps %d workers listed", len(steps), len(active))
	}
	for _, r := range active {
		for _, s := range steps {
			if s.Consumer == r.Consumer {
				t.Fatalf("worker %d gives up its partitions, and stays listed", r.Worker)
			}
		}
	}
}
