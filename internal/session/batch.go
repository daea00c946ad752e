package session

import (
	"context"
	"sync"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/internal/memory"
)

const (
	// batchBytes is the most that one Take of the feed gives, unless that is one event.
	batchBytes = 64 << 10
	// These cover what a transport puts around a message, an event and a job, and any other frame.
	messageOverhead, eventOverhead, jobOverhead, frameBytes = 16, 48, 96, 1024
)

var deliveryLists = sync.Pool{New: func() any { return new([]fanout.Delivery) }}

// A Batch is the deliveries of one write, with the memory that the write holds for
// as long as the client keeps it waiting. Small events are copied into one buffer,
// to save system calls. A large one is written from where it is, since a copy for
// each subscriber could fill any budget.
type Batch struct {
	// Large is the JSON of the only delivery, if that is an event too large to copy.
	Large []byte
	// Ended says why the feed ends after these deliveries, if it does.
	Ended error

	account      *memory.Account
	deliveries   *[]fanout.Delivery
	buffer       *memory.Buffer
	releaseLarge func()
}

// Ready receives whenever [Session.NextBatch] may have something new.
func (s *Session) Ready() <-chan struct{} { return s.feed.Ready() }

// NextBatch waits for memory, and takes what the feed has ready. Unless it fails,
// [Batch.Write] must follow.
func (s *Session) NextBatch(ctx context.Context) (Batch, error) {
	// Memory comes first, so that a large event waits in the send queue, where it can still
	// be dropped. Asking for its full size leaves the budget's reserve to small writes.
	return s.takeBatch(ctx, max(batchBytes, s.feed.NextSize()), s.feed.Take)
}

// NextJobs is [Session.NextBatch] for the frames of the session's workers, whose queues the account already holds.
func (s *Session) NextJobs(ctx context.Context) (Batch, error) {
	return s.takeBatch(ctx, batchBytes, func(dst []fanout.Delivery) ([]fanout.Delivery, error) { return s.workers.Take(dst), nil })
}

func (s *Session) takeBatch(ctx context.Context, taken int, take func([]fanout.Delivery) ([]fanout.Delivery, error)) (Batch, error) {
	if err := s.account.Take(ctx, memory.Writes, taken); err != nil {
		return Batch{}, err
	}
	b := Batch{account: s.account, deliveries: deliveryLists.Get().(*[]fanout.Delivery)}
	*b.deliveries, b.Ended = take((*b.deliveries)[:0])
	size := messageOverhead
	for _, d := range *b.deliveries {
		switch {
		case d.Event == nil:
			size += frameBytes
		case d.Frame == nil:
			size += len(d.Event.JSON) + eventOverhead
		default:
			size += len(d.Event.JSON) + jobOverhead
		}
	}
	if all := *b.deliveries; size > batchBytes && len(all) == 1 {
		b.Large, size = all[0].Event.JSON, messageOverhead+jobOverhead
		b.releaseLarge = s.account.Share(b.Large)
	}
	b.buffer = memory.NewBuffer(min(size, batchBytes))
	s.account.Add(memory.Writes, cap(b.buffer.Bytes)-taken)
	return b, nil
}

// Deliveries returns what is to be encoded, until [Batch.Write].
func (b *Batch) Deliveries() []fanout.Delivery { return *b.deliveries }

// Buffer returns empty room to encode them in. It is valid until [Batch.Write] returns.
func (b *Batch) Buffer() []byte { return b.buffer.Bytes }

// Write runs the write, and then frees the batch.
func (b *Batch) Write(write func() error) error {
	clear(*b.deliveries)
	deliveryLists.Put(b.deliveries)
	b.deliveries = nil
	if b.Large != nil {
		defer b.releaseLarge()
	}
	err := b.account.Write(write)
	b.account.Add(memory.Writes, -cap(b.buffer.Bytes))
	b.buffer.Free()
	return err
}
