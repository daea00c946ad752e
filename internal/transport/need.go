package transport

import (
	"log/slog"
	"net/http"
	"reflect"
	"sync"

	"github.com/gapless-relay/gapless/protocol"
)

// A Need is an interface that a route's ResponseWriter must have, and that middleware may hide.
type Need[T any] struct{ logged sync.Once }

// Check reports whether the writer, or one that it wraps, is a T. If none is, it answers
// with an error. It also logs the first, since a browser does not show such an answer.
func (n *Need[T]) Check(w http.ResponseWriter, log *slog.Logger) bool {
	for inner := w; ; {
		if _, ok := inner.(T); ok {
			return true
		}
		wrapper, ok := inner.(interface{ Unwrap() http.ResponseWriter })
		if !ok {
			break
		}
		inner = wrapper.Unwrap()
	}
	refusal := protocol.CodeUnavailable.Errorf("this route needs an %s; give each middleware's ResponseWriter "+
		"the method Unwrap() http.ResponseWriter, or mount the relay outside that middleware", reflect.TypeFor[T]())
	n.logged.Do(func() { log.Error(refusal.Message) })
	WriteError(w, refusal)
	return false
}
