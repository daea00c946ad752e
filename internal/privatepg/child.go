package privatepg

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// child is a process that does not outlive this one.
type child struct {
	cmd    *exec.Cmd
	exited chan struct{}
	err    error // set before exited is closed
}

func startChild(cmd *exec.Cmd) (*child, error) {
	release, err := startSupervised(cmd)
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", cmd.Path, err)
	}
	c := &child{cmd: cmd, exited: make(chan struct{})}
	go func() {
		defer close(c.exited)
		c.err = cmd.Wait()
		release()
	}()
	return c, nil
}

func (c *child) kill() {
	_ = c.cmd.Process.Kill() // fails only if it has already ended
	<-c.exited
}

// environment leaves out what would redirect Postgres (PGDATA, PGPORT), and
// locales, which may not be installed.
func environment() []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "PG") || strings.HasPrefix(entry, "GAPLESS_")
	})
	return append(env, "LC_ALL=C")
}

func outputWithin(cmd *exec.Cmd, timeout time.Duration) (string, error) {
	var output strings.Builder
	cmd.Stdout, cmd.Stderr = &output, &output
	cmd.WaitDelay = timeout
	if err := cmd.Start(); err != nil {
		return "", err
	}
	timer := time.AfterFunc(timeout, func() { _ = cmd.Process.Kill() })
	defer timer.Stop()
	err := cmd.Wait()
	return strings.TrimSpace(output.String()), err
}
