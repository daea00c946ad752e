package torture

import (
	"context"
	"time"
)

// The application shares the database with Gapless. Its tables are its own, and
// only the harness vacuums "scratch", so that no other session locks it.
const applicationSchema = `
	CREATE TABLE orders (placed bigint NOT NULL);
	INSERT INTO orders VALUES (0);
	CREATE TABLE scratch (n int) WITH (autovacuum_enabled = false)`

// runApplication commits one transaction after another until ctx ends. Each takes
// a new connection and notifies, so it needs a free backend and room in the queue.
func (r *round) runApplication(ctx context.Context) {
	for sleep(ctx, 250*time.Millisecond) {
		attempt, cancel := context.WithTimeout(ctx, patience)
		tx := transaction{span: span{From: r.now()}}
		err := execOnce(attempt, r.observer.url, `SET synchronous_commit = local; UPDATE orders SET placed = placed + 1; NOTIFY orders`)
		if cancel(); ctx.Err() != nil {
			return
		}
		if tx.To = r.now(); err != nil {
			tx.Failure = err.Error()
		}
		r.with(func(h *history) { h.Transactions = append(h.Transactions, tx) })
	}
}

// inspect keeps a fault in place until the application has committed under it and,
// unless it is brief or the harness itself holds a snapshot, until dead rows have been removed.
// If either never happens, the checker says so.
func (r *round) inspect(ctx context.Context, in inspection) {
	in.From = r.now()
	if !in.HarnessHoldsSnapshot && !in.Brief {
		in.BytesAfterVacuum = r.vacuum(ctx)
		r.summary.noteVacuum(r.now() - in.From)
	}
	await(ctx, func() (committed bool) {
		r.with(func(h *history) { committed = h.committedIn(span{in.From, r.now()}) })
		return committed
	})
	in.To = r.now()
	r.with(func(h *history) { h.Inspections = append(h.Inspections, in) })
}

// vacuum fills a table with dead rows, vacuums until it has shrunk to nothing, and returns its last size.
func (r *round) vacuum(ctx context.Context) (bytes int64) {
	conn := r.db.session(ctx)
	defer func() { _ = conn.Close(ctx) }()
	_, err := conn.Exec(ctx, `INSERT INTO scratch SELECT generate_series(1, 1000); DELETE FROM scratch`)
	r.db.must(err)
	await(ctx, func() bool {
		_, err := conn.Exec(ctx, `VACUUM scratch`)
		r.db.must(err)
		r.db.must(conn.QueryRow(ctx, `SELECT pg_relation_size('scratch')`).Scan(&bytes))
		return bytes == 0
	})
	return bytes
}
