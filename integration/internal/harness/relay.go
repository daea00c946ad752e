package harness

import (
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// A Relay is "gapless serve", on addresses that it keeps across restarts.
type Relay struct {
	*Process // the latest one

	Addr        string // host:port for clients
	AdminAddr   string
	DatabaseURL string

	t      testing.TB
	binary string
	flags  []string
}

// NewRelay starts a relay on a new database. See [StartRelay].
func NewRelay(t testing.TB, flags ...string) *Relay {
	t.Helper()
	return StartRelay(t, NewDatabase(t), flags...)
}

// StartRelay starts a relay and waits until it is ready. It adds --no-auth
// unless the flags say how to check tokens.
func StartRelay(t testing.TB, databaseURL string, flags ...string) *Relay {
	t.Helper()
	return startRelay(t, Binary(t), databaseURL, flags)
}

func startRelay(t testing.TB, binary, databaseURL string, flags []string) *Relay {
	t.Helper()
	r := &Relay{Addr: FreeAddress(t), AdminAddr: FreeAddress(t), DatabaseURL: databaseURL, t: t, binary: binary, flags: flags}
	r.start()
	return r
}

// Restart kills the relay if it still runs, and starts it on the same
// addresses. Flags, if any, replace those that it had.
func (r *Relay) Restart(flags ...string) {
	r.t.Helper()
	r.Kill()
	if len(flags) > 0 {
		r.flags = flags
	}
	r.start()
}

func (r *Relay) start() {
	r.t.Helper()
	args := []string{"serve", "--database-url", r.DatabaseURL, "--listen", r.Addr, "--admin-listen", r.AdminAddr}
	// Or a slow run would meet frames that a quick one never does. A later flag beats this one.
	args = append(args, "--synced-interval", "1h")
	if !slices.ContainsFunc(r.flags, choosesAuth) {
		args = append(args, "--no-auth")
	}
	r.Process = Start(r.t, command(r.binary, append(args, r.flags...)...))
	Eventually(r.t, "the relay to be ready", func() bool { return r.Exited() || r.Ready() })
	if r.Exited() {
		r.t.Fatalf("the relay exited with %d before it was ready", r.Wait().Code)
	}
}

func choosesAuth(flag string) bool {
	name, _, _ := strings.Cut(flag, "=")
	return name == "--no-auth" || name == "--jwt-secret" || name == "--jwks-url"
}

// URL returns the base address for clients, with http://.
func (r *Relay) URL() string { return "http://" + r.Addr }

// Ready reports whether /readyz answers 200 on the admin address.
func (r *Relay) Ready() bool {
	status, _, err := get("http://" + r.AdminAddr + "/readyz")
	return err == nil && status == http.StatusOK
}

// Metric returns the sum of a metric's series, or 0 if it has none. To pick one
// series, give its labels as they are printed: name{reason="limit"}.
func (r *Relay) Metric(name string) int64 {
	r.t.Helper()
	status, body := Get(r.t, "http://"+r.AdminAddr+"/metrics")
	if status != http.StatusOK {
		r.t.Fatalf("/metrics answered %d: %s", status, body)
	}
	var sum float64
	for line := range strings.Lines(body) {
		if !strings.HasPrefix(line, name+" ") && !strings.HasPrefix(line, name+"{") {
			continue
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
		if err != nil {
			r.t.Fatalf("read the metric %q: %v", line, err)
		}
		sum += value
	}
	return int64(sum)
}

// WaitForMetric waits until [Relay.Metric] returns want.
func (r *Relay) WaitForMetric(name string, want int64) {
	r.t.Helper()
	if !poll(func() bool { return r.Metric(name) == want }) {
		r.t.Fatalf("%s is %d after %s, want %d", name, r.Metric(name), Patience, want)
	}
}

// Get returns the status and body of a URL.
func Get(t testing.TB, url string) (status int, body string) {
	t.Helper()
	status, body, err := get(url)
	if err != nil {
		t.Fatal(err)
	}
	return status, body
}

var httpClient = http.Client{Timeout: Patience, Transport: &http.Transport{DisableKeepAlives: true}}

func get(url string) (int, string, error) {
	response, err := httpClient.Get(url)
	if err != nil {
		return 0, "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	return response.StatusCode, string(body), err
}
