//go:build slow

package slow

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/coder/websocket"
	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

const roomsEach = 10

// A grantTable is a database in which each of the users has the same number of rooms.
type grantTable struct {
	t     *testing.T
	url   string
	admin *pgx.Conn
	users int
}

func newGrantTable(t *testing.T) *grantTable {
	server := privateServer(t)
	server.Set("track_functions", "pl")
	return &grantTable{t: t, url: server.URL(), admin: harness.Connect(t, server.URL())}
}

func (g *grantTable) growTo(grants int) {
	harness.ExecSQL(g.t, g.admin, `INSERT INTO gapless.stored_grants
		SELECT 'user-' || lpad((n / $3)::text, 6, '0'), 'room.' || n, '{subscribe}' FROM generate_series($1::int, $2::int - 1) n`,
		g.users*roomsEach, grants, roomsEach)
	harness.ExecSQL(g.t, g.admin, `SELECT pg_stat_force_next_flush()`)
	g.users = grants / roomsEach
}

// token has no gapless claim.
func (g *grantTable) token(user int) string {
	claims := harness.Claims(fmt.Sprintf("user-%06d", user))
	delete(claims, "gapless")
	return harness.Sign(g.t, claims)
}

// A grantCost counts the calls that load grants, and their scans and rows of the table and its index.
type grantCost struct{ loads, scans, rows int }

// costOf returns what a new node asks of the table for some work.
func (g *grantTable) costOf(work func(*harness.Relay)) grantCost {
	count := func() (c grantCost) {
		// A backend reports its figures when it ends.
		harness.AwaitSQL(g.t, g.admin, `count(*) = 0 `+ourBackends)
		err := g.admin.QueryRow(harness.Context(g.t), `SELECT coalesce(pg_stat_get_function_calls('gapless.load_grants'::regproc), 0),
			sum(pg_stat_get_numscans(oid)), sum(pg_stat_get_tuples_returned(oid)) FROM pg_class WHERE relname ^@ 'stored_grants'`).Scan(&c.loads, &c.scans, &c.rows)
		if err != nil {
			g.t.Fatal(err)
		}
		return c
	}
	before := count()
	relay := harness.StartRelay(g.t, g.url, "--stored-grants", "--jwt-secret", harness.Secret)
	work(relay)
	relay.Stop()
	after := count()
	return grantCost{after.loads - before.loads, after.scans - before.scans, after.rows - before.rows}
}

// join is one client's HELLO and SUBSCRIBE. Unlike the SDKs it never retries, so every error shows.
func join(ctx context.Context, conn *websocket.Conn, token string, user int) error {
	hello := protocol.Frame{Type: protocol.TypeHello, Token: token, Features: []string{protocol.FeatureAccess}}
	subscribe := protocol.Frame{Type: protocol.TypeSubscribe, Sub: 1, Streams: []string{"room.*"}, Allowed: true}
	if err := conn.Write(ctx, websocket.MessageText, fmt.Appendf(nil, "[%s,%s]", hello.AppendJSON(nil), subscribe.AppendJSON(nil))); err != nil {
		return err
	}
	for {
		_, message, err := conn.Read(ctx)
		if err != nil {
			return err
		}
		for frame, err := range protocol.Decode(message) {
			switch {
			case err != nil:
				return err
			case frame.Type == protocol.TypeAccess && len(frame.Added) == roomsEach && slices.Contains(frame.Added, fmt.Sprint("room.", user*roomsEach)):
				return nil
			case frame.Type != protocol.TypeWelcome && frame.Type != protocol.TypeSubscribed:
				return fmt.Errorf("got %s", harness.Show(frame))
			}
		}
	}
}

// joinAtOnce has so many users, from all over the table, connect at the same time. They leave when all have their rooms.
func (g *grantTable) joinAtOnce(relay *harness.Relay, count int) {
	ctx, start := harness.Context(g.t), make(chan struct{})
	conns, failures := make([]*websocket.Conn, count), make([]error, count)
	var joining sync.WaitGroup
	for i := range count {
		user := i * (g.users / count)
		token := g.token(user)
		joining.Go(func() {
			<-start
			if conns[i], _, failures[i] = websocket.Dial(ctx, "ws://"+relay.Addr+"/v1/ws", nil); failures[i] == nil {
				failures[i] = join(ctx, conns[i], token, user)
			}
		})
	}
	close(start)
	joining.Wait()
	for _, conn := range conns {
		if conn != nil {
			_ = conn.CloseNow()
		}
	}
	if failures = slices.DeleteFunc(failures, func(err error) bool { return err == nil }); len(failures) > 0 {
		g.t.Fatalf("%d of %d clients failed, the first with: %v", len(failures), count, failures[0])
	}
}

func TestAMillionGrantsCostANodeOnlyThoseOfItsClients(t *testing.T) {
	t.Parallel()
	table := newGrantTable(t)
	joinOne := func(relay *harness.Relay) { table.joinAtOnce(relay, 1) }
	table.growTo(1000)
	small := table.costOf(joinOne)
	table.growTo(1_000_000)
	large := table.costOf(joinOne)
	if t.Logf("one client costs %+v of a thousand grants, and %+v of a million", small, large); small.loads == 0 || small.rows < roomsEach || large != small {
		t.Error("want the same cost")
	}

	const requests = 200
	paging := table.costOf(func(relay *harness.Relay) {
		for range requests {
			if answer := relay.Page("stream=room.0", harness.Bearer(table.token(0))); answer.Status != http.StatusOK {
				t.Fatalf("a page got %+v", answer)
			}
		}
	})
	if paging != large {
		t.Errorf("%d requests of one subject cost %+v, want %+v as for one connection", requests, paging, large)
	}

	const clients = 5000
	crowd := table.costOf(func(relay *harness.Relay) { table.joinAtOnce(relay, clients) })
	if t.Logf("%d clients at once cost %+v", clients, crowd); crowd.loads > clients/4 || crowd.rows > clients*large.rows {
		t.Error("want them to share their loads, and to read only their own rows")
	}
}

func TestANodeForgetsTheSubjectsThatItNoLongerServes(t *testing.T) {
	t.Parallel()
	const held = `gapless_memory_bytes{use="connections"}`
	table := newGrantTable(t)
	table.growTo(1000)
	cost := table.costOf(func(relay *harness.Relay) {
		stayer := relay.ClientWith(table.token(1))
		defer stayer.Cut()
		stayer.Follow(1, "room.10")
		before := relay.Metric(held)
		table.joinAtOnce(relay, 1)
		relay.WaitForMetric(held, before)
		table.joinAtOnce(relay, 1)
		stayer.Follow(2, "room.11")
	})
	if cost.loads != 3 {
		t.Errorf("there were %d loads, want one for the client that stayed, and one for each visit of the other", cost.loads)
	}
}
