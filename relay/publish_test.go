package relay_test

import (
	"encoding/json"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gapless-relay/gapless/protocol"
	"github.com/gapless-relay/gapless/relay"
)

func TestPublishTx(t *testing.T) {
	t.Parallel()
	database := newDatabase(t)
	events := subscribe(t, startApp(t, relay.Config{Database: database, NoAuth: true}).dial(""), "a")
	for _, mode := range []pgx.QueryExecMode{
		pgx.QueryExecModeCacheStatement, pgx.QueryExecModeCacheDescribe, pgx.QueryExecModeDescribeExec,
		pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol,
	} {
		t.Run(mode.String(), func(t *testing.T) {
			config := database.Copy()
			config.ConnConfig.DefaultQueryExecMode = mode
			ctx, pool := bounded(t), newPool(t, config)
			commit := func(data any, options ...relay.PublishOption) {
				t.Helper()
				check(t, pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return relay.PublishTx(ctx, tx, "a", data, options...) }))
			}

			tx, err := pool.Begin(ctx)
			check(t, err)
			defer func() { _ = tx.Rollback(ctx) }()
			check(t, relay.PublishTx(ctx, tx, "a", "rolled back"))
			commit(map[string]string{"text": `<it's \ $1>`})
			wantNext(t, events, `{"text":"<it's \\ $1>"}`, "")
			check(t, tx.Rollback(ctx))

			const raw = `{"b":1.50,"a":12345678901234567890123,"b":"\u00e9é\u0000"}`
			commit(json.RawMessage(raw))
			wantNext(t, events, raw, "")

			for range 2 {
				commit(1, relay.WithKey(mode.String()), relay.WithSender("ann"))
			}
			commit(nil, relay.WithSender(""))
			wantNext(t, events, "1", "ann")
			wantNext(t, events, "null", "")
		})
	}
}

func TestPublishTxWithNoWakeNotifiesNobody(t *testing.T) {
	t.Parallel()
	ctx, database := bounded(t), newDatabase(t)
	conn, err := pgx.ConnectConfig(ctx, database.ConnConfig)
	check(t, err)
	defer func() { _ = conn.Close(ctx) }()
	_, err = conn.Exec(ctx, "LISTEN gapless")
	check(t, err)
	for _, options := range [][]relay.PublishOption{{relay.NoWake()}, nil} {
		check(t, pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error { return relay.PublishTx(ctx, tx, "a", 1, options...) }))
		_, err = conn.Exec(ctx, "NOTIFY gapless, 'marker'")
		check(t, err)
		first, err := conn.WaitForNotification(ctx)
		check(t, err)
		if woke := first.Payload != "marker"; woke != (options == nil) {
			t.Errorf("with %d options the first notification was %q", len(options), first.Payload)
		}
	}
	// Both events wait for a relay.
	a := startApp(t, relay.Config{Database: database, NoAuth: true})
	await := a.followSSE("", "a&from=earliest")
	await(`"id":1`)
	await(`"id":2`)
}

func TestPublishTxEndsAStream(t *testing.T) {
	t.Parallel()
	ctx, database := bounded(t), newDatabase(t)
	a := startApp(t, relay.Config{Database: database, NoAuth: true})
	await := a.followSSE("", "a&from=earliest")
	check(t, pgx.BeginFunc(ctx, newPool(t, database), func(tx pgx.Tx) error { return relay.PublishTx(ctx, tx, "a", 1, relay.Final()) }))
	await(`"final":true`)
	await("stream_ended")
}

func TestPublishTxRefusesBadArguments(t *testing.T) {
	t.Parallel()
	ctx, pool := bounded(t), newPool(t, newDatabase(t))
	try := func(stream string, data any) error {
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return relay.PublishTx(ctx, tx, stream, data) })
	}
	for _, data := range []any{json.RawMessage(`{`), "\xff", make(chan int)} {
		if err := try("a", data); !errors.Is(err, protocol.CodeBadRequest) {
			t.Errorf("%#v got %v, want bad_request", data, err)
		}
	}
	err := try("a*", 1)
	if raised, ok := errors.AsType[*pgconn.PgError](err); !ok || raised.Code != "22023" {
		t.Errorf("a bad stream got %v, want SQLSTATE 22023", err)
	}
}
