package integration

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/internal/consumeradmin"
	"github.com/gapless-relay/gapless/protocol"
)

// A consumerDatabase sets consumers up in SQL, so that they have no workers, and no node needs to run.
type consumerDatabase struct {
	t     *testing.T
	url   string
	owner *pgx.Conn
}

func newConsumerDatabase(t *testing.T) consumerDatabase {
	databaseURL := harness.NewDatabase(t)
	return consumerDatabase{t, databaseURL, harness.Connect(t, databaseURL)}
}

func (d consumerDatabase) exec(sql string, args ...any) {
	d.t.Helper()
	harness.ExecSQL(d.t, d.owner, sql, args...)
}

// create makes a consumer with one partition, from the earliest event.
func (d consumerDatabase) create(name, pattern string) {
	patterns, _ := protocol.ParsePatterns(pattern)
	names, prefixes := patterns.Split()
	d.exec(`CALL gapless.open_consumer($1, $2, coalesce($3::text[], '{}'), coalesce($4::text[], '{}'), 1, 'earliest')`, name, []string{pattern}, names, prefixes)
}

// publish stores an event on each of the streams, and folds them into the catalog.
func (d consumerDatabase) publish(data string, streams ...string) {
	d.exec(`SELECT gapless.publish(stream, $1::text) FROM unnest($2::text[]) stream`, data, streams)
	d.exec(`CALL gapless.drain_next(1000, 10000000, NULL, NULL, 0, 0)`)
	d.exec(`CALL gapless.upkeep('fold', NULL, 0, NULL)`)
}

func (d consumerDatabase) park(name, message string, ids ...int64) {
	d.exec(`INSERT INTO gapless.parked_events (consumer, id, attempts, error) SELECT $1, unnest($2::bigint[]), 3, $3`, name, ids, message)
}

func TestTheApplicationsRoleListsResetsAndDeletesConsumers(t *testing.T) {
	t.Parallel()
	d := newConsumerDatabase(t)
	relayRole, app := newPlainRole(t, d.url, "relay"), newPlainRole(t, d.url, "app")
	harness.MustRun(t, "migrate", "up", "--database-url", d.url, "--relay-role", relayRole.name, "--app-role", app.name)
	d.create("mailer", "signup.*")
	d.publish("1", "signup.a", "other", "signup.b", "signup.a")
	wantRow := func(role plainRole, row string) {
		t.Helper()
		if got := role.run(t, "consumers"); !regexp.MustCompile(`\n` + strings.ReplaceAll(row, " ", " +") + `\n`).MatchString(got.Stdout) {
			t.Errorf("got %+v, want the row %s", got, row)
		}
	}
	wantRow(relayRole, `mailer 0 3 \w+ 0 stopped signup\.\*`)
	wantExit(t, app.run(t, "consumers reset mailer --to 3"), 0, "goes on after 3.")
	wantExit(t, app.run(t, "consumers list --json"), 0, `{"name":"mailer","workers":0,"waiting":1,`, `"partitions":1,"expired":false,"blocked":[]}`)

	d.exec(`CALL gapless.trim_log(4, 100)`)
	wantExit(t, app.run(t, "consumers"), 0, " expired ", "mailer: events were removed")
	if report, names := readStatus(t, relayRole.url); names != "[no_standby consumer_expired]" || !strings.Contains(report.Warnings[1].Problem, "mailer") {
		t.Errorf("got %+v", report)
	}
	wantFailure(t, app.run(t, "consumers reset mailer --to 1"), 1, "gapless: cursor 1 is too old")
	wantFailure(t, app.run(t, "consumers reset mailer --to 99"), 1, "another or a restored database")
	wantFailure(t, app.run(t, "consumers reset mailer --to soon"), 2, "earliest, now, or a cursor")
	wantFailure(t, app.run(t, "consumers reset mailer"), 2, "--to is missing")
	wantFailure(t, app.run(t, "consumers reset mailers --to now"), 1, `there is no consumer "mailers"`)
	wantFailure(t, app.run(t, "consumers delete mail*"), 2, "cannot be a consumer's name")
	wantFailure(t, relayRole.run(t, "consumers delete mailer"), 1, "--app-role")

	d.publish("1", "signup.a")
	wantExit(t, app.run(t, "consumers reset mailer --to earliest"), 0, "the oldest event")
	wantRow(app, `mailer 0 1 \w+ 0 stopped signup\.\*`)
	wantExit(t, app.run(t, "consumers reset mailer --to now"), 0, "the next event")
	wantRow(app, `mailer 0 0 - 0 stopped signup\.\*`)
	wantExit(t, app.run(t, "consumers delete mailer"), 0, "Deleted")
	wantExit(t, app.run(t, "consumers delete mailer"), 0, "Nothing to delete")
}

func TestConsumersAreRefusedUntilTheUpgradeIsFinished(t *testing.T) {
	t.Parallel()
	const remedy = "gapless migrate finish"
	node := harness.StartRelay(t, harness.NewUpgradedDatabase(t))
	wantFailure(t, harness.Run(t, "consumers", "--database-url", node.DatabaseURL), 1, remedy)
	for _, route := range []string{"consumers", "parked?consumer=a"} {
		wantAnswer(t, harness.Do(t, http.MethodGet, node.URL()+"/v1/"+route, ""), protocol.CodeBadRequest, remedy)
	}
}

func TestTheListShowsTheTransactionThatHoldsAPartitionUp(t *testing.T) {
	t.Parallel()
	d := newConsumerDatabase(t)
	d.create("mailer", "a")
	d.publish("1", "a")
	d.exec(`UPDATE gapless.partitions SET worker = 1, token = 7, server = gapless.server_start()`)
	frozen := harness.Connect(t, d.url)
	receipt := harness.SelectOne[string](t, d.owner, `SELECT format('%s.0.7.1.%s-%s', c.id, e.id, e.ts) FROM gapless.named_consumers c, gapless.events e`)
	harness.ExecSQL(t, frozen, "BEGIN")
	harness.ExecSQL(t, frozen, "SELECT gapless.ack($1)", receipt)
	harness.AwaitSQL(t, d.owner, `EXISTS (SELECT FROM gapless.consumers WHERE blocked <> '[]')`)
	wantExit(t, harness.Run(t, "consumers", "--database-url", d.url), 0,
		" blocked ", fmt.Sprintf("mailer: partition 0 waits for a transaction (pid %d)", frozen.PgConn().PID()))
	harness.StartRelay(t, d.url).WaitForMetric("gapless_consumer_blocked_partitions", 1)
}

func TestParkedEventsArePrintedInPagesWithNoControlCharacters(t *testing.T) {
	t.Parallel()
	d := newConsumerDatabase(t)
	d.create("mailer", "a")
	d.publish(jsonOfSize(200_000), "a", "a")
	d.publish(`{"n":1.50,"text":"`+"\u009b"+`"}`, "a")
	d.park("mailer", "bad\n\x1b[2J\u009b\t", 1, 2, 3)
	for flags, want := range map[string]string{
		"--json":       `"data":{"n":1.50,"text":"\u009b"},"attempts":3,"error":"bad\n\u001b[2J\u009b\t","parked_at":`,
		"--json=false": `"bad\n\x1b[2J\u009b\t"`,
	} {
		got := harness.MustRun(t, "consumers", "parked", "mailer", flags, "--database-url", d.url).Stdout
		if !strings.Contains(got, want) || strings.Count(got, `"bad\n`) != 3 || strings.ContainsAny(got, "\x1b\u009b\t") {
			t.Errorf("with %s the output ends in %q, want three events, and %s", flags, got[max(0, len(got)-400):], want)
		}
	}
	wantFailure(t, harness.Run(t, "consumers", "parked", "nobody", "--database-url", d.url), 1, "there is no consumer")
}

func TestStatusWarnsOnceWaitingEventsHaveUsedHalfOfTheirRetention(t *testing.T) {
	t.Parallel()
	d := newConsumerDatabase(t)
	d.create("mailer", "signup.*")
	d.create("done", "signup.*")
	d.publish("1", "signup.a", "signup.a", "signup.b", "other")
	d.exec(`CALL gapless.reset_consumer('done', 'now')`)
	d.exec(`UPDATE gapless.log SET ts = ts - 6 * 3600e6::bigint`)
	wantWarning := func(when, want string) {
		t.Helper()
		report, _ := readStatus(t, d.url)
		if got := fmt.Sprint(report.Warnings[1:]); want == "" && got != "[]" || !strings.Contains(got, want) {
			t.Errorf("with %s got %s, want %q", when, got, want)
		}
	}
	for _, step := range [][2]string{
		{`'other', max_age => '7h'`, ""},
		{`'signup.*', max_age => '13h', max_events => 5`, ""},
		{`'signup.*', max_events => 4`, "consumers: mailer. The first one's waiting events on signup.a have used 50% of what the rule of signup.* allows"},
		{`'signup.*', max_age => '8h'`, "75% of what the rule of signup.* allows"},
		{`'signup.*'`, ""},
		{`'signup.b', max_age => '7h', keep_last => true`, ""},
	} {
		d.exec(`SELECT gapless.set_retention(` + step[0] + `)`)
		wantWarning(step[0], step[1])
	}
	node := harness.StartRelay(t, d.url, "--retention", "10h")
	harness.AwaitSQL(t, d.owner, `EXISTS (SELECT FROM gapless.node_retention JOIN gapless.leases USING (node))`)
	wantWarning("a rule that overrides the node's retention", "")
	d.exec(`SELECT gapless.unset_retention('signup.*')`)
	wantWarning("the node's retention", "on signup.a have used 60% of what a running node's --retention allows")
	node.Stop()
	wantWarning("that node stopped", "")
}

func TestConsumersAndParkedEventsAreServedWithinTheTokensRights(t *testing.T) {
	t.Parallel()
	d := newConsumerDatabase(t)
	for _, name := range []string{"billing", "mail.a", "mail.b", "mail.c", "zoo"} {
		d.create(name, "signup.*")
	}
	d.publish(`{"n":1.50}`, "signup.eu", "signup.us", "signup.eu", "signup.eu", "signup.eu")
	d.park("mail.a", "no such address", 1, 2, 3, 4)
	d.exec(`SELECT gapless.erase(id => 4)`)
	node := harness.StartRelay(t, d.url, "--jwt-secret", harness.Secret)
	harness.AwaitSQL(t, d.owner, `NOT EXISTS (SELECT FROM gapless.events WHERE id = 4)`)
	token := harness.MustRun(t, "token", "ann", "--jwt-secret", harness.Secret, "--consume", "mail.*", "--subscribe", "signup.eu").Stdout
	get := func(route string) harness.Answer {
		return harness.Do(t, http.MethodGet, node.URL()+"/v1/"+route, "", harness.Bearer(strings.TrimSpace(token)))
	}
	for query, want := range map[string]string{
		"":                     "[mail.a:3 mail.b:0 mail.c:0] false mail.c",
		"limit=2":              "[mail.a:3 mail.b:0] true mail.b",
		"limit=1&after=mail.b": "[mail.c:0] false mail.c",
		"after=mail.c":         "[] false mail.c",
	} {
		list := decodeAnswer[consumeradmin.List](t, get("consumers?"+query))
		var rows []string
		for _, c := range list.Consumers {
			rows = append(rows, fmt.Sprint(c.Name, ":", c.Parked))
		}
		wantWords(t, query, fmt.Sprintf("%v %v %s", rows, list.More, list.Next), want)
	}
	type parked struct {
		ID       int64
		Data     json.RawMessage
		Attempts int
		Error    string
	}
	const rest = `:{"n":1.50}:3:no such address`
	for query, want := range map[string]string{"": "[1" + rest + " 3" + rest + "] false 3", "limit=1": "[1" + rest + "] true 1", "after=1": "[3" + rest + "] false 3"} {
		page := decodeAnswer[struct {
			Parked []parked
			More   bool
			Next   int64
		}](t, get("parked?consumer=mail.a&"+query))
		var rows []string
		for _, p := range page.Parked {
			rows = append(rows, fmt.Sprintf("%d:%s:%d:%s", p.ID, p.Data, p.Attempts, p.Error))
		}
		wantWords(t, query, fmt.Sprint(rows, page.More, page.Next), want)
	}
	wantAnswer(t, get("parked?consumer=billing"), protocol.CodeForbidden, `"consume"`)
	wantAnswer(t, get("parked?consumer=absent"), protocol.CodeForbidden, `"consume"`)
	for _, route := range []string{"parked", "parked?consumer=mail.z", "parked?consumer=mail.%00", "parked?consumer=mail.a&after=-1", "consumers?after=%ff", "consumers?limit=0"} {
		wantAnswer(t, get(route), protocol.CodeBadRequest, "")
	}
	token = harness.Token(t, "bob", "*")
	wantWords(t, "without the right", strings.TrimSpace(get("consumers").Body), `{"consumers":[],"more":false,"next":""}`)
}

func TestMetricsCoverConsumersWithNoWorkers(t *testing.T) {
	t.Parallel()
	d := newConsumerDatabase(t)
	d.create("overtaken", "*")
	// These need more than one page.
	d.exec(`SELECT gapless.find_consumer('idle.' || n, '{c}', '{c}', '{}', 1, 'now') FROM generate_series(1, 100) n`)
	d.create("mailer", "b")
	d.publish("1", "a", "b", "b")
	d.exec(`UPDATE gapless.log SET ts = ts - 3600e6::bigint`)
	d.exec(`CALL gapless.trim_log(1, 100)`)
	d.park("mailer", "failed", 2)
	node := harness.StartRelay(t, d.url)
	node.WaitForMetric("gapless_consumers", 102)
	wantMetric(t, node, "gapless_consumers_expired", 1)
	wantMetric(t, node, "gapless_consumer_waiting_events", 2)
	wantMetric(t, node, "gapless_consumer_parked_events", 1)
	if age := node.Metric("gapless_consumer_oldest_waiting_seconds"); age < 3600 {
		t.Errorf("the oldest event has waited for %d s, want an hour", age)
	}
}

func TestARunningWorkerIsListedFollowsAResetAndEndsWithItsConsumer(t *testing.T) {
	t.Parallel()
	d := newConsumerDatabase(t)
	d.publish("1", "a")
	client, err := clientsdk.Dial(t.Context(), harness.StartRelay(t, d.url).Addr, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	ended := make(chan error, 1)
	var mended, handled atomic.Bool
	go func() {
		ended <- client.Consume(ctx, "mailer", []string{"a"}, func(context.Context, clientsdk.Job) error {
			if !mended.Load() {
				return errors.New("no such address")
			}
			handled.Store(true)
			return nil
		}, &clientsdk.ConsumeOptions{From: clientsdk.Earliest(), MaxAttempts: 1})
	}()
	consumers := func(args ...string) harness.Result {
		return harness.Run(t, slices.Concat([]string{"consumers"}, args, []string{"--database-url", d.url})...)
	}
	harness.AwaitSQL(t, d.owner, `EXISTS (SELECT FROM gapless.consumers WHERE parked = 1 AND workers = 1)`)
	wantExit(t, consumers(), 0, " running ")
	wantExit(t, consumers("parked", "mailer"), 0, `"no such address"`)

	mended.Store(true)
	wantExit(t, consumers("reset", "mailer", "--to", "earliest"), 0)
	harness.Eventually(t, "the parked event to be handled", handled.Load)
	wantExit(t, consumers("--json"), 0, `"parked":0`)
	wantExit(t, consumers("delete", "mailer"), 0)
	if err := <-ended; !errors.Is(err, protocol.CodeConsumerDeleted) {
		t.Errorf("the worker ended with %v", err)
	}
}
