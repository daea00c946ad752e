package store

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

func TestEachChangeOfAGrantTakesAnIDAndSaysWhatTheRightsNowAre(t *testing.T) {
	d := newDatabase(t)
	d.exec(`SELECT gapless.allow('bob', 'room.7', '{publish,subscribe,publish}'), gapless.allow('bob', 'room.7', '{subscribe}'),
		gapless.allow('bob', 'room.7', '{end}'), gapless.allow(NULL, 'user.{sub}.*', '{subscribe}')`)
	d.exec(`BEGIN; SELECT gapless.disallow('bob', 'room.7'); ROLLBACK`)
	equal(t, "grants", d.text(`SELECT string_agg(g::text, ' ' ORDER BY pattern) FROM gapless.grants g`), `(bob,room.7,"{subscribe,publish,end}") (,user.{sub}.*,{subscribe})`)
	equal(t, "whether each had one", d.text(`SELECT ARRAY[gapless.disallow('bob', 'room.*'), gapless.disallow('ann', 'room.7'), gapless.disallow('bob', 'room.7', '{erase}'),
		gapless.disallow('bob', 'room.7', '{erase,publish}'), gapless.disallow('bob', 'room.7'), gapless.disallow('bob', 'room.7')]`), "{f,f,f,t,t,f}")
	d.drain()
	equal(t, "the log", d.text(`SELECT string_agg(data, E'\n' ORDER BY id) FROM gapless.log WHERE stream = '$access'`), strings.Join([]string{
		`{"subject":"bob","pattern":"room.7","rights":["subscribe","publish"]}`,
		`{"subject":"bob","pattern":"room.7","rights":["subscribe","publish","end"]}`,
		`{"subject":"","pattern":"user.{sub}.*","rights":["subscribe"]}`,
		`{"subject":"bob","pattern":"room.7","rights":["subscribe","end"]}`,
		`{"subject":"bob","pattern":"room.7","rights":[]}`,
	}, "\n"))
}

func TestADisallowThatWaitsTakesAGrantThatWasReplacedMeanwhile(t *testing.T) {
	d := newDatabase(t)
	replacer, remover := d.session(), d.session()
	d.exec(`SELECT gapless.allow('bob', 'room.7', '{subscribe,publish}')`)
	replacer.exec(`BEGIN; SELECT gapless.disallow('bob', 'room.7'), gapless.allow('bob', 'room.7', '{subscribe}')`)
	done := make(chan error, 1)
	go func() { done <- remover.try(`SELECT gapless.disallow('bob', 'room.7')`) }()
	eventually(t, "the disallow to wait", func() bool {
		return d.text(`SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`) == "1"
	})
	replacer.exec(`COMMIT`)
	must(t, <-done)
	equal(t, "grants left", d.text(`SELECT count(*) FROM gapless.grants`), "0")
}

func TestChangesOfAccessReachNoReaderAndExpireNone(t *testing.T) {
	d := newDatabase(t)
	s := d.open(Config{})
	d.add("25 hours", "$access", "!a", "$access")
	d.fill(70_000, `'$access'`)
	d.add("0", "a", "$access")
	check := func() {
		t.Helper()
		equal(t, "forward", d.read(s, after(0), "*"), "2 70004")
		equal(t, "backward", d.read(s, protocol.Query{Reverse: true, Limit: 1}, "*"), "70004 2")
		equal(t, "latest", d.read(s, latestAfter(0), "*"), "2 70004")
		equal(t, "the views", d.text(`SELECT (SELECT count(*) FROM gapless.events) || ' ' || string_agg(stream, ' ' ORDER BY stream) FROM gapless.streams`), "2 !a a")
	}
	check()
	d.exec(`SELECT gapless.set_retention('*', '30 days'), gapless.erase(id => 70005)`)
	d.upkeep("NULL")
	equal(t, "those of the last day are kept", d.text(`SELECT string_agg(id::text, ' ') FROM gapless.log WHERE stream = '$access'`), "70005")
	check()
	list, err := s.Removal().Streams(t.Context(), everything, "", 10)
	equal(t, "streams listed", fmt.Sprint(len(list.Streams), err), "2 <nil>")
}

func TestASinkOfTheFirstReleaseIsGivenNoChangeOfAccess(t *testing.T) {
	d := newDatabase(t)
	n := d.start(Config{})
	d.exec(`SELECT gapless.allow('bob', 'a', '{subscribe}'), gapless.publish('a', '1')`)
	d.drain()
	equal(t, "events delivered", len(n.caughtUp()), 1)
}

func TestTheFollowerSaysWhenRetentionTookAChangeThatItHadNotRead(t *testing.T) {
	for stream, want := range map[string]int{"$access": 1, "a": 0} {
		t.Run(stream, func(t *testing.T) {
			d, missed := newDatabase(t), 0
			n := &node{Store: d.open(Config{OnMissedGrants: func() { missed++ }}), t: t}
			must(t, n.follower.start(t.Context(), n))
			d.exec(`SELECT gapless.set_retention('a', '1 hour')`)
			d.add("25 hours", "kept", stream)
			d.add("0", "$access", "kept")
			d.upkeep("NULL")
			n.follower.poll(t.Context())
			equal(t, "the page was skipped", n.floor.ID, 4)
			equal(t, "calls", missed, want)
		})
	}
}

func TestAwaitingADrainWaitsForAWholeBacklog(t *testing.T) {
	d := newDatabase(t)
	n := d.start(Config{})
	d.exec(`SELECT gapless.publish('a', '1') FROM generate_series(1, 2500)`)
	must(t, n.CatchUp(t.Context(), n.AwaitDrain(t.Context(), time.Now())))
	n.locked(func() { equal(t, "events delivered", len(n.durable), 2500) })
}

func TestBadGrantsRaiseWithARemedy(t *testing.T) {
	d := newDatabase(t)
	for call, word := range map[string]string{
		`allow('', 'a', '{publish}')`: "255 bytes", `allow('bob', NULL, '{publish}')`: "chat.*", `allow('bob', 'a*', '{publish}')`: "chat.*",
		`allow('bob', '$access', '{subscribe}')`: "chat.*", `allow(NULL, 'user-{sub}', '{publish}')`: "whole segment", `allow(NULL, '{sub}{sub}.*', '{publish}')`: "whole segment",
		`allow('bob', 'a', '{}')`: "one or more", `allow('bob', 'a', NULL)`: "one or more", `allow('bob', 'a', '{publish,NULL}')`: "one or more",
		`allow('bob', 'a', '{read}')`: "subscribe", `disallow('bob', 'a', '{Publish}')`: "subscribe", `disallow('bob', 'a', '{}')`: "one or more",
	} {
		if err := d.try("SELECT gapless." + call); !strings.Contains(fmt.Sprint(err), word) || !strings.Contains(fmt.Sprint(err), "22023") {
			t.Errorf("%s: got %v, want a word of %q", call, err, word)
		}
	}
	d.exec(`INSERT INTO gapless.stored_grants SELECT 'bob', n, '{subscribe}' FROM generate_series(1, 9999) n;
		SELECT gapless.allow('bob', 'last', '{subscribe}'), gapless.allow('bob', '1', '{publish}'), gapless.allow('ann', 'a', '{publish}')`)
	if err := d.try(`SELECT gapless.allow('bob', 'another', '{subscribe}')`); !strings.Contains(fmt.Sprint(err), "10000 grants") {
		t.Errorf("one too many: got %v", err)
	}
}

func TestGrantsAreLoadedWholeAndInBoundedPieces(t *testing.T) {
	d := newDatabase(t)
	d.exec(`INSERT INTO gapless.stored_grants SELECT 's' || n % 2000, n, '{subscribe}' FROM generate_series(1, 20000) n; ANALYZE gapless.stored_grants`)
	const load = `gapless.load_grants('{s9,none,s3,s5,s7}', %d)`
	for most, want := range map[int]string{5: "1 10", 15: "3 20", 100: "5 40"} {
		equal(t, fmt.Sprint("at most ", most), d.text(`SELECT loaded || ' ' || json_array_length(grants) FROM `+fmt.Sprintf(load, most)), want)
	}
	for _, sql := range []string{`SELECT ` + fmt.Sprintf(load, 100), `SELECT * FROM gapless.grants WHERE subject = 's7'`, `SELECT gapless.disallow('s7', '7')`,
		`SELECT * FROM gapless.grants WHERE subject > 's7' ORDER BY subject, pattern LIMIT 20`} {
		if rows := d.rowsRead(sql); rows > 100 {
			t.Errorf("%s read %d rows", sql, rows)
		}
	}
}
