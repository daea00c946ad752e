package harness

import (
	"bytes"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Command prepares gapless with these arguments, in an environment with no
// GAPLESS_ variable. Set its Stdin, Dir or more Env, and pass it to [Start].
func Command(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	return command(Binary(t), args...)
}

func command(binary string, args ...string) *exec.Cmd {
	cmd := exec.Command(binary, args...)
	cmd.Env = environment()
	return cmd
}

func environment() []string {
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "GAPLESS_") })
	// The race detector would otherwise sleep for a second at every exit.
	return append(env, "GORACE=atexit_sleep_ms=0")
}

// A Result is what a finished process left behind.
type Result struct {
	Stdout, Stderr string
	Code           int // -1 if a signal ended it
}

// Run runs gapless to its end, whatever its exit code.
func Run(t testing.TB, args ...string) Result {
	t.Helper()
	return Start(t, Command(t, args...)).Wait()
}

// RunInput is [Run] with a standard input.
func RunInput(t testing.TB, stdin string, args ...string) Result {
	t.Helper()
	cmd := Command(t, args...)
	cmd.Stdin = strings.NewReader(stdin)
	return Start(t, cmd).Wait()
}

// MustRun is [Run] for a command that has to succeed.
func MustRun(t testing.TB, args ...string) Result {
	t.Helper()
	return mustRun(t, Command(t, args...))
}

func mustRun(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	result := Start(t, cmd).Wait()
	if result.Code != 0 {
		t.Fatalf("gapless %s exited with %d:\n%s", cmd.Args[1], result.Code, result.Stderr)
	}
	return result
}

// A Process is a running program. When the test ends it is killed, a race
// report from it fails the test, and a failed test shows its standard error.
type Process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr output
	exited         chan struct{}
}

// Start starts cmd, and records the outputs that cmd does not direct elsewhere.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, exited: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	// A killed program's children may keep its pipes open.
	cmd.WaitDelay = 5 * time.Second
	forking.RLock()
	err := cmd.Start()
	forking.RUnlock()
	if err != nil {
		t.Fatalf("start %s: %v", cmd.Path, err)
	}
	tellReaper(cmd.Process.Pid)
	go func() {
		_ = cmd.Wait()
		tellReaper(-cmd.Process.Pid)
		close(p.exited)
	}()
	t.Cleanup(p.finish)
	return p
}

func (p *Process) finish() {
	p.Kill()
	log := p.Stderr()
	if strings.Contains(log, "WARNING: DATA RACE") {
		p.t.Errorf("process %d has a data race", p.PID())
	}
	if p.t.Failed() && log != "" {
		const most = 16 << 10
		p.t.Logf("standard error of process %d:\n%s", p.PID(), log[max(0, len(log)-most):])
	}
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Stdout returns the standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr returns the standard error so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// WaitForOutput waits until either output holds text.
func (p *Process) WaitForOutput(text string) {
	p.t.Helper()
	found := func() bool { return strings.Contains(p.Stdout(), text) || strings.Contains(p.Stderr(), text) }
	if poll(func() bool { return p.Exited() || found() }); !found() {
		p.t.Fatalf("process %d never printed %q; its standard output:\n%.2000s", p.PID(), text, p.Stdout())
	}
}

// Wait waits for the process to end.
func (p *Process) Wait() Result {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.t.Fatalf("process %d is still running after %s", p.PID(), Patience)
	}
	return Result{Stdout: p.Stdout(), Stderr: p.Stderr(), Code: p.cmd.ProcessState.ExitCode()}
}

// Signal sends a signal, and does not wait.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil {
		p.t.Fatalf("signal process %d with %v: %v", p.PID(), signal, err)
	}
}

// Stop sends SIGTERM, and waits for the process to end.
func (p *Process) Stop() Result {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Kill ends the process as "kill -9" does, and waits until it is gone.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // It may have ended already.
	<-p.exited
}

// output is a buffer that can be read while a process writes to it.
type output struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.String()
}
