package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"github.com/gapless-relay/gapless/protocol"
)

// errOutputClosed ends a command quietly: the reader of its output has exited, as head does.
var errOutputClosed = errors.New("standard output is closed")

// stdout is standard output, with errors that main knows how to report.
type stdout struct{}

func (stdout) Write(p []byte) (int, error) {
	n, err := os.Stdout.Write(p)
	switch {
	case err == nil:
		return n, nil
	case isClosedPipe(err):
		return n, errOutputClosed
	}
	return n, fmt.Errorf("%w; check where the output goes, and that there is room", err)
}

func isClosedPipe(err error) bool {
	if runtime.GOOS == "windows" {
		const brokenPipe, noData = syscall.Errno(109), syscall.Errno(232)
		return errors.Is(err, brokenPipe) || errors.Is(err, noData)
	}
	return errors.Is(err, syscall.EPIPE)
}

// A printer writes events to standard output, one a line. It writes only whole
// lines. A bufio.Writer flushes in mid-line, so a kill would leave half an event.
type printer struct {
	// pretty is nil for JSON.
	pretty *prettyFormat
	// escapes is set if a person reads the output. A program gets the data token for token.
	escapes bool
	buffer  []byte
	printed int64
}

func newPrinter(pretty bool) *printer {
	p := &printer{escapes: pretty || isTerminal(os.Stdout)}
	if pretty {
		p.pretty = new(prettyFormat)
	}
	return p
}

func (p *printer) print(event protocol.Event) error {
	if p.pretty != nil {
		p.buffer = p.pretty.appendEvent(p.buffer, event)
	} else {
		p.buffer = event.AppendJSON(p.buffer)
	}
	p.printed++
	return p.endLine()
}

// printNotice does not add to the count of events.
func (p *printer) printNotice(erasure protocol.Erasure) error {
	if p.pretty != nil {
		p.buffer = p.pretty.appendNotice(p.buffer, erasure)
	} else {
		p.buffer = erasure.AppendJSON(p.buffer)
	}
	return p.endLine()
}

func (p *printer) endLine() error {
	p.buffer = append(p.buffer, '\n')
	if len(p.buffer) < 64<<10 {
		return nil
	}
	return p.flush()
}

func (p *printer) flush() error {
	if len(p.buffer) == 0 {
		return nil
	}
	if p.escapes {
		p.buffer = append(p.buffer[:0], escapeControls(string(p.buffer))...)
	}
	_, err := stdout{}.Write(p.buffer)
	p.buffer = p.buffer[:0]
	return err
}

// syncOutput puts standard output on disk, if it is a file.
func syncOutput() error {
	if info, err := os.Stdout.Stat(); err == nil && info.Mode().IsRegular() {
		return os.Stdout.Sync()
	}
	return nil
}
