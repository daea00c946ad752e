package clientsdk

import (
	"math/rand/v2"
	"time"
)

const (
	// stageTimeout bounds each of: fetching a token, the upgrade, WELCOME, and the answer to STOP.
	stageTimeout = 10 * time.Second
	// closeTimeout bounds the wait for the relay's close frame.
	closeTimeout = time.Second
	// answerTimeout bounds the wait for an answer to AUTH or CONSUME, and at first for a replay.
	answerTimeout = 150 * time.Second
	// turnTimeout is how long one replay may be silent while others of its connection are served.
	turnTimeout = 5 * time.Minute
	// stableAfter is how long a connection or subscription must last to reset its backoff.
	stableAfter = 5 * time.Second
	// ephemeralTimeout is how long an ephemeral publish waits for a connection.
	ephemeralTimeout = 2 * time.Second
	// rejoinDelay is how long a member may be missing from its own roster before it joins again.
	rejoinDelay = time.Second
	// aliveInterval is how often a worker tells the relay that it is there.
	aliveInterval = 5 * time.Second
	// workerSilence is how long a connection with a worker may bring nothing.
	workerSilence = 15 * time.Second
	// lagInterval is how often the relay is told of events that have been in an inbox for lagTolerance.
	lagInterval, lagTolerance = 2 * time.Second, time.Second
	// ackDelay is how long an acknowledgement may wait for those that follow it.
	ackDelay = 2 * time.Millisecond
	// cancelTimeout bounds the wait for handlers whose contexts have ended.
	cancelTimeout = 5 * time.Second

	silentIntervals = 6
	maxBackoff      = 30 * time.Second
	maxRetryAfter   = 10 * time.Minute
)

// reconnectDelay is within a second at first, then 2-4 s, 4-8 s, and so on.
func reconnectDelay(failures int) time.Duration {
	if failures == 0 {
		return rand.N(time.Second)
	}
	return backoff(4*time.Second, failures-1)
}

// refusedTokenDelay is about half a second at first, since a revocation also
// refuses tokens signed later in the same second. Then it grows as usual.
func refusedTokenDelay(failures int) time.Duration {
	const quickRetries = 5
	if failures < quickRetries {
		return 400*time.Millisecond + rand.N(200*time.Millisecond)
	}
	return backoff(4*time.Second, failures-quickRetries)
}

// presenceDelay is 1-2.5 s, so that a member has several tries within the relay's grace.
func presenceDelay() time.Duration { return time.Second + rand.N(1500*time.Millisecond) }

// repairDelay is 250-500 ms after the first failed repair, then doubles.
func repairDelay(failedRepairs int) time.Duration {
	return backoff(500*time.Millisecond, failedRepairs-1)
}

// progressTimeout is how long all of a connection's replays may be silent, if the
// relay reports progress. Reads queue under load, so it doubles.
func progressTimeout(failedRepairs int) time.Duration {
	return 30 * time.Second << min(failedRepairs, 3)
}

// replayTimeout is for a relay that reports no progress. It doubles, as that relay is also
// silent while it searches a long log for a rare match, and starting over loses that work.
func replayTimeout(failedRepairs int) time.Duration { return answerTimeout << min(failedRepairs, 4) }

// backoff picks from the upper half of a doubling range, so delays spread and still grow.
func backoff(first time.Duration, doublings int) time.Duration {
	half := min(first<<min(doublings, 16), maxBackoff) / 2
	return half + rand.N(half)
}
