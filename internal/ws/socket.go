package ws

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"math"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gapless-relay/gapless/internal/notify"
)

const (
	// writeChunk is how much a peer must accept to count as making progress.
	writeChunk = 128 << 10

	// headerBytes is the room that a payload leaves before it for its frame's header.
	headerBytes = 10
	// The first byte of a final frame of each kind.
	opText, opClose, opPing, opPong = 0x81, 0x88, 0x89, 0x8a
)

// An upgrader gives the WebSocket library a [libraryConn] in place of the raw connection.
// It sends the handshake's answer itself, after it has taken the connection over, since
// middleware that compresses or buffers would hold a status back until a body comes.
type upgrader struct {
	http.ResponseWriter
	socket *socket
}

func (u *upgrader) WriteHeader(status int) {
	if status != http.StatusSwitchingProtocols {
		u.ResponseWriter.WriteHeader(status)
	}
}

func (u *upgrader) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	answer := bytes.NewBufferString("HTTP/1.1 101 Switching Protocols\r\n")
	_ = u.Header().Write(answer) // a buffer cannot fail
	answer.WriteString("\r\n")
	raw, buffers, err := http.NewResponseController(u.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	// A failure shows at the first read. The deadline is for a client that reads nothing.
	_ = raw.SetWriteDeadline(time.Now().Add(closeGrace))
	_, _ = answer.WriteTo(raw)
	_ = raw.SetDeadline(time.Time{})
	u.socket = &socket{Conn: raw, due: notify.New()}
	u.socket.reading.stop()
	// Small buffers keep a quiet connection small. Large reads bypass them.
	reader := buffers.Reader
	if reader.Buffered() == 0 {
		reader = bufio.NewReaderSize(u.socket, 512)
	}
	conn := libraryConn{u.socket}
	return conn, bufio.NewReadWriter(reader, bufio.NewWriterSize(conn, 128)), nil
}

func (u *upgrader) onPing(_ context.Context, payload []byte) bool {
	u.socket.queueControl(&u.socket.pong, payload)
	return false
}

// A libraryConn lets the WebSocket library read, but neither write nor close. The
// library answers a close frame from the reader's goroutine, and if that answer went
// straight out, the connection's writer could send data after it.
type libraryConn struct{ *socket }

// Write leaves a close frame for the writer. The library sends no other kind, and
// each fits its buffer, so p is two bytes of header and then the payload.
func (c libraryConn) Write(p []byte) (int, error) {
	c.queueControl(&c.closeReply, p[2:])
	return len(p), nil
}

// Close only ends the library's reads.
func (c libraryConn) Close() error { return c.SetReadDeadline(time.Now()) }

// A socket is written only by the connection's writer. It knows how long it has been
// waiting for its peer. Those times are the only clocks of liveness, so none runs
// while the relay is the one that is busy.
type socket struct {
	net.Conn
	reading, writing stopwatch

	// The library gives up on a connection whose control frame waits 5 s behind
	// data. So pings and pongs wait here for the writer instead.
	ping, pong atomic.Pointer[[]byte]
	// closeReply is the library's answer to a close frame, or to a broken frame.
	closeReply atomic.Pointer[[]byte]
	// due wakes the writer, for anything but deliveries.
	due notify.Signal

	// held is a short frame that goes out with the next one. It is owned by the writer.
	held []byte
}

func (s *socket) Read(p []byte) (int, error) {
	s.reading.start()
	defer s.reading.stop()
	return s.Conn.Read(p)
}

func (s *socket) write(p []byte) error {
	defer s.writing.stop()
	for chunk := range slices.Chunk(p, writeChunk) {
		s.writing.start()
		if _, err := s.Write(chunk); err != nil {
			return err
		}
	}
	return nil
}

// writeFrame sends what follows the first headerBytes of frame, in one system
// call. The library would take two for any payload larger than its buffer.
// The payload goes on with the pieces in rest, which are not copied.
func (s *socket) writeFrame(op byte, frame []byte, rest ...[]byte) error {
	size := len(frame) - headerBytes
	for _, piece := range rest {
		size += len(piece)
	}
	frame = withHeader(op, size, frame)
	if held := s.held; held != nil && len(frame)+len(held) <= cap(frame) {
		frame, s.held = slices.Insert(frame, 0, held...), nil
	}
	err := s.flush()
	if err == nil {
		err = s.write(frame)
	}
	for i := 0; i < len(rest) && err == nil; i++ {
		err = s.write(rest[i])
	}
	return err
}

// hold keeps a frame back until the next [socket.writeFrame] or [socket.flush]. A system
// call is most of what a short frame costs, and two share one if the second's buffer has room.
func (s *socket) hold(op byte, frame []byte) { s.held = withHeader(op, len(frame)-headerBytes, frame) }

func (s *socket) flush() error {
	held := s.held
	if held == nil {
		return nil
	}
	s.held = nil
	return s.write(held)
}

// withHeader puts the header for a payload of this size in the room before it, and returns the frame from there.
func withHeader(op byte, size int, frame []byte) []byte {
	var header []byte
	switch {
	case size < 126:
		header = []byte{op, byte(size)}
	case size <= math.MaxUint16:
		header = binary.BigEndian.AppendUint16([]byte{op, 126}, uint16(size))
	default:
		header = binary.BigEndian.AppendUint64([]byte{op, 127}, uint64(size))
	}
	frame = frame[headerBytes-len(header):]
	copy(frame, header)
	return frame
}

func (s *socket) queuePing() { s.queueControl(&s.ping, nil) }

func (s *socket) queueControl(slot *atomic.Pointer[[]byte], payload []byte) {
	slot.Store(new(append(make([]byte, headerBytes), payload...)))
	s.due.Notify()
}

func (s *socket) writeControl() error {
	if frame := s.pong.Swap(nil); frame != nil {
		if err := s.writeFrame(opPong, *frame); err != nil {
			return err
		}
	}
	if frame := s.ping.Swap(nil); frame != nil {
		return s.writeFrame(opPing, *frame)
	}
	return nil
}

func (s *socket) writeClose(code uint16, reason string) error {
	return s.writeFrame(opClose, append(binary.BigEndian.AppendUint16(make([]byte, headerBytes), code), reason...))
}

// abort closes the connection at once. Closing TLS would first try to write.
func (s *socket) abort() {
	raw := s.Conn
	if secure, ok := raw.(interface{ NetConn() net.Conn }); ok {
		raw = secure.NetConn()
	}
	_ = raw.Close()
}

var epoch = time.Now()

// A stopwatch holds the time of its last start, or minus that of its last stop.
type stopwatch struct{ at atomic.Int64 }

func (w *stopwatch) start() { w.at.Store(int64(time.Since(epoch))) }
func (w *stopwatch) stop()  { w.at.Store(-int64(time.Since(epoch))) }

// read returns how long it has been running, or else how long it has been stopped.
func (w *stopwatch) read() (running, stopped time.Duration) {
	at := time.Duration(w.at.Load())
	if at > 0 {
		return time.Since(epoch) - at, 0
	}
	return 0, time.Since(epoch) + at
}
