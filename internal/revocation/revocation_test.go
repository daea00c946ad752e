package revocation

import (
	"crypto/sha256"
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

// fastToken was issued by a clock that is 30 s ahead, and lasts a minute.
func fastToken(n int) Token {
	now := time.Now().Unix()
	return Token{Digest: sha256.Sum256(fmt.Append(nil, n)), Subject: "ann", IssuedAt: now + 30, ExpiresAt: now + 60}
}

func TestOnlyARevocationThatDiffersIsNew(t *testing.T) {
	list := NewList()
	for i, c := range []struct {
		through, stamp int64
		fresh          bool
	}{{5, 1, true}, {5, 1, false}, {5, 2, true}, {6, 2, true}, {4, 1, true}, {4, 1, false}} {
		if got := list.AddSubject(Subject{Name: "ann", Through: c.through, Stamp: c.stamp}); got != c.fresh {
			t.Errorf("revocation %d is new: %t, want %t", i, got, c.fresh)
		}
	}
	if !list.Refuses(Token{Subject: "ann", IssuedAt: 6}) || list.Refuses(Token{Subject: "ann", IssuedAt: 7}) {
		t.Error("the latest second that was ever revoked is not the last one refused")
	}
}

func TestSightingsAreBoundedAndKeepTheirFirstTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		list, inUse := NewList(), fastToken(-1)
		list.Observe(Sighting{inUse, time.Now()})
		time.Sleep(time.Second)
		revoked := map[string]Subject{"ann": {Through: time.Now().Unix(), At: time.Now()}}
		for n := range 5 * maxSightings {
			list.Observe(Sighting{fastToken(n), time.Now()})
			list.Observe(Sighting{inUse, time.Now()})
		}
		if held := len(list.recent) + len(list.older); held > 2*maxSightings {
			t.Errorf("it holds %d sightings", held)
		}
		missed := map[Token]bool{}
		for _, token := range list.Missed(revoked) {
			missed[token] = true
		}
		if len(missed) != 1 || !missed[inUse] {
			t.Errorf("the revocation misses %d tokens, want only the one that was seen before it", len(missed))
		}
	})
}

func TestListedTokensAreForgottenOnlyOnceExpired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		list, lasting := NewList(), fastToken(-1)
		lasting.ExpiresAt += 3600
		list.AddToken(lasting)
		for n := range 1000 {
			list.AddToken(fastToken(n))
			time.Sleep(time.Second)
		}
		if len(list.tokenExpiries) > 130 || !list.Refuses(lasting) {
			t.Errorf("it holds %d tokens where 61 are valid, and refuses the lasting one: %t", len(list.tokenExpiries), list.Refuses(lasting))
		}
	})
}
