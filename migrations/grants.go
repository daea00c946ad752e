package migrations

// A roleKind lists what one kind of role may do, beside using the schema. Every
// [Up] grants this to each role that was ever named, and revokes all else.
type roleKind struct {
	// name is this kind's column in gapless.named_roles.
	name string
	// routines may be run, in all their overloads.
	routines []string
	// tables has the privileges on each table or view.
	tables map[string][]string
}

var relayKind = roleKind{
	name: "relay",
	routines: []string{
		"schema_version", "status", "begin_write", "append_events", "append_batch", "try_append", "try_rows", "read_page",
		"drain_next", "outbox_next", "outbox_take", "outbox_missed", "outbox_adopt", "settled_deadline", "watermark_fits", "server_start", "micros",
		"broadcast", "channel", "renew_lease", "lease_holders", "reap_leases", "revocations_after", "revoke_tokens",
		"upgrade_finished", "begin_removal", "trim_log", "raise_floor", "upkeep_due", "upkeep", "upkeep_step",
		"unnoticed_erases", "list_streams", "count_events", "request_erase", "queue_erase", "erase_progress", "preview_erase",
		"position_before", "final_event", "finals_used", "load_grants",
		"change_presence", "presence_batch", "presence_due", "sweep_presence", "presence_sweep", "read_roster",
		"open_consumer", "find_consumer", "change_consumers", "consumers_batch", "survey_consumers", "consumer_figures",
		"consumer_names", "describe_consumers", "read_parked", "note_retention", "endangered_consumers",
		"note_node", "open_inquiry", "unanswered_inquiries", "answer_inquiry", "read_inquiry", "close_inquiry",
		// The command "streams" calls this.
		"matches",
		// Nodes of v0.1.0 call these.
		"append", "append_rows", "page", "trim", "trim_rows", "outbox_since", "drain", "drain_rows", "revocations_since",
	},
	tables: map[string][]string{"streams": {"SELECT"}, "retention": {"SELECT"}, "consumers": {"SELECT"}},
}

var appKind = roleKind{
	name: "app",
	routines: []string{
		"schema_version", "cursor", "publish", "revoke", "erase", "set_retention", "unset_retention", "allow", "disallow", "escape",
		"ack", "reset_consumer", "delete_consumer", "remake_consumer", "consumer_figures", "partition_of",
		// The commands "erase" and "retention" call these.
		"begin_write", "request_erase", "queue_erase", "erase_progress", "preview_erase", "preview_retention",
		// The command "consumers" calls these.
		"consumer_names", "describe_consumers", "read_parked",
		// The command "streams" calls this.
		"matches",
	},
	tables: map[string][]string{
		"events": {"SELECT"}, "streams": {"SELECT"}, "retention": {"SELECT"}, "grants": {"SELECT"}, "presence": {"SELECT"},
		"consumers": {"SELECT"}, "parked": {"SELECT"}, "rejected": {"SELECT", "DELETE"},
	},
}
