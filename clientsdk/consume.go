package clientsdk

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/protocol"
)

// A Job is an event that a worker is to handle.
type Job struct {
	Event
	// Attempt is 1 the first time, and grows with each retry.
	Attempt int
	// Receipt is for gapless.ack, which acknowledges the event inside a transaction.
	Receipt string
}

// ConsumeOptions configure [Client.Consume].
type ConsumeOptions struct {
	// From is where a new consumer begins: [Now], [Earliest] or [After].
	// One that exists goes on from its stored position.
	From Start
	// Partitions is how many a new consumer has, up to 256. Zero means 16, or
	// as many as it has already. Another number than it has is refused.
	Partitions int
	// MaxAttempts is how often an event is tried before it is parked. Zero means no limit.
	MaxAttempts int
	// Concurrency bounds the handlers that run at once. Partitions take turns. Zero means 16.
	Concurrency int
	// StopTimeout is how long running handlers may go on once ctx has ended. Zero means 30 s.
	StopTimeout time.Duration
	// OnStart is called once, when the consumer exists and the relay has accepted
	// this worker. Handlers may be running by then.
	OnStart func()
}

// Consume works for the named consumer, which it creates if need be, until ctx ends.
// The consumer's workers share the streams that match the patterns. Each stream's
// events are handled one at a time and in order, and other streams' beside them.
//
// A handler that returns nil has acknowledged its event. After an error it gets the
// event again, later each time, while only that partition waits. A crash or a lost
// connection can repeat an event too, so only what commits together with [Job.Receipt]
// happens exactly once. A panic is not recovered. The handler's context has the values
// of ctx, and ends when the worker loses the partition.
//
// When ctx ends, Consume lets running handlers finish, and returns nil once their
// acknowledgements are stored. It outlasts reconnects, and ends early only with
// the client or an [*Error] such as [protocol.CodeCursorExpired]. The options may be nil.
func (c *Client) Consume(ctx context.Context, name string, patterns []string, handle func(context.Context, Job) error, options *ConsumeOptions) error {
	o, err := options.resolve()
	if err != nil {
		return err
	}
	if patterns, err = checkSelection(patterns, o.From.after); err != nil {
		return err
	}
	if name == "" || handle == nil {
		return protocol.CodeBadRequest.Errorf("the consumer's name or its handler is missing; give both")
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	w := &worker{
		client: c, ctx: ctx, handle: handle, concurrency: o.Concurrency,
		request: protocol.Frame{
			Type: protocol.TypeConsume, Name: name, Streams: patterns, From: o.From.from, After: o.From.after,
			Partitions: int64(o.Partitions), MaxAttempts: int64(o.MaxAttempts),
		},
		started: make(chan struct{}), ended: make(chan struct{}), idle: notify.New(), partitions: map[int64]*partition{},
	}
	if err := c.registerWorker(w); err != nil {
		return err
	}
	defer w.end(ErrClosed) // in case OnStart panics
	for started := w.started; ; started = nil {
		select {
		case <-started:
			if o.OnStart != nil {
				o.OnStart()
			}
		case <-ctx.Done():
			return w.stop(o.StopTimeout)
		case <-w.ended:
			w.awaitHandlers(cancelTimeout, nil)
			return w.err
		}
	}
}

// resolve checks the options and returns a copy with the defaults filled in.
func (o *ConsumeOptions) resolve() (ConsumeOptions, error) {
	const maxPartitions = 256
	r := *cmp.Or(o, &ConsumeOptions{})
	r.Concurrency = cmp.Or(r.Concurrency, 16)
	r.StopTimeout = cmp.Or(r.StopTimeout, 30*time.Second)
	switch {
	case r.From != Earliest() && r.From != Start{after: r.From.after}:
		return r, protocol.CodeBadRequest.Errorf("a consumer cannot begin with this start; set From to Now(), Earliest() or After(cursor)")
	case r.Partitions < 0 || r.Partitions > maxPartitions:
		return r, protocol.CodeBadRequest.Errorf("Partitions is %d; use 1 to %d, or zero for the default", r.Partitions, maxPartitions)
	case r.MaxAttempts < 0 || r.MaxAttempts > math.MaxInt32:
		return r, protocol.CodeBadRequest.Errorf("MaxAttempts is %d; use 1 to %d, or zero for no limit", r.MaxAttempts, math.MaxInt32)
	case r.Concurrency < 0:
		return r, protocol.CodeBadRequest.Errorf("Concurrency is %d; use a positive number, or zero for the default", r.Concurrency)
	case r.StopTimeout < 0:
		return r, protocol.CodeBadRequest.Errorf("StopTimeout is %v; use a positive time, or zero for the default", r.StopTimeout)
	}
	return r, nil
}

func (c *Client) registerWorker(w *worker) error {
	c.mu.Lock()
	defer c.updateStateAndUnlock()
	if err := c.checkLocked(&w.request); err != nil {
		return err
	}
	c.workers[w] = struct{}{}
	w.sendConsumeLocked()
	return nil
}

// stop waits for the handlers, and then for the relay to store what they acknowledged.
func (w *worker) stop(timeout time.Duration) error {
	var late error
	if !w.awaitHandlers(timeout, w.ended) {
		late = fmt.Errorf("handlers were still running %v after the worker was told to stop, so they were cancelled, "+
			"and their events may be handled again; shorten them, or raise StopTimeout", timeout)
		w.cancelHandlers(late)
		if !w.awaitHandlers(cancelTimeout, nil) {
			w.end(late)
		}
	}
	w.sendStop()
	select {
	case <-w.ended:
	case <-time.After(stageTimeout):
		w.end(unconfirmedStop(fmt.Errorf("no answer in %v", stageTimeout)))
	}
	return cmp.Or(w.err, late)
}

func unconfirmedStop(cause error) error {
	return protocol.CodeUnavailable.Errorf(
		"the relay did not confirm the worker's last acknowledgements (%v), so the next worker may handle those events again", cause)
}

// awaitHandlers reports whether all have returned before the timeout or the interruption.
func (w *worker) awaitHandlers(timeout time.Duration, interrupt <-chan struct{}) bool {
	deadline := time.After(timeout)
	for {
		w.client.mu.Lock()
		runners := w.runners
		w.client.mu.Unlock()
		if runners == 0 {
			return true
		}
		select {
		case <-w.idle:
		case <-interrupt:
			return false
		case <-deadline:
			return false
		}
	}
}
