package ws

import (
	"testing"

	"github.com/gapless-relay/gapless/internal/erasure"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/internal/session"
	"github.com/gapless-relay/gapless/protocol"
)

func TestAPageThatWaitedIsSentWithoutWhatWasErasedMeanwhile(t *testing.T) {
	const (
		start = `,{"type":"PAGE","ref":7,"events":[`
		first = `{"id":1,"ts":1,"stream":"a","data":"secret"},`
		rest  = `{"id":2,"ts":1,"stream":"b","data":[1.0,"\ud83d"],"from":"ann"}],"skipped":true,"more":true,"next":2,"next_ts":1}`
	)
	for name, test := range map[string]struct {
		meanwhile func(*erasure.List)
		want      string
	}{
		"nothing":        {func(*erasure.List) {}, start + first + rest},
		"another stream": {func(l *erasure.List) { l.Add([]protocol.Erasure{{Stream: "c", Through: 2}}) }, start + first + rest},
		"two erases": {func(l *erasure.List) {
			l.Add([]protocol.Erasure{{Stream: "a", IDs: []int64{1}}})
			l.Add([]protocol.Erasure{{Stream: "a", IDs: []int64{2}}})
		}, start + rest},
		"missed notices": {(*erasure.List).AddMissed,
			`,{"type":"ERROR","ref":7,"code":"unavailable","message":"this page waited, and may hold events that are erased by now; ask for it again"}`},
	} {
		budget, erasures := memory.New(memory.Default), erasure.NewList()
		account := budget.Open(func() {})
		q := newReplyQueue(protocol.Limits{}, account, notify.New())
		text := append(make([]byte, headerBytes), start+first+rest...)
		account.Add(memory.Answers, cap(text))
		q.sendPage(session.Answer{Text: text, Erasures: erasures.Watch()})
		test.meanwhile(erasures)
		var got string
		_ = q.writeWaiting(func(text []byte) error {
			got += string(text[headerBytes:])
			return nil
		})
		if got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
		if held := budget.Used(memory.Answers); held != 0 || q.count != 0 || q.bytes != 0 {
			t.Errorf("%s: %d bytes of memory, %d answers and %d bytes in flight are left", name, held, q.count, q.bytes)
		}
	}
}
