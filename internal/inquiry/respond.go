package inquiry

import (
	"context"
	"encoding/json"
	"log/slog"
	"time"

	"github.com/gapless-relay/gapless/internal/pgpool"
)

const (
	// nameInterval is how often a node records its name, and nameRetry how soon after a failure.
	nameInterval = 5 * time.Minute
	nameRetry    = 5 * time.Second
)

// A Responder answers the inquiries for one node, and keeps that node's name in the
// database, so that the command can still name a node that is frozen or dead.
type Responder struct {
	Database
	Name string
	// List describes the node's connections that pass a filter.
	List func(Filter) []Connection
	Log  *slog.Logger
}

// Start runs the responder until stop is called.
func (r *Responder) Start() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		r.run(ctx)
	}()
	return func() {
		cancel()
		<-done
	}
}

func (r *Responder) run(ctx context.Context) {
	defer r.cleanUp(ctx, `SELECT gapless.note_node($1, NULL)`, r.Node)
	nameDue := time.NewTimer(r.noteName(ctx))
	defer nameDue.Stop()
	for {
		select {
		case <-r.Due:
			if err := r.answerAll(ctx); err != nil {
				r.Log.Debug("an inquiry about connections could not be answered; retrying", "error", err)
			}
		case <-nameDue.C:
			nameDue.Reset(r.noteName(ctx))
		case <-ctx.Done():
			return
		}
	}
}

// noteName returns when it is next due.
func (r *Responder) noteName(ctx context.Context) time.Duration {
	if err := r.call(ctx, `SELECT gapless.note_node($1, $2)`, r.Node, r.Name); err != nil {
		r.Log.Debug("this node's name could not be recorded; retrying", "error", err)
		return nameRetry
	}
	return nameInterval
}

// answerAll leaves a retry to the node's next poll, which finds whatever is still unanswered.
func (r *Responder) answerAll(ctx context.Context) error {
	var filters map[int64]Filter
	if err := r.Lane.Run(ctx, pgpool.Silence, pgpool.Query{
		SQL: `SELECT gapless.unanswered_inquiries($1)`, Args: []any{r.Node}, Into: []any{&filters},
	}); err != nil {
		return err
	}
	for id, filter := range filters {
		answer, _ := json.Marshal(newAnswer(r.Name, r.List(filter))) // texts and finite numbers cannot fail
		if err := r.call(ctx, `SELECT gapless.answer_inquiry($1, $2, $3)`, id, r.Node, string(answer)); err != nil {
			return err
		}
	}
	return nil
}
