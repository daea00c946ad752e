package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
)

// Centrifugo takes keys only in its server API, so a publisher posts what is
// ready as one batch there: in order for memory, and in parallel for Postgres,
// where each publish waits for a commit. Readers use WebSocket with Protobuf,
// its cheaper encoding. History is kept, but subscriptions ask for no recovery,
// which spares it a check at each delivery. Catching up pipelines pages of history.
var (
	centrifugoMemory   = centrifugoSystem("centrifugo", "Centrifugo, in memory", false)
	centrifugoPostgres = centrifugoSystem("centrifugo-pg", "Centrifugo, on Postgres", true)
)

const centrifugoPage, centrifugoPagesInFlight = 1000, 4

func centrifugoSystem(name, label string, usesPostgres bool) *system {
	return &system{
		name: name, label: label, binary: "centrifugo", module: "github.com/centrifugal/centrifugo/v6@v6.9.1",
		usesPostgres: usesPostgres, start: startCentrifugo,
	}
}

type centrifugo struct {
	trial   *trial
	address string
}

type object = map[string]any

func centrifugoConfig(address, databaseURL string) ([]byte, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	config := object{
		"http_server": object{"address": host, "port": json.Number(port)},
		"usage_stats": object{"disabled": true},
		"health":      object{"enabled": true},
		"log":         object{"level": "error"},
		"http_api":    object{"insecure": true},
		// Its queue is as long as ours, and its pings as patient as a trial is long.
		"client": object{
			"insecure": true, "queue_max_size": 8 << 20, "ping_interval": "600s", "history_max_publication_limit": centrifugoPage,
		},
		"channel": object{"without_namespace": object{"history_size": 1_000_000, "history_ttl": "1h"}},
	}
	if databaseURL != "" {
		config["broker"] = object{"enabled": true, "type": "postgres", "postgres": object{
			"dsn": databaseURL, "use_notify": true, "num_shards": 1, "outbox": object{"poll_interval": "10ms"},
		}}
	}
	return json.Marshal(config)
}

func startCentrifugo(t *trial) (server, error) {
	address, _, err := freeAddresses()
	if err != nil {
		return nil, err
	}
	config, err := centrifugoConfig(address, t.databaseURL)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(t.dir, "centrifugo.json")
	if err := os.WriteFile(path, config, 0o600); err != nil {
		return nil, err
	}
	return &centrifugo{t, address}, t.launch(&process{binary: "centrifugo", args: []string{"-c", path}, readyURL: "http://" + address + "/health"})
}

func (c *centrifugo) publisher() (*publisher, error) {
	w, err := c.trial.dial(c.address)
	if err != nil {
		return nil, err
	}
	responses := bufio.NewReader(w.conn)
	w.receive = func() error {
		response, err := http.ReadResponse(responses, nil)
		if err != nil {
			return err
		}
		body, err := readBody(response)
		w.scan(body)
		return err
	}
	var body []byte
	return c.trial.newPublisher(w, func(dst []byte, batch []message) []byte {
		body = strconv.AppendBool(append(body[:0], `{"parallel":`...), c.trial.databaseURL != "")
		body = append(body, `,"commands":[`...)
		for _, m := range batch {
			body = append(append(body, `{"publish":{"channel":"`...), m.stream...)
			body = m.appendKey(append(body, `","idempotency_key":"`...))
			body = append(append(append(body, `","data":`...), m.data...), `}},`...)
		}
		body = append(body[:len(body)-1], `]}`...)
		return fmt.Appendf(dst, "POST /api/batch HTTP/1.1\r\nHost: %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s",
			c.address, len(body), body)
	}, `offset`, `error`), nil
}

// The numbers of fields in Centrifugo's Command. A Reply has each one higher.
const connectField, subscribeField, publishField, historyField = 4, 5, 7, 10

func protoBytes(dst []byte, field protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(dst, field, protowire.BytesType), value)
}

func protoInt(dst []byte, field protowire.Number, value int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(dst, field, protowire.VarintType), uint64(value))
}

func centrifugoCommand(id int, field protowire.Number, request []byte) []byte {
	return appendFrame(nil, binaryFrame, protowire.AppendBytes(nil, protoBytes(protoInt(nil, 1, id), field, request)))
}

func (c *centrifugo) connect() (*wire, error) {
	w, err := c.trial.dial(c.address)
	if err != nil {
		return nil, err
	}
	if err := w.upgrade("/connection/websocket?format=protobuf"); err != nil {
		return nil, err
	}
	return w, w.send(centrifugoCommand(1, connectField, nil))
}

func (c *centrifugo) subscribe(channel string) (*wire, error) {
	w, err := c.connect()
	if err != nil {
		return nil, err
	}
	const id = 2
	subscribed := protowire.AppendTag(protoInt(nil, 1, id), subscribeField+1, protowire.BytesType)
	return w, w.ask(centrifugoCommand(id, subscribeField, protoBytes(nil, 1, []byte(channel))), string(subscribed))
}

func (c *centrifugo) enter(rooms []string) (*wire, func(string) error, error) {
	w, err := c.connect()
	// The id is long, so that nothing in an event can pass for a reply.
	const id, errorField = 0x7654321, 2
	reply := func(field protowire.Number) string {
		return string(protowire.AppendTag(protoInt(nil, 1, id), field, protowire.BytesType))
	}
	subscribed, published, refused := reply(subscribeField+1), reply(publishField+1), reply(errorField)
	for i := 0; i < len(rooms) && err == nil; i++ {
		err = w.ask(centrifugoCommand(id, subscribeField, protoBytes(nil, 1, []byte(rooms[i]))), subscribed, refused)
	}
	return w, func(room string) error {
		return w.ask(centrifugoCommand(id, publishField, protoBytes(protoBytes(nil, 1, []byte(room)), 2, smallData)), published, refused)
	}, err
}

func (c *centrifugo) catchUp(channel string, events int) error {
	w, err := c.connect()
	if err != nil {
		return err
	}
	defer w.close()
	const channelField, limitField, sinceField, offsetField = 1, 7, 8, 1
	asked := 0
	askForMore := func() error {
		for ; asked < events && asked-w.counted.n < centrifugoPagesInFlight*centrifugoPage; asked += centrifugoPage {
			request := protoInt(protoBytes(nil, channelField, []byte(channel)), limitField, centrifugoPage)
			request = protoBytes(request, sinceField, protoInt(nil, offsetField, asked))
			if err := w.send(centrifugoCommand(2+asked, historyField, request)); err != nil {
				return err
			}
		}
		return nil
	}
	if err := askForMore(); err != nil {
		return err
	}
	return w.expect(events, askForMore)
}

func (c *centrifugo) stored() (int, error) {
	total := 0
	for _, channel := range streamNames {
		response, err := probe.Post("http://"+c.address+"/api/history", "application/json", bytes.NewReader(fmt.Appendf(nil, `{"channel":%q}`, channel)))
		if err != nil {
			return 0, err
		}
		var reply struct{ Result struct{ Offset int } }
		if err := decodeBody(response, &reply); err != nil {
			return 0, err
		}
		total += reply.Result.Offset
	}
	return total, nil
}
