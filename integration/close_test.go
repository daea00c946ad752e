package integration

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

// The first byte of a final WebSocket frame of each kind.
const textFrame, closeFrame, pingFrame, unknownFrame = 0x81, 0x88, 0x89, 0x83

// clientFrame takes a payload of under 126 bytes, and masks it with zeros.
func clientFrame(kind byte, payload string) string {
	return string([]byte{kind, 0x80 | byte(len(payload)), 0, 0, 0, 0}) + payload
}

func readFrame(r *bufio.Reader) (kind byte, payload []byte, err error) {
	var header [2]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, nil, err
	}
	size := uint64(header[1])
	if extra := map[uint64]int{126: 2, 127: 8}[size]; extra > 0 {
		var long [8]byte
		if _, err := io.ReadFull(r, long[8-extra:]); err != nil {
			return 0, nil, err
		}
		size = binary.BigEndian.Uint64(long[:])
	}
	payload = make([]byte, size)
	_, err = io.ReadFull(r, payload)
	return header[0], payload, err
}

// closeWhileBusy sends a last frame in the middle of a replay, and checks how the relay ends.
// It uses a bare socket, since a WebSocket library reads nothing after a close frame.
func closeWhileBusy(address, last string, wantCode uint16) error {
	conn, err := net.DialTimeout("tcp", address, harness.Patience)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(harness.Patience)) // a dead socket fails below
	r := bufio.NewReader(conn)
	_, err = fmt.Fprintf(conn, "GET /v1/ws HTTP/1.1\r\nHost: %s\r\n%s\r\n\r\n", address, strings.Join(upgradeHeaders, "\r\n"))
	for line := ""; err == nil && line != "\r\n"; {
		line, err = r.ReadString('\n')
	}
	if err == nil {
		_, err = io.WriteString(conn, clientFrame(textFrame, `[{"type":"HELLO"},{"type":"SUBSCRIBE","sub":1,"streams":["a"],"from":"earliest"}]`))
	}
	var kind byte
	var payload []byte
	for err == nil && !strings.Contains(string(payload), `"EVENT"`) {
		_, payload, err = readFrame(r)
	}
	if err == nil {
		// The pings keep the relay's writer busy too, should the replay be over.
		_, err = io.WriteString(conn, strings.Repeat(clientFrame(pingFrame, ""), 200)+last)
	}
	for err == nil && kind != closeFrame {
		kind, payload, err = readFrame(r)
	}
	if err != nil {
		return fmt.Errorf("got no close frame: %w", err)
	} else if len(payload) < 2 || binary.BigEndian.Uint16(payload) != wantCode {
		return fmt.Errorf("the close frame holds %q, want the code %d", payload, wantCode)
	}
	if rest, err := io.ReadAll(r); len(rest) > 0 {
		return fmt.Errorf("the close frame was followed by %.40q, want the end", rest)
	} else if err != nil {
		return fmt.Errorf("the socket did not end cleanly after the close frame: %w", err)
	}
	return nil
}

func TestNothingFollowsTheCloseFrameOfABusySocket(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	relay.Client().PublishMany("a", jsonOfSize(2<<10), 500)
	var clients sync.WaitGroup
	for last, code := range map[string]uint16{clientFrame(closeFrame, "\x03\xe8"): 1000, clientFrame(unknownFrame, ""): 1002} {
		for range 2 {
			clients.Go(func() {
				for range 100 {
					if err := closeWhileBusy(relay.Addr, last, code); err != nil {
						t.Error(err)
					}
				}
			})
		}
	}
	clients.Wait()
	relay.WaitForMetric("gapless_connections", 1)
}
