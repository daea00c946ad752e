package main

import "time"

// A system is a server with one choice of settings.
type system struct {
	name, label string
	// module is where a peer is built from, with its version.
	module string
	// binary is the name of the program, if it has one.
	binary       string
	usesPostgres bool
	start        func(*trial) (server, error)
}

// A server is a running system, and the way to speak to it.
type server interface {
	// publisher opens a connection for durable publishes with keys.
	publisher() (*publisher, error)
	// subscribe returns once each later event of the stream is sure to come.
	subscribe(stream string) (*wire, error)
	// catchUp connects and reads a stream from its start.
	catchUp(stream string, events int) error
	// stored asks how many events there are in all.
	stored() (int, error)
}

// A setup says how a case departs from one relay with the default settings.
type setup struct {
	nodes int
	flags []string
	limit time.Duration // instead of trialLimit
	// proxied puts a proxy before Postgres, which counts queries and holds each reply for delay.
	proxied bool
	delay   time.Duration
}

var systems = []*system{gapless, release, jetStreamSync, jetStreamLazy, centrifugoMemory, centrifugoPostgres}

func systemNames() []string {
	names := []string{"all", plainInsert.name}
	for _, s := range systems {
		names = append(names, s.name)
	}
	return names
}
