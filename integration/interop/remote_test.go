//go:build interop && unix

package interop

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

// A remote is a script in a browser or in Node, whose functions a test calls. It needs
// no driver: the script asks the test's own site for each call (see testdata/remote.js).
type remote struct {
	t       *testing.T
	name    string
	site    string
	calls   chan remoteCall
	results chan remoteResult
}

type remoteCall struct {
	Name string `json:"name"`
	Args []any  `json:"args"`
}

type remoteResult struct {
	Value json.RawMessage
	Error string
}

// bundle returns the path of a script from testdata with all that it imports. It may
// import the JavaScript client's development packages, and modules from a folder.
func bundle(t *testing.T, name, modules string) string {
	t.Helper()
	packages := absolute(t, root+"/clientsdk/js/node_modules")
	output := filepath.Join(t.TempDir(), "script.mjs")
	esbuild := exec.Command(packages+"/.bin/esbuild", "testdata/"+name, "--bundle", "--format=esm", "--outfile="+output)
	if _, err := os.Stat(esbuild.Path); err != nil {
		t.Fatalf("the npm packages are missing (%v); run: npm --prefix clientsdk/js ci", err)
	}
	esbuild.Env = append(os.Environ(), "NODE_PATH="+packages+":"+modules)
	mustRun(t, "nodejs", esbuild)
	return output
}

// startRemote runs a script in "chromium", "firefox" or "node". Its site passes other paths to rest.
func startRemote(t *testing.T, name, script string, rest http.Handler) *remote {
	t.Helper()
	r := &remote{t: t, name: name, calls: make(chan remoteCall), results: make(chan remoteResult)}
	mux := http.NewServeMux()
	mux.Handle("/", rest)
	mux.HandleFunc("POST /next", r.serveNext)
	mux.HandleFunc("GET /script.js", func(w http.ResponseWriter, req *http.Request) { http.ServeFile(w, req, script) })
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `<!doctype html><title>Test</title><script type="module" src="/script.js"></script>`)
	})
	site := httptest.NewServer(mux)
	t.Cleanup(site.Close)
	r.site = site.URL

	// Not t.TempDir, whose removal fails if a dying browser still writes to it.
	home, err := os.MkdirTemp("", "gapless-"+name+"-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(home) })
	var cmd *exec.Cmd
	switch name {
	case "chromium":
		cmd = chromiumCommand(t, home, r.site)
	case "firefox":
		cmd = firefoxCommand(t, home, r.site)
	default:
		cmd = exec.Command(findProgram(t, "nodejs", "node"), script, r.site)
	}
	cmd.Env = append(os.Environ(), "HOME="+home, "TMPDIR="+home, "MOZ_REMOTE_SETTINGS_DEVTOOLS=1", "MOZ_CRASHREPORTER_DISABLE=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	process := harness.Start(t, cmd)
	t.Cleanup(func() { _ = syscall.Kill(-process.PID(), syscall.SIGKILL) }) // with its children
	r.awaitResult("its start")
	return r
}

// findProgram returns the first of these names that is on PATH.
func findProgram(t *testing.T, debianPackage string, names ...string) string {
	t.Helper()
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	t.Fatalf("%s is not installed; install it, as with: apt-get install %s", names[0], debianPackage)
	return ""
}

func chromiumCommand(t *testing.T, profile, url string) *exec.Cmd {
	args := []string{
		"--headless", "--disable-gpu", "--no-first-run", "--user-data-dir=" + profile, "--disable-popup-blocking",
		// No name resolves, so nothing leaves loopback.
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // or it refuses to start
	}
	return exec.Command(findProgram(t, "chromium", "chromium", "chromium-browser", "google-chrome"), append(args, url)...)
}

// firefoxSettings turn off its background networking, and its pages for a first run.
var firefoxSettings = map[string]any{
	"network.dns.disabled": true, "network.trr.mode": 5, "network.proxy.type": 0,
	"network.captive-portal-service.enabled": false, "network.connectivity-service.enabled": false,
	"services.settings.server": "data:,#remote-settings-dummy/v1", "app.normandy.enabled": false, "dom.push.connection.enabled": false,
	"datareporting.policy.dataSubmissionEnabled": false, "datareporting.healthreport.uploadEnabled": false,
	"browser.safebrowsing.update.enabled": false, "browser.region.network.url": "", "extensions.update.enabled": false,
	"app.update.disabledForTesting": true, "toolkit.telemetry.enabled": false,
	"media.gmp-manager.updateEnabled": false, "browser.newtabpage.enabled": false, "browser.newtab.preload": false,
	"browser.aboutwelcome.enabled": false, "browser.preonboarding.enabled": false, "browser.startup.homepage_override.mstone": "ignore",
	// A machine with only loopback is not offline, and a test may open tabs.
	"network.manage-offline-status": false, "dom.disable_open_during_load": false,
}

func firefoxCommand(t *testing.T, profile, url string) *exec.Cmd {
	var settings strings.Builder
	for name, value := range firefoxSettings {
		fmt.Fprintf(&settings, "user_pref(%q, %#v);\n", name, value)
	}
	harness.WriteFile(t, filepath.Join(profile, "user.js"), settings.String())
	return exec.Command(findProgram(t, "firefox-esr", "firefox-esr", "firefox"), "--headless", "--no-remote", "--profile", profile, url)
}

// serveNext takes the result of one call, and answers with the next.
func (r *remote) serveNext(w http.ResponseWriter, req *http.Request) {
	var result remoteResult
	if err := json.NewDecoder(req.Body).Decode(&result); err != nil {
		result.Error = err.Error()
	}
	select {
	case r.results <- result:
	case <-r.t.Context().Done():
		return
	}
	select {
	case call := <-r.calls:
		_ = json.NewEncoder(w).Encode(call) // the test notices a script that is gone
	case <-r.t.Context().Done():
	}
}

func (r *remote) awaitResult(of string) json.RawMessage {
	r.t.Helper()
	select {
	case result := <-r.results:
		if result.Error != "" {
			r.t.Fatalf("in %s, %s failed: %s", r.name, of, result.Error)
		}
		return result.Value
	case <-time.After(2 * harness.Patience): // a browser starts slowly beside the tests that compile
		r.t.Fatalf("%s did not report %s", r.name, of)
		return nil
	}
}

// do calls one of the script's functions, and returns its result as JSON.
func (r *remote) do(function string, args ...any) json.RawMessage {
	r.t.Helper()
	r.calls <- remoteCall{function, args} // serveNext waits here since the last result
	return r.awaitResult(function)
}

// ask is [remote.do] with the result decoded.
func ask[T any](r *remote, function string, args ...any) (result T) {
	r.t.Helper()
	if value := r.do(function, args...); json.Unmarshal(value, &result) != nil {
		r.t.Fatalf("in %s, %s returned %s, want a %T", r.name, function, value, result)
	}
	return result
}
