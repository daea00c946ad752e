package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"
)

// A wire is a load client's connection. It shares the cores with the servers,
// so it decodes nothing: it counts markers in what arrives.
type wire struct {
	ctx  context.Context
	conn *net.TCPConn
	raw  syscall.RawConn
	// receive waits for some bytes, and passes them to scan.
	receive func() error
	frames  *deframer // nil unless this is a WebSocket

	counted  *counter   // events, or a publisher's acknowledgements
	answer   *counter   // what ask is waiting for, if anything
	refusals []*counter // markers that end the trial
	last     []byte     // for error messages
}

func (t *trial) dial(address string) (*wire, error) { return t.dialWith(&net.Dialer{}, address) }

// narrowDialer is for readers that will stall.
var narrowDialer = &net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
	var optionErr error
	err := raw.Control(func(fd uintptr) { optionErr = narrowSocket(fd) })
	return errors.Join(err, optionErr)
}}

func (t *trial) dialWith(dialer *net.Dialer, address string) (*wire, error) {
	conn, err := dialer.DialContext(t.ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	w := &wire{ctx: t.ctx, conn: conn.(*net.TCPConn), counted: newCounter(eventMarker)}
	w.receive = w.receiveRaw
	context.AfterFunc(t.ctx, w.close)
	w.raw, err = w.conn.SyscallConn()
	return w, err
}

// close resets the connection, or thousands of ports would stay taken for a minute.
func (w *wire) close() {
	_ = w.conn.SetLinger(0)
	_ = w.conn.Close()
}

func (w *wire) send(message []byte) error {
	_, err := w.conn.Write(message)
	return w.explain(err)
}

var readBuffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

// receiveRaw holds a buffer only while there is something to read, so that all
// connections share the few that are in the processor's cache.
func (w *wire) receiveRaw() error {
	var n int
	var readErr error
	err := w.raw.Read(func(fd uintptr) bool {
		buffer := readBuffers.Get().(*[256 << 10]byte)
		defer readBuffers.Put(buffer)
		if n, readErr = readSocket(fd, buffer[:]); n > 0 && w.frames != nil {
			w.frames.feed(buffer[:n], w.scan)
		} else if n > 0 {
			w.scan(buffer[:n])
		}
		return !errors.Is(readErr, syscall.EAGAIN)
	})
	if err == nil && n == 0 {
		return io.EOF
	}
	if err == nil {
		return readErr
	}
	return err
}

func (w *wire) scan(chunk []byte) {
	w.counted.feed(chunk)
	if w.answer != nil {
		w.answer.feed(chunk)
	}
	for _, c := range w.refusals {
		c.feed(chunk)
	}
	w.last = append(w.last[:0], chunk[max(0, len(chunk)-256):]...)
}

// ask sends a request, and reads until the answer's marker has come.
func (w *wire) ask(request []byte, marker string, refusals ...string) error {
	return w.askMany(request, 1, marker, refusals...)
}

// askMany is ask for a request that has so many answers.
func (w *wire) askMany(request []byte, answers int, marker string, refusals ...string) error {
	if err := w.send(request); err != nil {
		return err
	}
	w.answer, w.refusals = newCounter(marker), newCounters(refusals)
	defer func() { w.answer, w.refusals = nil, nil }()
	for w.answer.n < answers {
		if err := w.read(); err != nil {
			return fmt.Errorf("waiting for %q: %w", marker, err)
		}
	}
	return nil
}

func (w *wire) read() error {
	if err := w.receive(); err != nil {
		return fmt.Errorf("%w, after %q", w.explain(err), w.last)
	}
	for _, c := range w.refusals {
		if c.n > 0 {
			return fmt.Errorf("the server said %q, in or before %q", c.marker, w.last)
		}
	}
	return nil
}

// expect reads until exactly so many events have come. It calls afterRead, unless nil, after each read.
func (w *wire) expect(events int, afterRead func() error) error {
	for w.counted.n < events {
		err := w.read()
		if err == nil && afterRead != nil {
			err = afterRead()
		}
		if err != nil {
			return fmt.Errorf("only %d of %d events arrived: %w", w.counted.n, events, err)
		}
	}
	if w.counted.n > events {
		return fmt.Errorf("%d events arrived, but only %d were published", w.counted.n, events)
	}
	return nil
}

func (w *wire) explain(err error) error {
	if err != nil && w.ctx.Err() != nil {
		return context.Cause(w.ctx)
	}
	return err
}
