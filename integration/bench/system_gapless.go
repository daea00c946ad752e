package main

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/migrations"
)

// Gapless is spoken to over WebSocket. A publisher sends what is ready as one
// array, as the SDKs do. A subscriber does not list "sync", so the relay
// repairs any gap itself; catching up is one SUBSCRIBE.
var gapless = &system{name: "gapless", label: "Gapless", binary: "gapless", usesPostgres: true, start: startGapless}

type relay struct {
	trial     *trial
	addresses []string
	turn      atomic.Int64
	proxy     *proxy // nil unless the setup asks for one
}

func startGapless(t *trial) (server, error) {
	if _, err := migrations.Up(t.ctx, t.databaseURL, migrations.Roles{}); err != nil {
		return nil, err
	}
	return startRelays(t, "gapless")
}

func startRelays(t *trial, binary string) (server, error) {
	r, databaseURL := &relay{trial: t}, t.databaseURL
	if t.setup.proxied {
		var err error
		if r.proxy, databaseURL, err = startProxy(t.ctx, databaseURL, t.setup.delay); err != nil {
			return nil, err
		}
	}
	for range max(1, t.setup.nodes) {
		address, admin, err := freeAddresses()
		if err != nil {
			return nil, err
		}
		r.addresses = append(r.addresses, address)
		if err := t.launch(&process{
			binary:   binary,
			args:     append([]string{"serve", "--no-auth", "--listen", address, "--admin-listen", admin}, t.setup.flags...),
			env:      []string{"GAPLESS_DATABASE_URL=" + databaseURL},
			readyURL: "http://" + admin + "/readyz", adminAddress: admin,
		}); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// relay is for the workloads that only Gapless runs.
func (t *trial) relay() *relay { return t.server.(*relay) }

// connect takes the nodes in turn.
func (r *relay) connect(dialer *net.Dialer) (*wire, error) {
	w, err := r.trial.dialWith(dialer, r.addresses[int(r.turn.Add(1))%len(r.addresses)])
	if err != nil {
		return nil, err
	}
	return w, w.upgrade("/v1/ws")
}

func (r *relay) greet() (*wire, error) {
	w, err := r.connect(&net.Dialer{})
	if err != nil {
		return nil, err
	}
	return w, w.ask(appendFrame(nil, textFrame, []byte(`{"type":"HELLO"}`)), `WELCOME`, `ERROR`)
}

func (r *relay) publisher() (*publisher, error) {
	w, err := r.greet()
	if err != nil {
		return nil, err
	}
	var body []byte
	return r.trial.newPublisher(w, func(dst []byte, batch []message) []byte {
		body = body[:0]
		for _, m := range batch {
			body = strconv.AppendInt(append(body, `,{"type":"PUBLISH","ref":`...), int64(m.number), 10)
			body = append(append(body, `,"stream":"`...), m.stream...)
			body = m.appendKey(append(body, `","key":"`...))
			body = append(append(append(body, `","data":`...), m.data...), '}')
		}
		body = append(body, ']')
		body[0] = '['
		return appendFrame(dst, textFrame, body)
	}, `OK"`, `ERROR`, `duplicate`), nil
}

// follow subscribes from the given start, and reads until the subscription is live.
func (r *relay) follow(dialer *net.Dialer, stream, start string) (*wire, error) {
	w, err := r.connect(dialer)
	if err != nil {
		return nil, err
	}
	return w, w.ask(appendFrame(nil, textFrame,
		fmt.Appendf(nil, `[{"type":"HELLO"},{"type":"SUBSCRIBE","sub":1,"streams":[%q],%s}]`, stream, start)), `SYNCED`, `CLOSED`)
}

// followEach is follow with a subscription for each of the streams.
func (r *relay) followEach(streams []string, start string) (*wire, error) {
	w, err := r.connect(&net.Dialer{})
	if err != nil {
		return nil, err
	}
	frames := []byte(`[{"type":"HELLO"}`)
	for i, stream := range streams {
		frames = fmt.Appendf(frames, `,{"type":"SUBSCRIBE","sub":%d,"streams":[%q],%s}`, i+1, stream, start)
	}
	return w, w.askMany(appendFrame(nil, textFrame, append(frames, ']')), len(streams), `SYNCED`, `CLOSED`, `ERROR`)
}

func (r *relay) enter(rooms []string) (*wire, func(string) error, error) {
	w, err := r.followEach(rooms, `"from":"now"`)
	prefix, sent := r.trial.newKeyPrefix(), 0
	return w, func(room string) error {
		sent++
		frame := fmt.Appendf(nil, `{"type":"PUBLISH","ref":%d,"stream":"%s","key":"%s%d","data":%s}`, sent, room, prefix, sent, smallData)
		return w.ask(appendFrame(nil, textFrame, frame), `OK"`, `ERROR`, `CLOSED`, `duplicate`)
	}, err
}

func (r *relay) subscribe(stream string) (*wire, error) {
	return r.follow(&net.Dialer{}, stream, `"from":"now"`)
}

// subscribeNarrow is for subscribers that will stall.
func (r *relay) subscribeNarrow(n int) ([]*wire, error) {
	wires := make([]*wire, n)
	return wires, r.trial.each(n, 32, func(i int) (err error) {
		wires[i], err = r.follow(narrowDialer, oneStream[0], `"from":"now"`)
		return err
	})
}

func (r *relay) catchUp(stream string, events int) error {
	w, err := r.follow(&net.Dialer{}, stream, `"after":0`)
	if err != nil {
		return err
	}
	defer w.close()
	return w.expect(events, nil)
}

func (r *relay) stored() (n int, err error) {
	err = withConn(r.trial.ctx, r.trial.databaseURL, func(conn *pgx.Conn) error {
		return conn.QueryRow(r.trial.ctx, `SELECT count(*) FROM gapless.events`).Scan(&n)
	})
	return n, err
}

// droppedFrames adds up the series of that metric.
func (r *relay) droppedFrames() (float64, error) {
	response, err := probe.Get("http://" + r.trial.processes[0].adminAddress + "/metrics")
	if err != nil {
		return 0, err
	}
	body, err := readBody(response)
	var total float64
	for line := range strings.Lines(string(body)) {
		if strings.HasPrefix(line, "gapless_dropped_frames_total") {
			fields := strings.Fields(line)
			n, _ := strconv.ParseFloat(fields[len(fields)-1], 64)
			total += n
		}
	}
	return total, err
}
