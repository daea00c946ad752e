package main

import (
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/internal/consumeradmin"
	"github.com/gapless-relay/gapless/migrations"
	"github.com/gapless-relay/gapless/store"
)

func TestEachWeaknessGetsOneDocumentedWarning(t *testing.T) {
	type settings = map[string]string
	var given []string
	for _, c := range []struct {
		want        string
		changed     settings
		status      store.Status
		standbyDown bool
		notifyErr   error
	}{
		{status: store.Status{Outbox: 5, OutboxAge: time.Second}},
		{want: "outbox", status: store.Status{Outbox: 1, OutboxAge: time.Minute}},
		{want: "rejected", status: store.Status{Rejected: 1}},
		{want: "notifications", notifyErr: errors.New("silence")},
		{status: store.Status{QueueUsage: 0.001, LogAhead: time.Second}},
		{want: "notification_queue", status: store.Status{QueueUsage: 0.2}},
		{want: "clock", status: store.Status{LogAhead: time.Hour}},
		{want: "read_only", changed: settings{"default_transaction_read_only": "on"}},
		{want: "fsync", changed: settings{"fsync": "off"}},
		{want: "full_page_writes", changed: settings{"full_page_writes": "off"}},
		{want: "autovacuum", changed: settings{"autovacuum": "off"}},
		{want: "standby_away", standbyDown: true},
		{changed: settings{"synchronous_commit": "remote_apply"}},
		{want: "synchronous_commit", changed: settings{"synchronous_commit": "off"}},
		{want: "synchronous_commit", changed: settings{"synchronous_commit": "local"}},
		{want: "synchronous_commit", changed: settings{"synchronous_commit": "remote_write"}},
		{want: "statement_timeout", changed: settings{"statement_timeout": "60000"}},
		{want: "no_standby", changed: settings{"synchronous_standby_names": "", "synchronous_commit": "local", "statement_timeout": "60000"}},
		{want: "no_standby statement_timeout", changed: settings{"synchronous_standby_names": "", "statement_timeout": "500"}},
	} {
		c.status.Settings = settings{"fsync": "on", "synchronous_commit": "on", "synchronous_standby_names": "*", "statement_timeout": "0"}
		if maps.Copy(c.status.Settings, c.changed); !c.standbyDown {
			c.status.Standbys = 1
		}
		var names []string
		for _, w := range diagnose(c.status, c.notifyErr) {
			names = append(names, w.Name)
		}
		if got := strings.Join(names, " "); got != c.want {
			t.Errorf("%+v got the warnings %q, want %q", c.status, got, c.want)
		}
		given = append(given, names...)
	}
	for _, w := range append(diagnoseUpgrade(migrations.Status{Version: 18, Latest: 18}), diagnoseConsumers([]consumeradmin.Danger{{Expired: true}, {Share: 0.5}})...) {
		given = append(given, w.Name)
	}
	firstCells := captures(`\n\| ([^|]+)`, table(t, "docs/operations.md", "Warning"))
	wantSameSet(t, "warnings", captures(spanPattern, strings.Join(firstCells, "")), given)
}
