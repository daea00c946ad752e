package ws

import "github.com/gapless-relay/gapless/protocol"

// changePresence accepts a JOIN or a LEAVE. It counts as a publish in flight, so that reads
// wait for it. Its refusal leaves the connection open, since it has no order to keep.
func (c *conn) changePresence(f *protocol.Frame) (err error) {
	ref, member, dataBytes := f.Ref, c.session.MemberIn(f), len(f.Data)
	if !c.replies.beginPublish(dataBytes) {
		return nil // it is closing, and the client sends this again
	}
	done := func(err error) {
		answer := &protocol.Frame{Type: protocol.TypeOK, Ref: ref, Member: member}
		if err != nil {
			answer = refusal(ref, err)
		}
		c.replies.finishPublish(dataBytes, answer)
	}
	if f.Type == protocol.TypeJoin {
		err = c.session.Join(c.ctx, f, c.asOf, done)
	} else {
		err = c.session.Leave(c.ctx, f, done)
	}
	if err == nil {
		c.published = true
		return nil
	}
	return c.publishFailed(dataBytes, err)
}

func (c *conn) members(f *protocol.Frame) error {
	c.awaitPublishes()
	answer, err := c.session.Members(c.ctx, f.Stream, f.AfterMember, int(f.Limit), c.asOf, func(dst []byte, roster *protocol.Roster) []byte {
		return encodeAlone(dst, &protocol.Frame{Type: protocol.TypeRoster, Ref: f.Ref, Roster: roster})
	})
	if err == nil {
		c.replies.sendPage(answer)
	}
	return err
}
