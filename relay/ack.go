package relay

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// AckTx acknowledges a consumer's job when the transaction commits, so that what else the
// transaction does happens exactly once. It calls gapless.ack, so it needs no relay in this process.
//
// It fails if the job's partition has another holder by now, or the event was acknowledged
// already. Roll the transaction back then, and return the error from the handler.
func AckTx(ctx context.Context, tx pgx.Tx, receipt string) error {
	_, err := tx.Exec(ctx, `SELECT gapless.ack($1::text)`, receipt)
	return err
}
