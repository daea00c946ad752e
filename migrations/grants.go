package migrations

// A roleKind lists what one kind of role may do, beside using the schema. Every
// [Up] gives this to each role that was ever named, and takes all else away.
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
		"schema_version", "begin_write", "append", "append_rows", "page", "outbox_since", "drain", "drain_rows",
		"channel", "broadcast", "trim", "trim_rows", "revocations_since", "status",
	},
}

var appKind = roleKind{
	name:     "app",
	routines: []string{"schema_version", "cursor", "publish", "revoke"},
	tables:   map[string][]string{"events": {"SELECT"}, "rejected": {"SELECT", "DELETE"}},
}
