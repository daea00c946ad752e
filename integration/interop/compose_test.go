//go:build interop && unix

package interop

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/internal/pgtest"
	"github.com/gapless-relay/gapless/protocol"
)

// A service is as "docker-compose config" prints it.
type service struct {
	Command     []string
	Environment map[string]string
	Healthcheck struct{ Test []string }
	Volumes     []struct{ Source string }
	Ports       []struct {
		HostIP string `json:"host_ip"`
		Target int
	}
}

func composeServices(term *terminal, flags ...string) map[string]service {
	term.t.Helper()
	var config struct{ Services map[string]service }
	output := term.run(needProgram(term.t, "docker-compose"), append(flags, "config", "--format", "json")...)
	if err := json.Unmarshal([]byte(output), &config); err != nil {
		term.t.Fatal(err)
	}
	return config.Services
}

func (s service) variables(local *strings.Replacer) (env []string) {
	for name, value := range s.Environment {
		env = append(env, name+"="+local.Replace(value))
	}
	return env
}

// composeTerminal is in a folder with the compose file, and no .env.
func composeTerminal(t *testing.T) *terminal {
	term := newTerminal(t)
	for _, name := range []string{"docker-compose.yml", "deploy/nginx.conf"} {
		harness.WriteFile(t, filepath.Join(term.dir, name), harness.ReadFile(t, filepath.Join(root, name)))
	}
	return term
}

func TestComposeHasNoSecretOfItsOwn(t *testing.T) {
	t.Parallel()
	for _, missing := range []string{"POSTGRES_PASSWORD", "GAPLESS_JWT_SECRET"} {
		term := composeTerminal(t)
		term.set("POSTGRES_PASSWORD=given", "GAPLESS_JWT_SECRET=given", missing+"=")
		result := harness.Start(t, term.command(needProgram(t, "docker-compose"), "config")).Wait()
		if result.Code == 0 || !strings.Contains(result.Stderr, "required variable "+missing) {
			t.Errorf("without %s, config exited with %d: %s", missing, result.Code, result.Stderr)
		}
	}
}

// A stack runs the compose file's services as processes, with loopback addresses for their names.
type stack struct {
	*terminal
	services  map[string]service
	addresses map[string]string // by name:port
}

func newStack(t *testing.T) *stack {
	term := composeTerminal(t)
	term.set("POSTGRES_PASSWORD=a/b@c:d e#", "GAPLESS_JWT_SECRET="+harness.Secret)
	s := &stack{term, composeServices(term, "--profile", "cluster"), map[string]string{}}
	env := s.services["postgres"].Environment
	s.addresses["postgres:5432"] = administer(t, pgtest.NewServer(t),
		fmt.Sprintf("CREATE USER %s SUPERUSER PASSWORD '%s'", env["POSTGRES_USER"], env["POSTGRES_PASSWORD"]),
		"CREATE DATABASE "+env["POSTGRES_DB"])
	for _, name := range []string{"relay:7480", "relay:7481", "relay2:7480", "relay2:7481", "proxy:7490"} {
		s.addresses[name] = harness.FreeAddress(t)
	}
	for name, service := range s.services {
		for _, port := range service.Ports {
			if port.HostIP != "127.0.0.1" || s.addresses[name+":"+strconv.Itoa(port.Target)] == "" {
				t.Errorf("%s publishes %+v; want loopback, and a port that it listens on", name, port)
			}
		}
	}
	return s
}

// inside translates the addresses that one service uses.
func (s *stack) inside(self string) *strings.Replacer {
	var pairs []string
	for name, address := range s.addresses {
		pairs = append(pairs, name, address)
		if port, own := strings.CutPrefix(name, self+":"); own {
			pairs = append(pairs, "127.0.0.1:"+port, address, ":"+port, address)
		}
	}
	return strings.NewReplacer(pairs...)
}

func (s *stack) start(name string) *harness.Process {
	cmd := harness.Command(s.t, s.services[name].Command...)
	cmd.Env = append(cmd.Env, s.services[name].variables(s.inside(name))...)
	return harness.Start(s.t, cmd)
}

func (s *stack) checkHealth(name string) {
	s.t.Helper()
	test := strings.Fields(s.inside(name).Replace(strings.Join(s.services[name].Healthcheck.Test[1:], " ")))
	if test[0] == "wget" {
		test = append([]string{"busybox"}, test...) // as in Alpine
	}
	// Docker passes its user's proxy to every container. Nothing listens at this one.
	container := *s.terminal
	container.env = append(slices.Clone(s.env), "http_proxy=http://"+harness.FreeAddress(s.t), "no_proxy=")
	mustRun(s.t, test[0], container.command(test[0], test[1:]...))
}

func (s *stack) startNode(name string) *harness.Process {
	s.t.Helper()
	node := s.start(name)
	awaitReady(s.t, node, s.addresses[name+":7480"])
	s.checkHealth(name)
	if strings.Contains(node.Stderr(), "is not a setting") {
		s.t.Errorf("%s has a misspelt variable", name)
	}
	return node
}

// startProxy returns the path of a file that stands for the container's output.
func (s *stack) startProxy() (logPath string) {
	s.t.Helper()
	return startShippedNginx(s.t, s.services["proxy"].Volumes[0].Source, s.addresses["proxy:7490"], s.addresses["relay:7480"], s.addresses["relay2:7480"])
}

func awaitReady(t *testing.T, relay *harness.Process, address string) {
	t.Helper()
	client := http.Client{Timeout: harness.Patience}
	harness.Eventually(t, "the relay to be ready", func() bool {
		if relay.Exited() {
			t.Fatalf("the relay exited with %d", relay.Wait().Code)
		}
		response, err := client.Get("http://" + address + "/readyz")
		return err == nil && harness.ReadAnswer(t, response).Status == http.StatusOK
	})
}

func TestComposeServicesServeThroughTheProxyAndOutliveANode(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.checkHealth("postgres")
	if result := s.start("migrate").Wait(); result.Code != 0 {
		t.Fatalf("migrate exited with %d", result.Code)
	}
	first := s.startNode("relay")
	s.startNode("relay2")
	logPath, proxy, token := s.startProxy(), s.addresses["proxy:7490"], harness.Token(t, "user-42", "a")
	base := "http://" + proxy
	publish := func(data, token string, want int) {
		t.Helper()
		// With the console's origin.
		answer := harness.Do(t, http.MethodPost, base+"/v1/events", `{"stream":"a","data":`+data+`}`, harness.Bearer(token), "Origin: "+base)
		if answer.Status != want {
			t.Fatalf("a publish got %+v, want %d", answer, want)
		}
	}
	wantConsole(t, base)
	publish("0", "", http.StatusUnauthorized)

	// nginx takes turns, so each node gets one.
	var sockets [2]*harness.Client
	for i := range sockets {
		sockets[i] = harness.Dial(t, proxy).Hello(protocol.Frame{Token: token})
		sockets[i].Follow(1, "a")
	}
	for _, admin := range []string{"relay:7481", "relay2:7481"} {
		if _, metrics := harness.Get(t, "http://"+s.addresses[admin]+"/metrics"); !strings.Contains(metrics, "\ngapless_subscriptions 1\n") {
			t.Errorf("%s does not count one of the two subscriptions", admin)
		}
	}
	publish(`"`+strings.Repeat("x", protocol.MaxEventBytes-2)+`"`, token, http.StatusOK)
	for _, socket := range sockets {
		socket.Expect(protocol.TypeEvent)
	}

	first.Kill()
	for id := int64(2); id <= 3; id++ {
		stream := harness.OpenSSE(t, base+"/v1/sse?stream=a&access_token="+token)
		publish("1", token, http.StatusOK)
		if event := stream.Next(); event.ID != id {
			t.Fatalf("got event %d, want %d", event.ID, id)
		}
		stream.Cut()
	}
	harness.Eventually(t, "nginx to log both streams", func() bool { return strings.Count(harness.ReadFile(t, logPath), "/v1/sse") >= 2 })
	if log := harness.ReadFile(t, logPath); strings.Contains(log, token) {
		t.Errorf("nginx logged a token:\n%s", log)
	}
}
