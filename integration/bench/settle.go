package main

import "github.com/jackc/pgx/v5"

// restartSettled restarts the server, and calls fill, unless nil, while it is down. A database is
// then left as one that grew slowly would be: folded, vacuumed, analysed and on disk.
func (t *trial) restartSettled(fill func() error) error {
	if err := t.processes[0].stop(); err != nil {
		return err
	}
	if fill != nil {
		if err := fill(); err != nil {
			return err
		}
	}
	if t.databaseURL != "" {
		if err := withConn(t.ctx, t.databaseURL, t.settle); err != nil {
			return err
		}
	}
	return t.processes[0].resume()
}

// settle folds without the lock that a relay takes, so none may be running.
func (t *trial) settle(conn *pgx.Conn) error {
	for more := t.hasCatalog(); more; {
		if err := conn.QueryRow(t.ctx, `SELECT gapless.fold_log(1000000)`).Scan(&more); err != nil {
			return err
		}
	}
	for _, sql := range []string{`VACUUM (ANALYZE)`, `CHECKPOINT`} {
		if _, err := conn.Exec(t.ctx, sql); err != nil {
			return err
		}
	}
	return nil
}

func (t *trial) hasCatalog() bool { return t.processes[0].binary == "gapless" }
