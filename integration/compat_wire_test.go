package integration

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

func wantSameAnswers(t *testing.T, r release) {
	converse(t, r.read(t, "wire.txt"), func(difference string) { t.Errorf("%s:%s", r.path("wire.txt"), difference) })
}

// A conversation speaks to a relay without the package protocol, which would change along with it.
type conversation struct {
	t      *testing.T
	relay  *harness.Relay
	tokens map[string]string
	// next returns each party's next answer.
	next    map[string]func() string
	sockets map[string]*harness.Client
	// asked has each party's latest request.
	asked map[string]string
}

var flagsLine = regexp.MustCompile(`(?m)^flags > (.*)$`)

// converse plays a transcript to a new relay, and returns it with that relay's answers.
func converse(t *testing.T, transcript string, report func(difference string)) string {
	flags := []string{"--jwt-secret", harness.Secret}
	for _, line := range flagsLine.FindAllStringSubmatch(transcript, -1) {
		flags = append(flags, strings.Fields(line[1])...)
	}
	return converseWith(t, harness.NewRelay(t, flags...), transcript, report)
}

func converseWith(t *testing.T, relay *harness.Relay, transcript string, report func(difference string)) string {
	c := conversation{t, relay, map[string]string{}, map[string]func() string{}, map[string]*harness.Client{}, map[string]string{}}
	compare := comparer{standIns: map[string]string{}}
	lines := strings.Split(transcript, "\n")
	reached := 0
	defer func() {
		if reached < len(lines) {
			t.Logf("the transcript stopped at line %d, after:\n%s", reached, strings.Join(lines[max(0, reached-5):reached], "\n"))
		}
	}()
	for i, line := range lines {
		reached = i + 1
		party, rest, _ := strings.Cut(line, " ")
		switch direction, text, _ := strings.Cut(rest, " "); {
		case line == "" || party == "#" || party == "flags":
		case direction == ">":
			lines[i] = compare.withStandIns(line)
			c.asked[party] = os.Expand(compare.withStandIns(text), c.token)
			c.send(party, c.asked[party])
		case (direction == "<" || direction == "~") && c.next[party] != nil:
			got := c.next[party]()
			if direction == "~" {
				got = c.askUntil(party, got, text, compare)
			}
			lines[i] = party + " " + direction + " " + got
			if compare.differs("", json.RawMessage(text), json.RawMessage(got)) {
				report(fmt.Sprintf("%d:\n got %s\nwant %s", i+1, got, text))
			}
		default:
			t.Fatalf("line %d is neither a request nor an answer to one: %s", i+1, line)
		}
	}
	return strings.Join(lines, "\n")
}

// token leaves alone a name that is no token's, as in $presence.room.
func (c conversation) token(name string) string { return cmp.Or(c.tokens[name], "$"+name) }

// askUntil repeats a party's request while its answer differs, for what a relay does in the background.
func (c conversation) askUntil(party, got, want string, compare comparer) string {
	harness.Eventually(c.t, "the answer "+want, func() bool {
		if !(comparer{maps.Clone(compare.standIns)}).differs("", json.RawMessage(want), json.RawMessage(got)) {
			return true
		}
		c.send(party, c.asked[party])
		got = c.next[party]()
		return false
	})
	return got
}

func (c conversation) send(party, text string) {
	switch kind, name, _ := strings.Cut(party, ":"); kind {
	case "token":
		var claims map[string]any
		c.must(json.Unmarshal([]byte(text), &claims))
		c.tokens[name] = harness.Sign(c.t, claims)
	case "sql":
		rows := c.query(text)
		c.next[party] = func() string { return rows }
	case "http":
		c.next[party] = c.request(text)
	case "ws":
		if c.sockets[name] == nil {
			c.sockets[name] = harness.Dial(c.t, c.relay.Addr)
			c.next[party] = c.frames(c.sockets[name].Conn)
		}
		c.sockets[name].SendText(text)
	default:
		c.t.Fatalf("%q is not a party; use token, sql, http or ws", kind)
	}
}

// query returns a statement's rows as an array of objects.
func (c conversation) query(sql string) string {
	if !strings.HasPrefix(sql, "CALL ") {
		return "[" + strings.Join(harness.Query[string](c.t, c.relay.DatabaseURL, "SELECT row_to_json(q)::text FROM ("+sql+") q"), ",") + "]"
	}
	rows, _ := harness.Connect(c.t, c.relay.DatabaseURL).Query(harness.Context(c.t), sql)
	results, err := pgx.CollectRows(rows, pgx.RowToMap)
	c.must(err)
	text, err := json.Marshal(results)
	c.must(err)
	return string(text)
}

func (c conversation) frames(conn *websocket.Conn) func() string {
	var unread []json.RawMessage
	return func() string {
		for len(unread) == 0 {
			_, message, err := conn.Read(harness.Context(c.t))
			if code := websocket.CloseStatus(err); code >= 0 {
				return fmt.Sprintf(`{"close":%d}`, code)
			}
			c.must(err)
			c.must(json.Unmarshal(message, &unread))
		}
		frame := string(unread[0])
		unread = unread[1:]
		return frame
	}
}

// request takes "METHOD PATH | Header: value | BODY". A stream answers with its head, and then block by block.
func (c conversation) request(text string) func() string {
	parts := strings.Split(text, " | ")
	method, path, _ := strings.Cut(parts[0], " ")
	headers, body := parts[1:], ""
	if last := len(headers) - 1; method == http.MethodPost {
		headers, body = headers[:last], headers[last]
	}
	request, err := http.NewRequestWithContext(harness.Context(c.t), method, c.relay.URL()+path, strings.NewReader(body))
	c.must(err)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	c.must(err)
	c.t.Cleanup(func() { _ = response.Body.Close() })

	contentType := response.Header.Get("Content-Type")
	head := fmt.Sprintf(`{"status":%d,"type":%q`, response.StatusCode, contentType)
	if contentType != "text/event-stream" {
		return func() string {
			return head + `,"body":` + strings.TrimSpace(harness.ReadAnswer(c.t, response).Body) + "}"
		}
	}
	var lines *bufio.Reader
	return func() string {
		if lines == nil {
			lines = bufio.NewReader(response.Body)
			return head + "}"
		}
		return c.block(lines)
	}
}

// block returns the fields of an SSE block as an object. An absent id or name
// matters to an EventSource, so it is recorded too. A position's name and empty data
// are left out: v0.1.0 sent its id alone, and [TestSSEPositionsHaveANameAndEmptyData] has the rest.
func (c conversation) block(lines *bufio.Reader) string {
	var event, id, rest string
	for {
		line, err := lines.ReadString('\n')
		c.must(err)
		switch name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": "); {
		case line == "\n":
			return fmt.Sprintf(`{"event":%q,"id":%q%s}`, event, id, rest)
		case line == "event: position\n" || line == "data:\n":
		case name == "event":
			event = value
		case name == "id":
			id = value
		case name == "data":
			rest += `,"json":` + value
		case name != "":
			rest += fmt.Sprintf(",%q:%q", name, value)
		}
	}
}

func (c conversation) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}
