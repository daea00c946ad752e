//go:build interop && unix

package interop

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/internal/pgtest"
)

func TestCommandsOfTheReadmeWork(t *testing.T) {
	t.Parallel()
	followPage(newCheckout(t), "README.md")
}

func TestCommandsOfGettingStartedWork(t *testing.T) {
	t.Parallel()
	term, server := newCheckout(t), pgtest.NewServer(t)
	term.set("PGPASSWORD=secret")
	host := administer(t, server,
		"CREATE USER owner PASSWORD 'secret'", "CREATE USER relay PASSWORD 'secret'", "CREATE USER app PASSWORD 'secret'",
		"CREATE DATABASE app OWNER owner")
	followPage(term, "docs/getting-started.md", "@db/", "@"+host+"/")
}

func TestCommandsOfConceptsWork(t *testing.T) {
	t.Parallel()
	term, relay := newTerminal(t), harness.NewRelay(t)
	term.set("GAPLESS_URL="+relay.Addr, "PATH="+filepath.Dir(harness.Binary(t))+":"+term.get("PATH"))
	r := &reader{terminal: term}
	for line := range strings.Lines(strings.Join(codeBlocks(t, "docs/concepts.md", "sh"), "")) {
		r.enter(strings.TrimSpace(line))
	}
	r.subs[0].WaitForOutput("shipped")
	if printed := r.subs[0].Stdout(); strings.Count(printed, "\n") != 2 {
		t.Errorf("sub --latest printed:\n%swant one event of each order", printed)
	}
	if run := term.run("bash", "-c", "gapless history run.7"); strings.Count(run, "\n") != 3 || !strings.Contains(run, `"final":true`) {
		t.Errorf("the run holds:\n%swant two tokens and its end", run)
	}
}

// administer runs statements as the superuser, and returns the server's host:port.
func administer(t *testing.T, server *pgtest.Server, statements ...string) string {
	t.Helper()
	for _, statement := range statements {
		harness.Query[string](t, server.URL(), statement)
	}
	return harness.ParseURL(t, server.URL()).Host
}

// codeBlocks returns a page's fenced blocks whose language matches a pattern.
func codeBlocks(t *testing.T, page, language string) (blocks []string) {
	t.Helper()
	fence := regexp.MustCompile("(?ms)^ *```(?:" + language + ")\n(.*?)^ *```")
	for _, match := range fence.FindAllStringSubmatch(harness.ReadFile(t, filepath.Join(root, page)), -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

// A reader types a page's commands in order. A relay or a sub gets a terminal of
// its own, until the page starts another relay.
type reader struct {
	*terminal
	relay     *harness.Process
	subs      []*harness.Process
	delivered int
}

// followPage runs each line of a page's shell blocks. Replacements are pairs of old and new text.
func followPage(term *terminal, page string, replacements ...string) {
	t := term.t
	t.Helper()
	bin, address := t.TempDir(), term.get("GAPLESS_LISTEN")
	term.set("GOBIN="+bin, "PATH="+bin+":"+term.get("PATH"))
	term.run("go", "build", "./cmd/gapless") // A cold build may outlast the wait for a relay.
	local := strings.NewReplacer(append(replacements, "\\\n", "", "127.0.0.1:7481", harness.FreeAddress(t),
		"127.0.0.1:7480", address, "localhost:7480", address, ":7480", address)...)

	r := &reader{terminal: term}
	for line := range strings.Lines(local.Replace(strings.Join(codeBlocks(t, page, "sh|bash|shell"), ""))) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			r.enter(line)
		}
	}
	if r.finishRelay(); r.delivered == 0 {
		t.Errorf("no sub in %s printed an event; were its commands found?", page)
	}
}

var (
	startsRelay = regexp.MustCompile(`gapless (dev|serve)\b`)
	startsSub   = regexp.MustCompile(`gapless sub\b`)
	usesCompose = regexp.MustCompile(`^docker compose((?: --profile \S+)*) (?:exec (\S+) (.*))?`)
)

func (r *reader) enter(line string) {
	r.t.Helper()
	r.t.Log(line)
	switch first, rest, _ := strings.Cut(line, " "); {
	case startsRelay.MatchString(line):
		r.finishRelay()
		r.relay = r.background(line)
		awaitReady(r.t, r.relay, r.get("GAPLESS_LISTEN"))
	case startsSub.MatchString(line):
		sub := r.background(line)
		sub.WaitForOutput("following")
		r.subs = append(r.subs, sub)
	case usesCompose.MatchString(line):
		r.checkCompose(usesCompose.FindStringSubmatch(line))
	case first == "export":
		r.env = strings.Split(strings.TrimSuffix(r.run("bash", "-ec", rest+"\nexport "+strings.Split(rest, "=")[0]+"\nenv -0"), "\x00"), "\x00")
	case first == "make": // Tests cannot run the tests.
		r.run("bash", "-c", "make --dry-run "+rest)
	case first == "cd" || strings.HasPrefix(line, "git clone "): // The reader is in a clone.
	default:
		r.run("bash", "-eo", "pipefail", "-c", line)
	}
}

// checkCompose stands in for a Docker engine: the file must be valid with the
// reader's .env, and a command for a container runs here.
func (r *reader) checkCompose(match []string) {
	r.t.Helper()
	profiles, service, command := match[1], match[2], match[3]
	user := *r.terminal
	user.env = slices.DeleteFunc(slices.Clone(r.env), func(v string) bool { return strings.HasPrefix(v, "GAPLESS_") })
	services := composeServices(&user, strings.Fields(profiles)...)
	if command != "" {
		user.set(services[service].variables(strings.NewReplacer())...)
		user.run("bash", "-c", command)
	}
}

// background signals the whole process group, as Ctrl-C does, since "go run" passes nothing on.
func (r *reader) background(line string) *harness.Process {
	r.t.Helper()
	cmd := r.command("bash", "-c", strings.TrimSuffix(line, "&"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	process := harness.Start(r.t, cmd)
	r.t.Cleanup(func() { interrupt(process) })
	return process
}

func interrupt(process *harness.Process) {
	if !process.Exited() {
		_ = syscall.Kill(-process.PID(), syscall.SIGINT) // It may have just ended.
		process.Wait()
	}
}

func (r *reader) finishRelay() {
	r.t.Helper()
	for _, sub := range r.subs {
		sub.WaitForOutput(`"data":`)
		interrupt(sub)
		r.delivered++
	}
	if r.subs = nil; r.relay != nil {
		interrupt(r.relay)
	}
}
