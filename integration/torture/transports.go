package torture

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

// publisherToken may publish to every stream, and end it.
func (r *run) publisherToken(subject string) string {
	claims := harness.Claims(subject)
	claims["gapless"] = map[string][]string{"publish": {"*"}, "end": {"*"}}
	return harness.Sign(r.t, claims)
}

// A socketTransport moves to the next node after a failure, unless it stays.
type socketTransport struct {
	*round
	node    int
	stays   bool
	socket  *socket
	lastRef int64
}

func (t *socketTransport) send(ctx context.Context, batch []draft) (err error) {
	if t.socket == nil {
		if t.socket, err = t.dial(ctx, t.front(t.node), t.publisherToken(batch[0].From)); err != nil {
			return err
		}
	}
	frames, firstRef := make([]protocol.Frame, len(batch)), t.lastRef+1
	for i, d := range batch {
		t.lastRef++
		frames[i] = protocol.Frame{
			Type: protocol.TypePublish, Ref: t.lastRef, Stream: d.Stream, Key: d.key, Data: d.data, Ephemeral: d.Ephemeral, Expect: d.Expect, Final: d.Final,
		}
	}
	// Several messages, so that order has to hold across appends too.
	for message := range slices.Chunk(frames, len(frames)/2+1) {
		if err := t.socket.send(ctx, message...); err != nil {
			return err
		}
	}
	for range batch {
		f, err := t.socket.read(ctx)
		if err != nil {
			return err
		}
		if f.Type != protocol.TypeOK {
			return t.refuse(batch[max(0, f.Ref-firstRef)], &protocol.Error{Code: f.Code, Newest: f.Newest})
		}
		t.answer(batch[f.Ref-firstRef], answer{ID: f.ID, TS: f.TS, Duplicate: f.Duplicate})
	}
	return nil
}

func (t *socketTransport) close() {
	if t.socket != nil {
		t.socket.close()
	}
	if t.socket = nil; !t.stays {
		t.node++
	}
}

type goTransport struct {
	*round
	sdk *clientsdk.Client
}

func (t *goTransport) send(ctx context.Context, batch []draft) (err error) {
	if t.sdk == nil {
		if t.sdk, err = t.dialSDK(ctx, func() string { return t.publisherToken(batch[0].From) }); err != nil {
			return err
		}
	}
	pending := make([]*clientsdk.Pending, len(batch))
	for i, d := range batch {
		var options []clientsdk.PublishOption
		if d.Expect != nil {
			options = append(options, clientsdk.Expect(*d.Expect))
		}
		if d.Final {
			options = append(options, clientsdk.Final())
		}
		if pending[i], err = t.sdk.PublishAsync(ctx, d.Stream, json.RawMessage(d.data), options...); err != nil {
			return err
		}
	}
	for i, d := range batch {
		receipt, err := pending[i].Wait(ctx)
		if refusal, ok := errors.AsType[*protocol.Error](err); ok {
			return t.refuse(d, refusal)
		} else if err != nil {
			return err
		}
		t.answer(d, answer{ID: receipt.ID, TS: receipt.TS, Duplicate: receipt.Duplicate})
	}
	return nil
}

func (t *goTransport) close() {
	if t.sdk != nil {
		_ = t.sdk.Close()
	}
	t.sdk = nil
}

// An httpTransport takes the nodes in turn, unless it has only one address.
type httpTransport struct {
	*round
	node int
	only string
}

func (t *httpTransport) send(ctx context.Context, batch []draft) error {
	t.node++
	response, err := t.request(ctx, http.MethodPost, "http://"+cmp.Or(t.only, t.front(t.node))+"/v1/events",
		t.publisherToken(batch[0].From), bytes.NewReader(bodyOf(batch)), "Content-Type", "application/json")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		var refusal protocol.Error
		if err := json.Unmarshal(body, &refusal); err != nil {
			return err
		}
		if refusal.Code == protocol.CodeBadRequest {
			return &refusal // a half-closed link cuts a body short
		}
		return t.refuse(batch[0], &refusal)
	}
	if len(batch) == 1 {
		body = slices.Concat([]byte("["), body, []byte("]"))
	}
	var answers []answer
	err = json.Unmarshal(body, &answers)
	for i, a := range answers {
		t.answer(batch[i], a)
	}
	return err
}

func bodyOf(batch []draft) []byte {
	type item struct {
		Stream    string          `json:"stream"`
		Data      json.RawMessage `json:"data"`
		Key       string          `json:"key,omitempty"`
		Ephemeral bool            `json:"ephemeral,omitempty"`
		Expect    *int64          `json:"expect,omitempty"`
		Final     bool            `json:"final,omitempty"`
	}
	items := make([]item, len(batch))
	for i, d := range batch {
		items[i] = item{d.Stream, d.data, d.key, d.Ephemeral, d.Expect, d.Final}
	}
	body, _ := json.Marshal(items) // the data is valid
	if len(batch) == 1 {
		return body[1 : len(body)-1]
	}
	return body
}

func (*httpTransport) close() {}

type sqlTransport struct {
	*round
	rollsBack bool
	conn      *pgx.Conn
	sent      int
}

func (t *sqlTransport) send(ctx context.Context, batch []draft) (err error) {
	if t.conn == nil {
		if t.conn, err = connect(ctx, t.application.url); err != nil {
			return err
		}
	}
	t.sent++
	rollBack, wake := t.rollsBack && t.sent%20 == 0, t.sent%5 != 0
	var statements pgx.Batch
	statements.Queue("BEGIN")
	for _, d := range batch {
		if d.Change != nil {
			d.Change.queue(&statements)
		}
		statements.Queue(`SELECT gapless.publish($1, $2::text, key => nullif($3, ''), sender => $4, wake => $5, final => $6)`,
			d.Stream, string(d.data), d.key, d.From, wake, d.Final)
	}
	if rollBack {
		statements.Queue("ROLLBACK")
	} else {
		statements.Queue("COMMIT")
	}
	err = t.conn.SendBatch(ctx, &statements).Close()
	t.with(func(*history) {
		for _, d := range batch {
			d.RolledBack, d.Committed = rollBack, d.Committed || err == nil && !rollBack
		}
	})
	return err
}

func (t *sqlTransport) close() {
	if t.conn != nil {
		_ = t.conn.PgConn().Conn().Close() // a goodbye could block on a broken link
	}
	t.conn = nil
}
