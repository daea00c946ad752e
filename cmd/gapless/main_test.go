package main

import (
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/clientsdk"
)

func parse(t *testing.T, args ...string) *commands {
	t.Helper()
	root := new(commands)
	if _, err := newParser(root).Parse(args); err != nil {
		t.Fatal(err)
	}
	return root
}

func TestVariablesStandInForFlags(t *testing.T) {
	t.Setenv("GAPLESS_CURSOR_FILE", "from the variable")
	t.Setenv("GAPLESS_TOKEN", "beaten by the flag")
	t.Setenv("GAPLESS_AFTER", "4-5")
	t.Setenv("GAPLESS_LAST", "7")
	t.Setenv("GAPLESS_FROM", "")
	t.Setenv("GAPLESS_BEFORE", "bad, but only history reads it")
	sub := parse(t, "sub", "a", "--token", "t").Sub
	if sub.CursorFile != "from the variable" || sub.Token != "t" || sub.After.String() != "4-5" || *sub.Last != 7 || sub.From != nil {
		t.Errorf("got %+v", sub)
	}
}

func TestBadVariableIsNamed(t *testing.T) {
	t.Setenv("GAPLESS_TIMEOUT", "soon")
	_, err := newParser(new(commands)).Parse([]string{"history", "a"})
	if err == nil || !strings.Contains(explainUsage(err).Error(), "GAPLESS_TIMEOUT") {
		t.Errorf("got %v", err)
	}
}

func TestUnknownVariableGetsTheNearestName(t *testing.T) {
	got := unknownVariables(newParser(new(commands)).Model,
		[]string{"HOME=/", "GAPLESS_URL=x", "GAPLESS_EMPTY=", "GAPLESS_TOKNE=secret"})
	if want := "GAPLESS_TOKNE is not a setting, and is ignored; the nearest name is GAPLESS_TOKEN"; !slices.Equal(got, []string{want}) {
		t.Errorf("got %q", got)
	}
}

func TestVariablesOfAKubernetesServiceBringNoWarning(t *testing.T) {
	got := unknownVariables(newParser(new(commands)).Model, []string{
		"GAPLESS_SERVICE_HOST=10.0.0.11", "GAPLESS_SERVICE_PORT=7480", "GAPLESS_SERVICE_PORT_HTTP=7480", "GAPLESS_PORT=tcp://10.0.0.11:7480",
		"GAPLESS_PORT_7480_TCP=tcp://10.0.0.11:7480", "GAPLESS_PORT_7480_TCP_PROTO=tcp", "GAPLESS_PORT_7480_TCP_PORT=7480",
		"GAPLESS_PORT_7480_TCP_ADDR=10.0.0.11", "GAPLESS_METRICS_PORT=tcp://10.0.0.12:7481", "GAPLESS_METRICS_SERVICE_HOST=10.0.0.12",
		"GAPLESS_PORT=8080", // a person's guess at a setting
	})
	if len(got) != 1 || !strings.HasPrefix(got[0], "GAPLESS_PORT is not a setting") {
		t.Errorf("got %q", got)
	}
}

func TestArgumentsKeepTheirBytes(t *testing.T) {
	for _, data := range []string{"", "caf\xe9", "a,b"} {
		if pub := parse(t, "pub", "a\xff", data).Pub; pub.Stream != "a\xff" || pub.Data == nil || *pub.Data != data {
			t.Errorf("%q became %+v", data, pub)
		}
	}
}

func TestEveryCommandsHelpHasAnExample(t *testing.T) {
	for _, command := range newParser(new(commands)).Model.Children {
		if !strings.Contains(command.Detail, "gapless "+command.Name) {
			t.Errorf("%s has no example", command.Name)
		}
	}
}

func TestVersionNamesTheCommit(t *testing.T) {
	for want, info := range map[string]debug.BuildInfo{
		"(devel), commit unknown":                                 {},
		"v0.0.0-20260102030405-0123456789ab, commit 0123456789ab": {Main: debug.Module{Version: "v0.0.0-20260102030405-0123456789ab"}},
		"v1.2.3, commit abc with local changes": {
			Main:     debug.Module{Version: "v1.2.3"},
			Settings: []debug.BuildSetting{{Key: "vcs.revision", Value: "abc"}, {Key: "vcs.modified", Value: "true"}},
		},
	} {
		if got := describeBuild(&info); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestEachConnectionProblemAndRecoveryIsReportedOnce(t *testing.T) {
	var said []string
	report := stateReporter(func(format string, args ...any) { said = append(said, fmt.Sprintf(format, args...)) })
	report(clientsdk.Live, nil)
	report(clientsdk.Connecting, errors.New("refused"))
	report(clientsdk.Connecting, errors.New("refused"))
	report(clientsdk.Repairing, nil)
	report(clientsdk.Degraded, errors.New("no progress"))
	report(clientsdk.Live, nil)
	report(clientsdk.Repairing, nil)
	report(clientsdk.Live, nil)
	if want := []string{"reconnecting: refused", "degraded, and still trying: no progress", "live again"}; !slices.Equal(said, want) {
		t.Errorf("got %q", said)
	}
}

func TestCredentialWithoutItsFlagIsNotEchoed(t *testing.T) {
	for _, stray := range []string{"postgres://u:hunter2@db/app", "host=db password=hunter2", "hunter2" + strings.Repeat("0", 32)} {
		err := run(t.Context(), []string{"revoke", "user-42", stray})
		if err == nil || strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), "unexpected argument") {
			t.Errorf("got %v, want a usage error without the credential", err)
		}
	}
}

func TestDatabaseURLThatWouldMeanAnotherServerIsRefused(t *testing.T) {
	for url, says := range map[string]string{
		"":                               "empty",
		"postgres://u:p@hunter2@db/app":  "%40",
		"postgres://u:p@hunter2/x@db":    "%40",
		"postgresql://u:1/hunter2@db/ap": "%2F",
	} {
		_, err := newParser(new(commands)).Parse([]string{"migrate", "down", "--force", "--database-url", url})
		if err == nil || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v; want a word of %s, and no password", url, err, says)
		}
	}
	for _, url := range []string{"postgres://u:p%40s@db/app", "postgres://db/app?user=u@site", "host=db password=p@s@s", "postgres://"} {
		if got := parse(t, "serve", "--database-url", url, "--notify-url", "").Serve.DatabaseURL; got != url {
			t.Errorf("%q became %q", url, got)
		}
	}
}

func TestBeforeIsWrittenLikeAfter(t *testing.T) {
	for _, text := range []string{"10", "010", "10-1798178400123456"} {
		if got := parse(t, "history", "a", "--before", text).History.Before; got.ID != 10 {
			t.Errorf("%s gave %v", text, got)
		}
	}
}
