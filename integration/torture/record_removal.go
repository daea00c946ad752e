package torture

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// A deletion is a row's leaving the table, whatever the cause.
type deletion struct {
	// At comes before the commit, and so before anyone could notice.
	At moment
	// Head is the log's head then.
	Head int64
}

// A notice is what an erase left in the log.
type notice struct {
	protocol.Erasure
	// At comes before its commit.
	At moment
}

// digestNotice makes a notice comparable, as an event is.
func digestNotice(e protocol.Erasure) event {
	return event{ID: e.ID, TS: e.TS, Stream: e.Stream, Notice: true, Sum: crc32.ChecksumIEEE(fmt.Append(nil, e.IDs, e.Through))}
}

// An erase is one that was asked for. Those of ID, Stream and Sender that are set narrow each other.
type erase struct {
	ID             int64
	Stream, Sender string
	Sent           moment
	Confirmed      bool
}

func (e *erase) matches(r event) bool {
	stream := strings.TrimPrefix(r.Stream, presencePrefix) // a stream's presence events go with it
	return (e.ID == 0 || e.ID == r.ID) && (e.Stream == "" || e.Stream == stream) && (e.Sender == "" || e.Sender == r.From)
}

// A rule is a retention rule that removes something.
type rule struct {
	Pattern   string
	MaxAge    time.Duration
	MaxEvents int
	KeepLast  bool
	// Sent is when it was first sent, and Replaced, unless zero, when a change to it was confirmed.
	Sent, Replaced moment
}

// moment converts a ts of the database, which has this machine's clock.
func (r *recorder) moment(ts int64) moment { return time.UnixMicro(ts).Sub(r.began) }

// noticeOf returns the first notice that covers the row.
func (h *history) noticeOf(e event) (notice, bool) {
	notices := h.Notices[e.Stream]
	if i := slices.IndexFunc(notices, func(n notice) bool { return n.Covers(e.Stream, e.ID) }); i >= 0 {
		return notices[i], true
	}
	return notice{}, false
}

// erasedBy reports whether the row can have been erased at a moment.
func (h *history) erasedBy(e event, at moment) bool {
	n, erased := h.noticeOf(e)
	return erased && n.At <= at
}

// lostBy reports whether anything but an erase can have deleted the row at a moment.
// A notice that lists ids follows their deletion, and that of a whole stream comes before it.
func (h *history) lostBy(e event, at moment) bool {
	d, deleted := h.Deletions[e.ID]
	if !deleted || d.At > at {
		return false
	}
	n, erased := h.noticeOf(e)
	return !erased || n.Through > 0 && n.ID > d.Head
}

// lostAfter reports whether one of the subscriber's streams can have lost a row after an id, at a moment.
func (h *history) lostAfter(s *subscriber, id int64, at moment) bool {
	return slices.ContainsFunc(h.after(id), func(r row) bool { return s.matches(r.Stream) && h.lostBy(r.event, at) })
}

// A progress follows a watch through its notes, and knows which losses it may pass.
type progress struct {
	// told is the highest id in a SKIPPED.
	told int64
	// wantsKept is set while a watch that asked for what is kept has yet to reach the head.
	wantsKept bool
}

func newProgress(w *watch) *progress { return &progress{wantsKept: w.After == nil} }

// pass takes in a note that has been checked.
func (p *progress) pass(n note) {
	if n.Kind == gotSkipped {
		p.told = max(p.told, n.ID)
	}
	p.wantsKept = p.wantsKept && !n.Synced
}

// firstMissed returns the first match with an id in (after, through] that the watch could not pass over at a moment.
func (h *history) firstMissed(s *subscriber, p *progress, after, through int64, at moment) (row, bool) {
	for _, r := range h.after(after) {
		if r.ID > through {
			break
		}
		if !s.matches(r.Stream) || r.Notice && !s.Removal || h.erasedBy(r.event, at) {
			continue
		}
		// A client that does not understand SKIPPED cannot be told, so it may pass a loss only if it asked to.
		if mayPass := r.ID <= p.told || p.wantsKept && !s.Removal; !mayPass || !h.lostBy(r.event, at) {
			return r, true
		}
	}
	return row{}, false
}
