package store

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/gapless-relay/gapless/internal/lease"
)

func TestANodeIsAloneOnlyOnEveryProof(t *testing.T) {
	const self, other = 1, 2
	for name, c := range map[string]struct {
		change func(*peers)
		alone  bool
	}{
		"nothing against it":   {func(*peers) {}, true},
		"another lease":        {func(p *peers) { p.noteSurvey(time.Now(), []int64{self, other}) }, false},
		"no lease of its own":  {func(p *peers) { p.noteSurvey(time.Now(), []int64{other}) }, false},
		"the table is locked":  {func(p *peers) { p.noteSurvey(time.Now(), nil) }, false},
		"a stale survey":       {func(*peers) { time.Sleep(surveyTTL) }, false},
		"a node with no lease": {(*peers).noteHeard, false},
		"it cannot hear":       {func(p *peers) { p.noteListening(false) }, false},
		"it could not hear":    {func(p *peers) { p.noteListening(false); p.noteListening(true) }, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			p := newPeers(self)
			p.noteListening(true)
			p.noteHeard()
			time.Sleep(lease.Term + time.Second)
			p.noteSurvey(time.Now(), []int64{self})
			c.change(p)
			equal(t, name, !p.hasPeers(), c.alone)
			equal(t, name+", so it needs no hints", !p.needsHints(), c.alone || name == "it could not hear")
		})
	}
}

func TestANodeIsNotAloneOnceAnotherHasStarted(t *testing.T) {
	d := newDatabase(t)
	first := d.start(Config{})
	eventually(t, "the first to be alone", func() bool { return !first.peers.hasPeers() })
	second := d.start(Config{})
	equal(t, "has peers", first.peers.hasPeers(), true)
	eventually(t, "each to count the other", func() bool { return first.Health().Peers == 1 && second.Health().Peers == 1 })
	second.Close()
	eventually(t, "its lease to end", func() bool { return first.Health().Peers == 0 })
}

func TestLockedLeasesStopNoReadOrWrite(t *testing.T) {
	d := newDatabase(t)
	n := d.start(Config{})
	eventually(t, "the node to be alone", func() bool { return !n.peers.hasPeers() })
	d.session().exec(`BEGIN; LOCK TABLE gapless.leases`)
	eventually(t, "the node to doubt it", func() bool { return n.peers.hasPeers() })
	must(t, n.publish(entry("", "1")).err)
	equal(t, "delivered, and reachable", len(n.caughtUp()) == 1 && n.Health().Reachable, true)
}

func TestALeaseThatHasEndedIsNotRenewedButTakenAgain(t *testing.T) {
	d := newDatabase(t)
	d.exec(`SELECT gapless.renew_lease(1, '1 microsecond'), gapless.renew_lease(2, '1 microsecond'), gapless.renew_lease(3, '1 year')`)
	equal(t, "held after its end", d.text(`gapless.renew_lease(1, '1 minute')`), "false")
	equal(t, "held in time", d.text(`gapless.renew_lease(1, '1 minute')`), "true")
	equal(t, "gone", d.text(`SELECT gone FROM gapless.reap_leases('1 minute', NULL)`), "{2}")
	equal(t, "left, without the one from a clock that ran ahead", d.text(`SELECT array_agg(node) FROM gapless.leases`), "{1}")
}
