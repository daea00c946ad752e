package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A process is a server that a trial started.
type process struct {
	trial    *trial
	binary   string
	args     []string
	env      []string
	readyURL string
	// adminAddress is set for a relay.
	adminAddress string

	logPath string
	cmd     *exec.Cmd
	exited  chan struct{}
}

// launch returns once the process answers at its readyURL.
func (t *trial) launch(p *process) error {
	p.trial, p.logPath = t, fmt.Sprintf("%s/%s-%d.log", t.dir, p.binary, len(t.processes))
	if err := p.start(); err != nil {
		return err
	}
	t.processes = append(t.processes, p)
	return p.awaitReady()
}

func (p *process) start() error {
	log, err := os.Create(p.logPath)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(p.trial.lab.binaries[p.binary], p.args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = p.trial.dir, log, log, endWithParent()
	cmd.Env = serverEnv(p.env...)
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // an early end shows as a lost connection, with the log
		close(exited)
	}()
	return nil
}

// serverEnv keeps the caller's own settings from a server that is measured with its defaults.
func serverEnv(added ...string) []string {
	return append(slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "GAPLESS_") || strings.HasPrefix(v, "CENTRIFUGO_")
	}), added...)
}

func (p *process) awaitReady() error {
	for {
		if response, err := probe.Get(p.readyURL); err == nil {
			_ = response.Body.Close()
			if response.StatusCode == http.StatusOK {
				return nil
			}
		}
		select {
		case <-p.exited:
			return fmt.Errorf("%s ended while starting", p.binary)
		case <-p.trial.ctx.Done():
			return context.Cause(p.trial.ctx)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func (p *process) restart() error {
	if err := p.stop(); err != nil {
		return err
	}
	return p.resume()
}

func (p *process) stop() error {
	if err := p.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	select {
	case <-p.exited:
		return nil
	case <-p.trial.ctx.Done():
		return context.Cause(p.trial.ctx)
	}
}

func (p *process) resume() error {
	if err := p.start(); err != nil {
		return err
	}
	return p.awaitReady()
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // it may have ended already
	<-p.exited
}

func (p *process) pid() int { return p.cmd.Process.Pid }

func (p *process) logTail() string {
	log, err := os.ReadFile(p.logPath)
	if err != nil || len(log) == 0 {
		return ""
	}
	return fmt.Sprintf("the log of %s ends with:\n%s", p.binary, log[max(0, len(log)-1000):])
}

// freeAddresses returns two different loopback addresses.
func freeAddresses() (first, second string, err error) {
	var found [2]string
	for i := range found {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return "", "", err
		}
		defer listener.Close()
		found[i] = listener.Addr().String()
	}
	return found[0], found[1], nil
}
