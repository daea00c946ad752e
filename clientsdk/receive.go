package clientsdk

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// readLoop reads until the connection is of no more use. It never waits for the application.
func (c *Client) readLoop(ctx context.Context, conn *connection) error {
	for {
		message, err := conn.read(ctx)
		if err != nil {
			return conn.readError(err)
		}
		if err := c.dispatch(conn, message); err != nil {
			return err
		}
	}
}

func (c *Client) dispatch(conn *connection, message []byte) error {
	c.mu.Lock()
	defer c.updateStateAndUnlock()
	if c.conn != conn {
		return nil
	}
	now := time.Now()
	var paused []*Subscription
	for f, err := range protocol.Decode(message) {
		if err != nil {
			return malformed(err) // it may have been an event, and reading on would skip it
		}
		if w := conn.workers[cmp.Or(f.Sub, f.Ref)]; w != nil {
			w.handleLocked(f)
			continue
		}
		switch f.Type {
		case protocol.TypeOK, protocol.TypePage, protocol.TypeStreamList, protocol.TypeRoster, protocol.TypeError:
			if err := c.handleAnswerLocked(conn, f); err != nil {
				return err
			}
		case protocol.TypeEvent, protocol.TypeSubscribed, protocol.TypeSynced, protocol.TypeSyncRequired, protocol.TypeClosed,
			protocol.TypeErased, protocol.TypeSkipped, protocol.TypeProgress, protocol.TypeAccess:
			if s := conn.routes[f.Sub]; s != nil {
				s.noteActivityLocked(now)
				s.handleLocked(f)
				if f.Type == protocol.TypeSyncRequired {
					paused = append(paused, s)
				}
			}
		case protocol.TypeHeartbeat:
			// It came after all that the relay had sent, so a slow network does not pass for a silent replay.
			for _, s := range conn.routes {
				s.checkTimeoutLocked(now)
			}
		}
	}
	// Nothing in this message can be the answer to a SYNC, so none is sent before its end.
	for _, s := range paused {
		s.sendDueRequestLocked()
	}
	return nil
}

func errorIn(f *protocol.Frame) *Error {
	return &Error{Code: f.Code, Message: f.Message, Newest: f.Newest}
}

// malformed hides the decoder's code, which would read as a refusal by the relay.
func malformed(err error) error {
	return errors.New("the server sent a malformed message; check that it is a Gapless relay (" + err.Error() + ")")
}
