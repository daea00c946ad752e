package consumer

import (
	"context"
	"slices"
	"time"

	"github.com/gapless-relay/gapless/internal/notify"
)

const (
	// ackInterval is the longest that a plain acknowledgement waits for its write.
	ackInterval  = 100 * time.Millisecond
	pollInterval = 400 * time.Millisecond
	// afterFailure is how long a node goes on polling after a write that may yet arrive.
	afterFailure = time.Minute
	// A write takes no further worker's steps, or claims, once it has so many partitions of them. After a failover
	// all are claimed at once, and a write that outlasted its timeout would be made again for ever.
	batchPartitions = 1024
)

// A coordinator does all of a node's consumer work in the database, one statement at a time.
//
// No node leads. Each polls who works for its consumers, and from that list works out the same
// shares as the others do. It claims free partitions for its workers that have too few, and asks
// those with too many to give some up. Every write says how things should be, and not what has
// changed. So one that failed is simply made again, and the next poll shows what a lost reply hid.
type coordinator struct {
	*Manager
	// registered has the node's workers as the database last had them, in order.
	registered []int64
	// sweep is set if the next write should remove the workers of nodes that are gone.
	sweep            bool
	pollAt, failedAt time.Time
}

func (c *coordinator) run(ctx context.Context) {
	for ctx.Err() == nil {
		workers := c.list()
		if len(workers)+len(c.registered) == 0 && c.closing.Load() {
			return
		} else if len(workers)+len(c.registered) == 0 && time.Since(c.failedAt) > afterFailure {
			c.due.Wait(ctx)
			continue
		}
		if err := c.round(ctx, workers); err != nil && ctx.Err() == nil {
			c.db.OnError(err)
			c.failedAt = time.Now()
			notify.Sleep(ctx, pollInterval)
		}
		select {
		case <-c.due:
		case <-time.After(min(ackInterval, time.Until(c.pollAt))):
		case <-ctx.Done():
		}
	}
}

func (c *coordinator) round(ctx context.Context, workers map[int64]*worker) (err error) {
	var next change
	if !time.Now().Before(c.pollAt) {
		if next.claims, err = c.poll(ctx, workers); err != nil {
			return err
		}
	}
	var active []registration
	next.steps, active = c.gather(workers)
	ids := make([]int64, len(active))
	for i, r := range active {
		ids[i] = r.Worker
	}
	slices.Sort(ids)
	joinedOrLeft := !slices.Equal(ids, c.registered)
	if joinedOrLeft || c.sweep {
		next.workers = active
	}
	if len(next.steps)+len(next.claims) > 0 || next.workers != nil {
		result, err := c.db.write(ctx, next)
		if err != nil {
			return err
		}
		c.registered, c.sweep = ids, false
		if released := apply(next, result, workers); released || joinedOrLeft || len(result.Taken) >= batchPartitions {
			c.pollAt = time.Time{}
		}
	}
	for id, w := range workers {
		if _, registered := slices.BinarySearch(ids, id); !registered && w.finish() {
			c.remove(w)
		}
	}
	return nil
}

// gather returns a batch of steps, and the workers that the database should list. A worker whose steps
// must wait stays as it is there, or another could take a partition before its acknowledgements are stored.
func (c *coordinator) gather(workers map[int64]*worker) (steps []step, active []registration) {
	active = []registration{}
	for _, w := range workers {
		var isActive bool
		if len(steps) < batchPartitions {
			steps, isActive = w.report(steps)
		} else {
			_, isActive = slices.BinarySearch(c.registered, w.id)
			c.due.Notify()
		}
		if isActive {
			active = append(active, w.registration())
		}
	}
	return steps, active
}

func (c *coordinator) poll(ctx context.Context, workers map[int64]*worker) ([]claim, error) {
	began := time.Now()
	seen, err := c.db.survey(ctx, namesOf(workers))
	if err != nil {
		return nil, err
	}
	c.polledAt.Store(&began)
	c.pollAt, c.registered = began.Add(pollInterval), seen.Own
	slices.Sort(c.registered)
	return c.balanceAll(workers, seen), nil
}

// balanceAll brings all workers in line with a poll, and returns a batch of claims.
func (c *coordinator) balanceAll(workers map[int64]*worker, seen survey) (claims []claim) {
	claimed := 0
	for _, w := range workers {
		standing := seen.Consumers[w.Name]
		c.sweep = c.sweep || standing != nil && standing.Gone
		if wanted := w.balance(standing); wanted.Most > 0 && claimed < batchPartitions {
			claims, claimed = append(claims, wanted), claimed+wanted.Most
		}
	}
	return claims
}

// apply hands a write's outcome to the workers, and reports whether it has freed a partition.
func apply(written change, result outcome, workers map[int64]*worker) (released bool) {
	for i, s := range written.steps {
		s.of.worker.stepped(s, result.Positions[i])
		released = released || s.Release && result.Positions[i] >= 0
	}
	for _, a := range result.Taken {
		workers[a.Worker].assign(a)
	}
	return released
}
