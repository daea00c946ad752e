package ws

import (
	"strconv"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/protocol"
)

func (c *conn) consume(f *protocol.Frame) error {
	if !c.consumers {
		return protocol.CodeBadRequest.Errorf(`CONSUME needs the feature %q; list it in HELLO`, protocol.FeatureConsumers)
	}
	c.awaitPublishes()
	return c.session.Consume(c.ctx, f, c.asOf)
}

func (c *conn) stop(f *protocol.Frame) error {
	ref := f.Ref
	return c.session.Workers().Stop(f.Sub, func(err error) {
		if err != nil {
			c.replies.send(refusal(ref, err))
		} else {
			c.replies.send(&protocol.Frame{Type: protocol.TypeOK, Ref: ref})
		}
	})
}

// appendJobStart appends what comes before the fields of a job's event.
func appendJobStart(message []byte, job fanout.Delivery) []byte {
	message = strconv.AppendInt(append(message, `{"type":"JOB","sub":`...), job.Sub, 10)
	message = strconv.AppendInt(append(message, `,"partition":`...), job.Frame.Partition, 10)
	if job.Frame.Attempt > 0 {
		message = strconv.AppendInt(append(message, `,"attempt":`...), job.Frame.Attempt, 10)
	}
	return append(message, ',')
}
