package main

import (
	"cmp"
	"context"
	"strings"
	"sync/atomic"

	"github.com/gapless-relay/gapless/clientsdk"
)

// checkConsumer refuses the flags that make no sense for a position which the relay keeps.
func (c *subCmd) checkConsumer() error {
	switch {
	case c.Consumer == nil && c.Partitions != nil:
		return usagef("--partitions is for a consumer; add --consumer NAME, or drop it")
	case c.Consumer == nil:
		return nil
	case *c.Consumer == "":
		return usagef("--consumer is empty; give the consumer's name")
	case c.countReached(0):
		return usagef("--count 0 does not go with --consumer; give 1 or more")
	case c.Partitions != nil && (*c.Partitions < 1 || *c.Partitions > 256):
		return usagef("--partitions is %d; give 1 to 256", *c.Partitions)
	}
	for _, flag := range []struct {
		name  string
		given bool
	}{
		{"--cursor-file", c.CursorFile != ""}, {"--since", c.Since != nil}, {"--last", c.Last != nil}, {"--latest", c.Latest},
		{"--allowed", c.Allowed}, {"--skip-removed", c.SkipRemoved}, {"--notices", c.Notices},
	} {
		if flag.given {
			return usagef("%s does not go with --consumer; drop one of the two", flag.name)
		}
	}
	return nil
}

// consume prints a consumer's events as one of its workers.
func (c *subCmd) consume(ctx context.Context) error {
	start, err := c.start()
	if err != nil {
		return err
	}
	client, err := c.dial(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	out := newPrinter(c.Pretty) // owned by the one handler that runs at a time
	var failure atomic.Pointer[error]
	write := func(_ context.Context, job clientsdk.Job) error {
		err := cmp.Or(out.print(job.Event), out.flush(), syncOutput())
		if err != nil {
			failure.Store(&err)
		}
		if err != nil || c.countReached(out.printed) {
			stop()
		}
		return err
	}
	options := &clientsdk.ConsumeOptions{From: start, Partitions: *cmp.Or(c.Partitions, new(0)), Concurrency: 1, OnStart: func() {
		notef("working for the consumer %s on %s", quoteIfUnclear(*c.Consumer), strings.Join(c.Patterns, " "))
	}}
	err = client.Consume(ctx, *c.Consumer, c.Patterns, write, options)
	if failed := failure.Load(); failed != nil {
		return *failed
	}
	return err
}
