package torture

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/protocol"
)

// deletedSchema keeps a copy of each row that leaves the log, since an erase can take
// one before any reader has seen it.
const deletedSchema = `
	CREATE TABLE deleted (id bigint PRIMARY KEY, ts bigint, stream text, sender text, data text, notice boolean, final boolean, at bigint, head bigint);
	CREATE FUNCTION keep_deleted() RETURNS trigger LANGUAGE plpgsql AS $$
	DECLARE
	  head CONSTANT bigint := (SELECT head_id FROM gapless.bounds);
	  at CONSTANT bigint := gapless.micros(clock_timestamp());
	BEGIN
	  INSERT INTO public.deleted SELECT id, ts, stream, sender, data, notice, final, at, head FROM gone;
	  RETURN NULL;
	END $$;
	CREATE TRIGGER keep_deleted AFTER DELETE ON gapless.log REFERENCING OLD TABLE AS gone EXECUTE FUNCTION keep_deleted()`

// tail records the log from the table itself, with no relay between. It asks for
// what follows its last id, so an id that becomes visible late is a hole in the record.
func (r *round) tail(ctx context.Context) {
	for ; ctx.Err() == nil; sleep(ctx, 50*time.Millisecond) {
		conn, err := connect(ctx, r.observer.url)
		if err != nil {
			continue
		}
		for r.extendLog(ctx, conn) == nil && sleep(ctx, 50*time.Millisecond) {
		}
		_ = conn.Close(ctx)
	}
}

func (r *round) extendLog(ctx context.Context, conn *pgx.Conn) error {
	rows, _ := conn.Query(ctx, `
		SELECT id, ts, stream, coalesce(sender, ''), data, notice IS TRUE, final IS TRUE FROM gapless.log WHERE id > $1
		UNION ALL SELECT id, ts, stream, coalesce(sender, ''), data, notice IS TRUE, final IS TRUE FROM deleted WHERE id > $1 ORDER BY id`, r.head().ID)
	var e protocol.Event
	var isNotice bool
	_, err := pgx.ForEachRow(rows, []any{&e.ID, &e.TS, &e.Stream, &e.From, (*[]byte)(&e.Data), &isNotice, &e.Final}, func() (err error) {
		r.with(func(h *history) {
			next := row{digest(e), r.moment(e.TS), r.now()}
			if isNotice {
				n := notice{protocol.Erasure{ID: e.ID, TS: e.TS, Stream: e.Stream}, next.Stored}
				err = json.Unmarshal(e.Data, &n.Erasure)
				next.event, h.Notices[e.Stream] = digestNotice(n.Erasure), append(h.Notices[e.Stream], n)
			} else if strings.HasPrefix(e.Stream, presencePrefix) {
				var m move
				m, err = parseMove(next.event, e.Data)
				h.Presence.Moves = append(h.Presence.Moves, m)
			} else if e.Stream == accessStream {
				a := announcement{ID: e.ID}
				err = json.Unmarshal(e.Data, &a)
				h.Access.Announcements = append(h.Access.Announcements, a)
			}
			h.Log = append(h.Log, next)
		})
		return err
	})
	return err
}

func (r *round) head() (head protocol.Cursor) {
	r.with(func(h *history) { head = h.head() })
	return head
}

func readEvents(ctx context.Context, conn *pgx.Conn) ([]event, error) {
	rows, _ := conn.Query(ctx, `SELECT id, e.ts, e.stream, coalesce(e.sender, ''), e.data, log.final IS TRUE
		FROM gapless.events e JOIN gapless.log USING (id) ORDER BY id`)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (event, error) {
		var e protocol.Event
		err := row.Scan(&e.ID, &e.TS, &e.Stream, &e.From, (*[]byte)(&e.Data), &e.Final)
		return digest(e), err
	})
}

// fixGoal waits until the outbox is empty, the erases are done, and the record has
// reached the head. If one of them never happens, the checkers say what is missing.
func (r *round) fixGoal(ctx context.Context, conn *pgx.Conn) {
	var goal int64
	await(ctx, func() bool {
		var waiting bool
		r.db.must(conn.QueryRow(r.t.Context(), `SELECT EXISTS (SELECT FROM gapless.outbox)
			OR EXISTS (SELECT FROM gapless.erasures WHERE done_at IS NULL), head_id FROM gapless.bounds`).Scan(&waiting, &goal))
		return !waiting
	})
	await(ctx, func() bool { return r.head().ID >= goal })
	r.with(func(h *history) { h.Goal = goal })
}

// readTable completes the history, once nothing else writes to it.
func (r *round) readTable(conn *pgx.Conn) {
	ctx := r.t.Context()
	_, err := conn.Exec(ctx, `BEGIN ISOLATION LEVEL REPEATABLE READ`)
	r.db.must(err)
	r.db.must(r.extendLog(ctx, conn))
	r.db.must(conn.QueryRow(ctx, `SELECT floor_id FROM gapless.bounds`).Scan(&r.h.Floor))
	r.h.Table, err = readEvents(ctx, conn)
	r.db.must(err)
	r.db.must(r.readEffects(ctx, conn))
	var id, at, head int64
	rows, _ := conn.Query(ctx, `SELECT id, at, head FROM deleted`)
	_, err = pgx.ForEachRow(rows, []any{&id, &at, &head}, func() error {
		r.h.Deletions[id] = deletion{r.moment(at), head}
		return nil
	})
	r.db.must(err)
}
