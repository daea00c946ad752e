package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/term"
)

const (
	// progressDelay keeps a short run from showing progress.
	progressDelay    = time.Second
	progressInterval = 200 * time.Millisecond
)

var stderr = &display{out: os.Stderr, terminal: isTerminal(os.Stderr)}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// A display writes messages, and on a terminal keeps a progress line below them.
type display struct {
	out      io.Writer
	terminal bool

	mu            sync.Mutex
	progressWidth int // Guarded by mu. It is 0 when no progress line is shown.
}

// replace writes over the progress line. It uses no escape sequence, which not
// every terminal knows.
func (d *display) replace(text string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var erase string
	if d.progressWidth > 0 {
		erase = "\r" + strings.Repeat(" ", d.progressWidth) + "\r"
	}
	d.progressWidth = len(text)
	if strings.HasSuffix(text, "\n") {
		d.progressWidth = 0
	}
	_, _ = io.WriteString(d.out, erase+text) // there is nowhere to report a failure
}

// A progress counts events until it is stopped.
type progress struct {
	events atomic.Int64
	stop   func()
}

// track shows "N events VERB", if enabled. The caller must stop it before printing its result.
func (d *display) track(verb string, enabled bool) *progress {
	p := &progress{stop: func() {}}
	if !enabled || !d.terminal {
		return p
	}
	start, done := time.Now(), make(chan struct{})
	var updater sync.WaitGroup
	updater.Go(func() {
		for wait := progressDelay; ; wait = progressInterval {
			select {
			case <-time.After(wait):
				d.replace(fmt.Sprintf("%d events %s in %v", p.events.Load(), verb, time.Since(start).Truncate(time.Second)))
			case <-done:
				d.replace("")
				return
			}
		}
	})
	p.stop = func() {
		close(done)
		updater.Wait()
	}
	return p
}
