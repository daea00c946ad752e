package integration

import (
	"net"
	"net/url"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/internal/pgtest"
)

func TestEachSetUpMistakeGetsOneLineWithItsRemedy(t *testing.T) {
	t.Parallel()
	const password = "not-the-password"
	tooNew := harness.NewDatabase(t)
	harness.ExecSQL(t, harness.Connect(t, tooNew), `UPDATE gapless.meta SET oldest_version = 1000, oldest_release = 'v9.0.0';
		INSERT INTO gapless.migrations (version_id, is_applied) VALUES (1000, true)`)
	nowhere := harness.FreeAddress(t)
	for database, says := range map[string][]string{
		changeURL(t, tooNew, func(u *url.URL) { u.User = url.UserPassword(u.User.Username(), password) }): {"refused the login", "check the user and the password"},

		"postgres://me:" + password + "@" + nowhere + "/app": {"cannot reach the database at " + nowhere, "check that it is running"},
		pgtest.NewDatabase(t):                                {"no gapless schema", "gapless migrate up"},
		tooNew:                                               {"too new", "upgrade gapless to v9.0.0"},
	} {
		for _, command := range [][]string{{"serve", "--no-auth", "--listen", "127.0.0.1:0"}, {"status"}} {
			result := harness.Run(t, append(command, "--database-url", database)...)
			if wantFailure(t, result, 1, says...); strings.Contains(result.Stderr, password) {
				t.Errorf("the password is in %q", result.Stderr)
			}
		}
	}
}

func TestPortInUseGetsOneLineWithItsFlag(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	database, address := harness.NewDatabase(t), taken.Addr().String()
	for _, flag := range []string{"--listen", "--admin-listen"} {
		result := harness.Run(t, "serve", "--no-auth", "--database-url", database, "--listen", "127.0.0.1:0", flag, address)
		wantFailure(t, result, 1, "cannot listen on "+address, "another host:port with "+flag)
	}
}

func TestMisspeltVariableWarnsAndStopsNothing(t *testing.T) {
	t.Parallel()
	cmd := harness.Command(t, "version")
	cmd.Env = append(cmd.Env, "GAPLESS_DATABSE_URL=secret")
	result := harness.Start(t, cmd).Wait()
	want := "gapless: warning: GAPLESS_DATABSE_URL is not a setting, and is ignored; the nearest name is GAPLESS_DATABASE_URL\n"
	if wantExit(t, result, 0, "commit"); result.Stderr != want {
		t.Errorf("got %q", result.Stderr)
	}
}

func TestCommandsEndQuietlyOnAClosedPipe(t *testing.T) {
	t.Parallel()
	database := harness.NewDatabase(t)
	for _, command := range []string{
		"", "dev --help", "version", "completion bash", "token me --subscribe a --jwt-secret " + strings.Repeat("s", 32),
		"status", "status --json", "migrate up", "migrate status", "trim --through 1", "revoke me", "dev --listen 127.0.0.1:0 --log-level warn",
	} {
		reader, writer := osPipe(t)
		_ = reader.Close()
		cmd := harness.Command(t, strings.Fields(command)...)
		cmd.Stdout, cmd.Env = writer, append(cmd.Env, "GAPLESS_DATABASE_URL="+database)
		if result := harness.Start(t, cmd).Wait(); result.Code != 0 || result.Stderr != "" {
			t.Errorf("gapless %s: %+v", command, result)
		}
	}
}

func changeURL(t *testing.T, address string, change func(*url.URL)) string {
	t.Helper()
	parsed := harness.ParseURL(t, address)
	change(parsed)
	return parsed.String()
}
