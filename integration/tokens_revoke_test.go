package integration

import (
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

// fastToken is a new token from an issuer whose clock is 50 s ahead.
func fastToken(t *testing.T, subject string) string {
	return harness.Sign(t, changedObject(harness.Claims(subject, "a"), jsonObject{"iat": time.Now().Unix() + 50, "jti": rand.Text()}))
}

// awaitRevocations returns once the relay has read all that were committed before.
func awaitRevocations(t *testing.T, relay *harness.Relay) {
	t.Helper()
	subject := rand.Text()
	socket := relay.ClientWith(harness.Token(t, subject, "a"))
	harness.ExecSQL(t, harness.Connect(t, relay.DatabaseURL), "SELECT gapless.revoke($1)", subject)
	socket.ExpectClose(protocol.CloseRevoked)
}

func TestATokenFromAFastClockIsRevokedOnEveryNodeForGood(t *testing.T) {
	t.Parallel()
	databaseURL := harness.NewDatabase(t)
	role := newPlainRole(t, databaseURL, "relay")
	harness.MustRun(t, "migrate", "up", "--database-url", databaseURL, "--relay-role", role.name)
	first, second := harness.StartRelay(t, role.url, "--jwt-secret", harness.Secret), harness.StartRelay(t, role.url, "--jwt-secret", harness.Secret)
	db := harness.Connect(t, databaseURL)

	onSocket, onStream, onRequest := fastToken(t, "ann"), fastToken(t, "ann"), fastToken(t, "ann")
	socket, stream, bystander := first.ClientWith(onSocket), first.SSE("stream=a", harness.Bearer(onStream)), first.ClientWith(fastToken(t, "bob"))
	wantAnswer(t, readWith(first, onRequest), "", "")
	harness.ExecSQL(t, db, "SELECT gapless.revoke('ann')")
	socket.ExpectClose(protocol.CloseRevoked)
	if _, closed := stream.Rest(); !strings.Contains(closed.Message, "revoked") {
		t.Errorf("the stream ended with %+v", closed)
	}
	wantAnswer(t, readWith(first, onSocket), protocol.CodeUnauthorized, "revoked")
	harness.Eventually(t, "the other node to refuse the token", func() bool { return readWith(second, onSocket).Refusal().Code != "" })
	bystander.RoundTrip()

	first.Restart()
	nextSecond := harness.SelectOne[int64](t, db, "SELECT through + 1 FROM gapless.revocations WHERE subject = 'ann'")
	for _, relay := range []*harness.Relay{first, second} {
		// A signature's last character has two spare bits, so the token can be spelled another way.
		respelled := onSocket[:len(onSocket)-1] + string(onSocket[len(onSocket)-1]+1)
		for _, token := range []string{onSocket, onStream, onRequest, respelled} {
			wantAnswer(t, readWith(relay, token), protocol.CodeUnauthorized, "revoked")
		}
		// Its holder is back with a new token, whether that issuer's clock is fast or right.
		relay.ClientWith(fastToken(t, "ann")).RoundTrip()
		relay.ClientWith(harness.Sign(t, changedObject(harness.Claims("ann", "a"), jsonObject{"iat": nextSecond}))).RoundTrip()
	}
}

func TestARevocationEndsOnlyTheConnectionsFromBeforeIt(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, "--jwt-secret", harness.Secret)
	db := harness.Connect(t, relay.DatabaseURL)
	before, swapped := relay.ClientWith(fastToken(t, "ann")), fastToken(t, "ann")

	// The node hears of it late. A slow answer may place it a little later than it was, so the rest comes well after.
	harness.ExecSQL(t, db, "BEGIN; SELECT gapless.revoke('ann'), pg_sleep(1)")
	after := relay.ClientWith(fastToken(t, "ann"))
	if answer := before.Request(protocol.Frame{Type: protocol.TypeAuth, Token: swapped}); answer.Type != protocol.TypeOK {
		t.Fatalf("AUTH got %s", harness.Show(answer))
	}
	harness.ExecSQL(t, db, "COMMIT")
	before.ExpectClose(protocol.CloseRevoked)

	// After a failed read, the node reads every revocation again.
	harness.ExecSQL(t, db, "ALTER TABLE gapless.revocations RENAME TO hidden; NOTIFY gapless, 'revoke'")
	relay.WaitForOutput("new revocations cannot be read")
	harness.ExecSQL(t, db, "ALTER TABLE gapless.hidden RENAME TO revocations")
	awaitRevocations(t, relay)
	after.RoundTrip()
	wantAnswer(t, readWith(relay, swapped), "", "")

	harness.ExecSQL(t, db, "SELECT gapless.revoke('ann')")
	after.ExpectClose(protocol.CloseRevoked)
}

func TestARevokedTokenIsStoredOnceTheDatabaseTakesIt(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, "--jwt-secret", harness.Secret)
	db, socket := harness.Connect(t, relay.DatabaseURL), relay.ClientWith(fastToken(t, "ann"))
	harness.ExecSQL(t, db, `INSERT INTO gapless.revoked_tokens VALUES (sha256('expired'), 'bob', 1700000000);
		ALTER TABLE gapless.revoked_tokens ADD CONSTRAINT refuse CHECK (false) NOT VALID`)
	harness.ExecSQL(t, db, "SELECT gapless.revoke('ann')")
	socket.ExpectClose(protocol.CloseRevoked)
	relay.WaitForOutput("revoked tokens cannot be stored")
	awaitRevocations(t, relay)

	harness.ExecSQL(t, db, "ALTER TABLE gapless.revoked_tokens DROP CONSTRAINT refuse")
	harness.AwaitSQL(t, db, "(SELECT array_agg(subject::text) FROM gapless.revoked_tokens) = '{ann}'")
}
