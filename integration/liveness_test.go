package integration

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	"golang.org/x/sync/errgroup"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

// beatInterval leaves a busy machine 1.5 s, six intervals, to send a heartbeat.
const beatInterval = 250 * time.Millisecond

func dialWithHeartbeat(t *testing.T, relay *harness.Relay) *harness.Client {
	t.Helper()
	return harness.Dial(t, relay.Addr).Hello(protocol.Frame{HeartbeatMS: beatInterval.Milliseconds()})
}

func TestSixSilentIntervalsCloseTheConnection(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	client := dialWithHeartbeat(t, relay)
	var lastSent time.Time
	for i := range 16 {
		time.Sleep(beatInterval)
		if lastSent = time.Now(); i < 8 {
			client.RoundTrip()
		} else {
			client.PublishEphemeral("a", `"any frame is a sign of life"`)
		}
	}
	client.ExpectClose(protocol.CloseSilent)
	if silence := time.Since(lastSent); silence < 6*beatInterval {
		t.Errorf("closed after %s of silence, want at least %s", silence, 6*beatInterval)
	}
	relay.WaitForMetric(connectionsGauge, 0)
}

func TestClientWithoutHeartbeatLivesByItsPongs(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, "--pong-timeout", "2s")
	answering := relay.Client()
	answering.Follow(1, "a")
	var reading errgroup.Group
	reading.Go(func() error {
		_, err := readUntil(answering, func(*protocol.Frame) bool { return true })
		return err
	})

	// It outlasts two clients in a row that answer no ping.
	for range 2 {
		mute := relay.Client()
		mute.IgnorePings = true
		mute.ExpectClose(protocol.CloseSilent)
	}
	relay.Client().Publish("a", "1")
	if err := reading.Wait(); err != nil {
		t.Fatal(err)
	}
}

func TestTimeoutsFreeAVanishedClientsSlot(t *testing.T) {
	t.Parallel()
	// The other timeout keeps its default, which is longer than the test waits.
	for _, flag := range []string{"--pong-timeout", "--write-timeout"} {
		t.Run(flag, func(t *testing.T) {
			t.Parallel()
			relay := harness.NewRelay(t, flag, "2s")
			publisher := relay.Client()
			publisher.PublishMany("a", jsonOfSize(512<<10), 12)
			publisher.Cut()

			proxy := harness.NewProxy(t, relay.Addr)
			client := harness.Dial(t, proxy.Addr).Hello(protocol.Frame{})
			client.Subscribe(subscribeFrame(1, 0, "a"))
			proxy.BlackHole()
			relay.WaitForMetric(connectionsGauge, 0)
			relay.WaitForMetric(subscriptionsGauge, 0)
		})
	}
}

func TestWriteTimeoutClosesWith1013(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, "--write-timeout", "1s")
	relay.Client().PublishMany("a", jsonOfSize(512<<10), 12)

	// The close frame can be read only for 2 s after the timeout, which nothing
	// outside shows. A reader that woke too early or too late tries again.
	var err error
	for range 10 {
		client := relay.Client()
		client.Subscribe(subscribeFrame(1, 0, "a"))
		time.Sleep(1700 * time.Millisecond)
		_, err = readUntil(client, func(event *protocol.Frame) bool { return event.ID == 12 })
		if client.Cut(); websocket.CloseStatus(err) != -1 {
			break
		}
	}
	if websocket.CloseStatus(err) != protocol.CloseTryAgain {
		t.Errorf("reading after a stall ended with the error %v, want close code 1013", err)
	}
}

// A slowed sender has more in flight than it may, so its pongs and heartbeats
// wait in the socket behind publishes that the relay is not reading.
func TestSlowedSenderIsNotClosedForSilence(t *testing.T) {
	t.Parallel()
	proxy, proxiedURL := harness.ProxyDatabase(t, harness.NewDatabase(t))
	relay := harness.StartRelay(t, proxiedURL, "--pong-timeout", "1500ms")
	proxy.OnLink(func(link *harness.Link) { link.Hold(harness.ToServer) })
	proxy.Hold(harness.ToServer)

	var healed atomic.Bool
	var senders errgroup.Group
	// overfill sends publishes and then a HEARTBEAT, and counts the heartbeats
	// that come while the database is unreachable.
	overfill := func(client *harness.Client, count int, data string) *int {
		early := new(int)
		senders.Go(func() error {
			for _, ref := range idRange(1, int64(count)) {
				if err := client.Write(publishFrame(ref, "a", data)); err != nil {
					return err
				}
			}
			return client.Write(protocol.Frame{Type: protocol.TypeHeartbeat})
		})
		senders.Go(func() error {
			for answered := 0; answered < count; {
				switch frame, err := client.Read(); {
				case err != nil:
					return fmt.Errorf("after %d of %d answers: %w", answered, count, err)
				case frame.Type == protocol.TypeOK:
					answered++
				case frame.Type != protocol.TypeHeartbeat:
					return fmt.Errorf("got %s, want OK", harness.Show(frame))
				case !healed.Load():
					*early++
				}
			}
			return nil
		})
		return early
	}
	pinged := relay.Client()
	limits := pinged.Welcome.Limits
	overCount := overfill(pinged, limits.MaxInFlight+10, "1")
	overBytes := overfill(relay.Client(), limits.MaxInFlightBytes/(256<<10)+2, jsonOfSize(256<<10))
	unasked := overfill(dialWithHeartbeat(t, relay), limits.MaxInFlight+10, "1")

	time.Sleep(4 * time.Second) // Over twice either timeout, and well within the 10 s that an outage may last.
	healed.Store(true)
	proxy.OnLink(nil)
	proxy.Heal()
	if err := senders.Wait(); err != nil {
		t.Fatal(err)
	}
	if *overCount+*overBytes > 0 {
		t.Errorf("the relay read on past max_in_flight (%d answers) or max_in_flight_bytes (%d)", *overCount, *overBytes)
	}
	if *unasked == 0 {
		t.Error("a slowed client that announced a heartbeat was sent none")
	}
}
