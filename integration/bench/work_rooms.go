package main

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	perCPUSecond metric = "Deliveries/CPU second"

	roomsEach, eventsToEachRoom = 10, 5
)

// A roomServer lets a client publish on the connection on which it is subscribed.
type roomServer interface {
	// enter returns once each later event of the rooms is sure to come. say returns once its event is acknowledged.
	enter(rooms []string) (w *wire, say func(room string) error, err error)
}

func roomsWorkload(s size) workload {
	clients := max(roomsEach, withinFileLimit(s.of(2000)))
	return workload{
		name: "rooms", title: "Many small rooms", bar: true, columns: append([]metric{perCPUSecond}, throughputColumns...),
		about: fmt.Sprintf("%[1]s clients are each in %[2]d of %[1]s rooms. Each publishes %[3]d events to its rooms in turn, on its own connection, "+
			"and waits for each acknowledgement. Each delivery counts as an event. Gapless is sent keys, which Centrifugo does not take from clients.",
			number(clients), roomsEach, roomsEach*eventsToEachRoom),
		cases: casesFor(chatInRooms(clients), gapless, release, centrifugoMemory),
	}
}

// seating gives each room as many members as each client has rooms, and neighbours few rooms in common.
func seating(clients int) [][]string {
	names, offsets := numberedStreams(clients), rand.New(rand.NewPCG(1, 2)).Perm(clients)[:roomsEach]
	rooms := make([][]string, clients)
	for i := range rooms {
		for _, offset := range offsets {
			rooms[i] = append(rooms[i], names[(i+offset)%clients])
		}
	}
	return rooms
}

func chatInRooms(clients int) func(*trial) (sample, error) {
	const publishedEach, receivedEach = roomsEach * eventsToEachRoom, roomsEach * roomsEach * eventsToEachRoom
	return func(t *trial) (sample, error) {
		if _, err := t.warmUp(); err != nil {
			return nil, err
		}
		rooms, wires, say := seating(clients), make([]*wire, clients), make([]func(string) error, clients)
		if err := t.each(clients, 32, func(i int) (err error) {
			wires[i], say[i], err = t.server.(roomServer).enter(rooms[i])
			return err
		}); err != nil {
			return nil, err
		}
		s, err := t.measure(func() (int, error) {
			return clients * receivedEach, t.each(clients, clients, func(i int) error {
				for n := range publishedEach {
					if err := say[i](rooms[i][n%roomsEach]); err != nil {
						return err
					}
				}
				return wires[i].expect(receivedEach, nil)
			})
		})
		if err == nil && t.hasCatalog() {
			err = t.chargeForFold(s)
		}
		if err != nil {
			return nil, err
		}
		s[perCPUSecond] = 1e6 / s[totalCPU]
		return s, nil
	}
}

// chargeForFold adds the CPU that the relay spends on the sample's events after it has delivered them.
func (t *trial) chargeForFold(s sample) error {
	return withConn(t.ctx, t.databaseURL, func(conn *pgx.Conn) error {
		before, err := t.cpu()
		if err != nil {
			return err
		}
		if err := t.awaitSQL(conn, `gapless.reached('fold') >= head_id FROM gapless.bounds`); err != nil {
			return err
		}
		after, err := t.cpu()
		for m := range after {
			spent := float64(after[m]-before[m]) / float64(time.Microsecond) / s[count]
			s[m] += spent
			s[totalCPU] += spent
		}
		return err
	})
}
