package store

import "github.com/gapless-relay/gapless/internal/consumeradmin"

// ConsumerAdmin lists, resets and deletes consumers. It is for this module's own packages.
func (s *Store) ConsumerAdmin() consumeradmin.Client {
	return consumeradmin.Client{Lane: s.lanes.history}
}

// MonitorConsumers starts a monitor, which the caller must close. It is for this module's own packages.
// It takes turns with the upkeep, so it needs no connection of its own.
func (s *Store) MonitorConsumers() *consumeradmin.Monitor {
	return consumeradmin.StartMonitor(consumeradmin.Client{Lane: s.lanes.upkeep}.Each, func(err error) {
		s.logBackgroundFailure(err, "the consumers' figures could not be read for the metrics; retrying")
	})
}
