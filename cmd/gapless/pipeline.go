package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"time"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/internal/input"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	// pipelineDepth bounds the events sent and not yet counted. The client bounds their bytes.
	pipelineDepth = 1024
	// signalGracePeriod is how long answers are still awaited after a signal.
	signalGracePeriod = 5 * time.Second
)

// A sentEvent awaits its answer. One with only counted set stands for no event: that
// channel gets the last receipt once all that was sent before it has been counted.
type sentEvent struct {
	*clientsdk.Pending
	line    int
	counted chan<- clientsdk.Receipt
}

var errNoFinalEvent = errors.New("the input is empty, so the stream was not ended; give --final an event")

// publishAll sends values until the first failure, and then still waits for the
// answers to all that it has sent, so that the counts are accurate.
func (c *pubCmd) publishAll(ctx context.Context, client *clientsdk.Client, values iter.Seq2[input.Value, error]) (publishResult, error) {
	waitCtx, stopWaiting := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWaiting()
	stopWatching := context.AfterFunc(ctx, func() { time.AfterFunc(signalGracePeriod, stopWaiting) })
	defer stopWatching()
	sendCtx, stopSending := context.WithCancel(ctx)
	defer stopSending()

	sent := make(chan sentEvent, pipelineDepth)
	var sendErr, answerErr error
	go func() {
		defer close(sent)
		sendErr = c.send(sendCtx, client, values, sent)
	}()
	result := publishResult{ephemeral: c.Ephemeral}
	progress := stderr.track("published", c.Data == nil && !isTerminal(os.Stdin))
	defer progress.stop()
	for event := range sent {
		if event.counted != nil {
			event.counted <- result.last
			continue
		}
		receipt, err := callWithTimeout(waitCtx, c.timeoutFlag, event.Wait)
		result.add(receipt, err)
		if err == nil {
			progress.events.Add(1)
			continue
		}
		answerErr = cmp.Or(answerErr, atLine(event.line, err))
		stopSending()
		if !isRefusal(err) {
			stopWaiting()
		}
	}
	if errors.Is(sendErr, context.Canceled) {
		sendErr = errInterrupted
	}
	return result, cmp.Or(answerErr, sendErr)
}

func (c *pubCmd) send(ctx context.Context, client *clientsdk.Client, values iter.Seq2[input.Value, error], sent chan<- sentEvent) error {
	reads := readAhead(ctx, c.markFinal(values))
	for n := 1; ; n++ {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case read, ok := <-reads:
			if !ok || read.err != nil {
				return cmp.Or(ctx.Err(), read.err)
			}
			options := append(c.options(n), c.conditions(n, read.final, sent)...)
			pending, err := client.PublishAsync(ctx, c.Stream, read.Data, options...)
			if err != nil {
				return atLine(read.Line, err)
			}
			sent <- sentEvent{Pending: pending, line: read.Line}
		}
	}
}

// conditions returns --expect and --final for the nth event. With either, it first waits for
// the answers so far. A failure among them stops the sending, so it leaves the stream open.
func (c *pubCmd) conditions(n int, final bool, sent chan<- sentEvent) (options []clientsdk.PublishOption) {
	if c.Expect == nil && !final {
		return nil
	}
	counted := make(chan clientsdk.Receipt)
	sent <- sentEvent{counted: counted}
	newest := (<-counted).ID
	if c.Expect != nil {
		if n == 1 {
			newest = int64(*c.Expect)
		}
		options = append(options, clientsdk.Expect(newest))
	}
	if final {
		options = append(options, clientsdk.Final())
	}
	return options
}

type readResult struct {
	input.Value
	final bool
	err   error
}

// markFinal marks the last value if there is --final. To know which that is, it holds
// each back until the next has been read. Input that ends in an error has no last value.
func (c *pubCmd) markFinal(values iter.Seq2[input.Value, error]) iter.Seq[readResult] {
	return func(yield func(readResult) bool) {
		var held *input.Value
		for value, err := range values {
			if held != nil && !yield(readResult{Value: *held}) {
				return
			}
			if c.Final && err == nil {
				held = &value
			} else if !yield(readResult{Value: value, err: err}) || err != nil {
				return
			}
		}
		if held != nil {
			yield(readResult{Value: *held, final: true})
		} else if c.Final {
			yield(readResult{err: errNoFinalEvent})
		}
	}
}

// readAhead reads on a goroutine that nobody waits for, because a read from
// standard input cannot be interrupted.
func readAhead(ctx context.Context, values iter.Seq[readResult]) <-chan readResult {
	reads := make(chan readResult, 16)
	go func() {
		defer close(reads)
		for read := range values {
			select {
			case reads <- read:
			case <-ctx.Done():
				return
			}
		}
	}()
	return reads
}

// atLine names the line, unless the value was an argument and has none.
func atLine(line int, err error) error {
	if line == 0 {
		return err
	}
	return fmt.Errorf("line %d: %w", line, err)
}

// isRefusal reports whether err proves that the event was not accepted. A token
// refused on reconnecting proves nothing about what the last connection sent.
func isRefusal(err error) bool {
	code, ok := errors.AsType[protocol.Code](err)
	return ok && code != protocol.CodeUnavailable && code != protocol.CodeUnauthorized
}

// A publishResult counts what became of the events that were sent.
type publishResult struct {
	ephemeral bool
	last      clientsdk.Receipt

	stored, duplicates, refused, unknown int
	storedAfterFailure                   int
}

func (r *publishResult) add(receipt clientsdk.Receipt, err error) {
	r.last = receipt
	switch {
	case isRefusal(err):
		r.refused++
	case err != nil:
		r.unknown++
	case receipt.Duplicate:
		r.duplicates++
	default:
		r.stored++
		if r.refused+r.unknown > 0 {
			r.storedAfterFailure++
		}
	}
}

func (r publishResult) String() string {
	noun, verb := "events", "stored"
	if r.stored == 1 {
		noun = "event"
	}
	if r.ephemeral {
		verb = "sent"
	}
	text := fmt.Sprintf("%d %s %s", r.stored, noun, verb)
	if r.storedAfterFailure > 0 {
		text += fmt.Sprintf(" (%d from later lines, already on their way)", r.storedAfterFailure)
	}
	if r.duplicates > 0 {
		text += fmt.Sprintf(", %d already there", r.duplicates)
	}
	if r.refused > 0 {
		text += fmt.Sprintf(", %d refused", r.refused)
	}
	if r.unknown > 0 {
		text += fmt.Sprintf(", %d unanswered and perhaps %s", r.unknown, verb)
	}
	return text
}
