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
		"schema_version", "status", "begin_write", "append", "append_rows", "try_append", "try_rows", "page", "trim", "trim_rows",
		"drain_next", "outbox_next", "outbox_move", "outbox_missed", "outbox_adopt", "watermark_fits", "server_start", "micros",
		"broadcast", "channel", "renew_lease", "lease_holders", "reap_leases", "revocations_after", "revoke_tokens",
		// Nodes of v0.1.0 call these.
		"outbox_since", "drain", "drain_rows", "revocations_since",
	},
}

var appKind = roleKind{
	name:     "app",
	routines: []string{"schema_version", "cursor", "publish", "revoke"},
	tables:   map[string][]string{"events": {"SELECT"}, "rejected": {"SELECT", "DELETE"}},
}
