package torture

import "fmt"

// A consumer is a named one, as one round saw it.
type consumer struct {
	Name, Pattern string
	// InTransaction is set if its handlers insert a row and call gapless.ack. Others just return.
	InTransaction bool
	// Unflushed is set if those transactions commit asynchronously, so that a crash or a failover takes some back.
	Unflushed bool
	Terms     []*term
	// IdleAt is the latest head at which the database said that it had nothing waiting.
	IdleAt int64
}

// A term lasts from a reset to the earliest event, until the consumer expires or the round ends.
// A reset asks for events again, so each term is judged by itself.
type term struct {
	Serial int64
	// The reset took effect between Asked and Started. Started is zero if no worker was ever accepted.
	Asked, Started moment
	// Handled is in order. It has the rows that stayed in the table, or else the calls that returned nil.
	Handled []handling
	// Failures counts the calls that returned an error.
	Failures int64
	// Refusal is the first error that ended a worker, at Refused.
	Refusal error
	Refused moment
}

type handling struct {
	event
	At moment
}

func (t *term) String() string {
	return fmt.Sprintf("asked at %v, started at %v, %d handled, ended at %v by %v", t.Asked, t.Started, len(t.Handled), t.Refused, t.Refusal)
}

// eachTerm stops at the first breach, and names its consumer.
func (h *history) eachTerm(check func(*consumer, *term) error) error {
	for _, c := range h.Consumers {
		for _, t := range c.Terms {
			if err := check(c, t); err != nil {
				return fmt.Errorf("consumer %s of %s: %w", c.Name, c.Pattern, err)
			}
		}
	}
	return nil
}
