// Package clientsdk is the Go client of a Gapless relay. It reconnects, repairs
// gaps, drops duplicates and resends unanswered publishes by itself.
//
// [Dial] returns a [Client], which can [Client.Publish], read [Client.History],
// and [Client.Subscribe]. Range over [Subscription.Events] to receive.
// [Client.Presence] tells who is there, and [Client.Consume] shares work among processes.
//
// A refusal is an [*Error], whose code [errors.Is] finds, as in
// errors.Is(err, protocol.CodeCursorExpired).
package clientsdk

import (
	"errors"

	"github.com/gapless-relay/gapless/protocol"
)

type (
	// An Event is one published value.
	Event = protocol.Event
	// A Cursor is a position in the log.
	Cursor = protocol.Cursor
	// A Page is a piece of history.
	Page = protocol.Page
	// An Erasure is the notice that an erase leaves in a stream.
	Erasure = protocol.Erasure
	// An AccessChange says which patterns a subscription with [Start.Allowed] now takes.
	AccessChange = protocol.AccessChange
	// A StreamList is a page of streams, by name.
	StreamList = protocol.StreamList
	// A Member is a subject that is present on a stream.
	Member = protocol.Member
	// A Roster is a page of a stream's members, by name.
	Roster = protocol.Roster
	// An Error is a refusal, with a code and a message.
	Error = protocol.Error
)

// ErrClosed is the error of a client, subscription or presence after its Close.
var ErrClosed = errors.New("the client or subscription was closed")
