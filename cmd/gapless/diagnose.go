package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/gapless-relay/gapless/internal/consumeradmin"
	"github.com/gapless-relay/gapless/migrations"
	"github.com/gapless-relay/gapless/store"
)

const (
	// maxOutboxAge spans many polls, so a running relay would have emptied the outbox.
	maxOutboxAge = 10 * time.Second
	// appendTimeout is how long an append may wait for the lock.
	appendTimeout = 10 * time.Second
	// maxQueueUsage is about 80 MB of the notification queue. A listener that is
	// still reading never falls that far behind.
	maxQueueUsage = 0.01
)

// A warning is something that weakens a promise. Scripts rely on its name.
type warning struct {
	Name    string `json:"name"`
	Problem string `json:"problem"`
	Remedy  string `json:"remedy"`
}

// diagnose never returns nil, which JSON would show as null.
func diagnose(status store.Status, notifyErr error) []warning {
	return append([]warning{}, slices.Concat(
		diagnoseBacklog(status), diagnoseNotifications(status, notifyErr), diagnoseQueue(status), diagnoseClock(status), diagnoseReadOnly(status),
		diagnoseDisabledSettings(status), diagnoseStandby(status), diagnoseCommit(status), diagnoseTimeout(status),
	)...)
}

func diagnoseUpgrade(schema migrations.Status) []warning {
	if !schema.Unfinished() {
		return nil
	}
	return []warning{{"unfinished_upgrade", unfinishedProblem, unfinishedRemedy}}
}

func diagnoseConsumers(dangers []consumeradmin.Danger) (found []warning) {
	const namesShown = 10
	var expired, behind []string
	for _, d := range dangers {
		if d.Expired {
			expired = append(expired, d.Name)
		} else {
			behind = append(behind, d.Name)
		}
	}
	if len(expired) > 0 {
		found = append(found, warning{"consumer_expired",
			fmt.Sprintf("These consumers have stopped, because events were removed before they handled them: %s.", firstFew(expired, namesShown)),
			"Make up for those events, run `gapless consumers reset NAME --to earliest`, and start the workers again."})
	}
	if len(behind) > 0 {
		worst, limit := dangers[len(expired)], "a running node's --retention"
		if worst.Rule != "" {
			limit = "the rule of " + quoteIfUnclear(worst.Rule)
		}
		found = append(found, warning{"consumer_behind",
			fmt.Sprintf("Retention may soon overtake these consumers: %s. The first one's waiting events on %s have used %.0f%% of what %s allows.",
				firstFew(behind, namesShown), quoteIfUnclear(worst.Stream), 100*worst.Share, limit),
			"See what holds them up with `gapless consumers`. Start or add workers, keep the events for longer with `gapless retention set`, or delete a consumer that is no longer used."})
	}
	return found
}

func diagnoseBacklog(status store.Status) (found []warning) {
	if status.OutboxAge > maxOutboxAge {
		found = append(found, warning{"outbox", "SQL publishes are not reaching the log.",
			"Start a relay on this database, or see why the running ones cannot write: /readyz and their logs say."})
	}
	if status.Rejected > 0 {
		found = append(found, warning{"rejected", "Some SQL publishes reused a key with other data or another sender, and were not stored.",
			"As the application's role, read gapless.rejected, publish what is still wanted under new keys, and delete its rows."})
	}
	return found
}

func diagnoseNotifications(status store.Status, notifyErr error) []warning {
	if notifyErr == nil {
		return nil
	}
	remedy := "Give the database's direct address, not a pooler's, as --notify-url, both here and to serve."
	if status.QueueUsage >= maxQueueUsage {
		remedy = "Free the notification queue first."
	}
	return []warning{{"notifications",
		fmt.Sprintf("Notifications do not arrive (%v), so events wait for a poll, and ephemeral ones do not cross nodes.", rootCause(notifyErr)),
		remedy}}
}

func diagnoseQueue(status store.Status) []warning {
	if status.QueueUsage < maxQueueUsage {
		return nil
	}
	suspects := "It is a session of pg_stat_activity, in any database, that has run LISTEN and now waits in ClientWrite or is idle in a transaction"
	if len(status.StuckBackends) > 0 {
		suspects = fmt.Sprint("The clients of these process ids are not reading: ", status.StuckBackends)
	}
	return []warning{{"notification_queue",
		fmt.Sprintf("The server's notification queue is %.0f%% full, because a listener has stopped reading. "+
			"At 50%% Gapless stops notifying, and at 100%% every commit that notifies fails.", 100*status.QueueUsage),
		"End that listener with pg_terminate_backend(pid). " + suspects + "."}}
}

func diagnoseClock(status store.Status) []warning {
	if status.LogAhead <= time.Minute {
		return nil
	}
	return []warning{{"clock",
		fmt.Sprintf("The newest event is dated %s, which is ahead of the database's clock. Times in the log never go back, "+
			"so --retention removes no new event until after then.", time.UnixMicro(status.Head.TS).UTC().Format(time.RFC3339)),
		"Correct the database's clock if it is wrong now. Until it catches up, remove old events with `gapless trim --through ID`."}}
}

func diagnoseReadOnly(status store.Status) []warning {
	if status.Settings["default_transaction_read_only"] != "on" {
		return nil
	}
	return []warning{{"read_only", "The database is read-only (default_transaction_read_only is on), so nothing can be published.",
		"Hosts do this when the disk is nearly full. Add space, or free some with `gapless trim`, which still works. Then turn the setting off."}}
}

func diagnoseDisabledSettings(status store.Status) (found []warning) {
	const corruption = "a power cut can lose acknowledged events and corrupt the database"
	for _, setting := range []struct{ name, consequence string }{
		{"fsync", corruption},
		{"full_page_writes", corruption + ", unless the file system rules out partial writes"},
		{"autovacuum", "the space of trimmed events and of the outbox is not reused"},
	} {
		if status.Settings[setting.name] == "off" {
			found = append(found, warning{setting.name, fmt.Sprintf("%s is off, so %s.", setting.name, setting.consequence),
				fmt.Sprintf("ALTER SYSTEM SET %s = on; SELECT pg_reload_conf();", setting.name)})
		}
	}
	return found
}

func wantsStandby(status store.Status) bool {
	return status.Settings["synchronous_standby_names"] != ""
}

func diagnoseStandby(status store.Status) []warning {
	switch {
	case !wantsStandby(status):
		return []warning{{"no_standby", "There is no synchronous standby, so acknowledged events can be lost with this server.",
			"Add a standby and name it in synchronous_standby_names, unless your host replicates the disk itself."}}
	case status.Standbys == 0:
		return []warning{{"standby_away", "No synchronous standby is connected, so no publish is acknowledged.",
			"Bring it back, or accept the risk and empty synchronous_standby_names."}}
	}
	return nil
}

func diagnoseCommit(status store.Status) []warning {
	var consequence string
	level := status.Settings["synchronous_commit"]
	switch {
	case level == "off": // which relays override for themselves
		consequence = "a crash can lose a transaction that called gapless.publish, with its events"
	case level == "local" && wantsStandby(status):
		consequence = "events are acknowledged before the standby has them"
	case level == "remote_write" && wantsStandby(status):
		consequence = "events are acknowledged before they are on the standby's disk"
	default:
		return nil
	}
	return []warning{{"synchronous_commit", fmt.Sprintf("synchronous_commit is %s, so %s.", level, consequence),
		"For each role that publishes or serves: ALTER ROLE name SET synchronous_commit = on;"}}
}

func diagnoseTimeout(status store.Status) []warning {
	var consequence string
	timeout, _ := time.ParseDuration(status.Settings["statement_timeout"] + "ms") // Postgres gives a number
	switch {
	case timeout > 0 && timeout < appendTimeout:
		consequence = "an append that takes longer is cancelled each time that it is tried"
	case timeout > 0 && wantsStandby(status):
		consequence = "it can end the wait for the standby, and show subscribers events that a failover takes back"
	default:
		return nil
	}
	return []warning{{"statement_timeout", fmt.Sprintf("statement_timeout is %v for this role. A relay cannot turn it off through a pooler, and there %s.", timeout, consequence),
		"For the relay's role: ALTER ROLE name SET statement_timeout = 0; then restart the relays."}}
}
