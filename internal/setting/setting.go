// Package setting names the relay's settings in messages. A remedy should use the
// name that the operator knows: a field in a Go program, and a flag in a command.
package setting

// A Field is one of relay.Config.
type Field string

// The fields that messages name.
const (
	Database              Field = "Database"
	NotifyDatabase        Field = "NotifyDatabase"
	Migrate               Field = "Migrate"
	Authenticate          Field = "Authenticate"
	JWTSecrets            Field = "JWTSecrets"
	JWKSURL               Field = "JWKSURL"
	JWTIssuer             Field = "JWTIssuer"
	JWTAudience           Field = "JWTAudience"
	JWTClaim              Field = "JWTClaim"
	StoredGrants          Field = "StoredGrants"
	NoAuth                Field = "NoAuth"
	AllowOrigins          Field = "AllowOrigins"
	AllowHosts            Field = "AllowHosts"
	Console               Field = "Console"
	Retention             Field = "Retention"
	SyncedInterval        Field = "SyncedInterval"
	PresenceGrace         Field = "PresenceGrace"
	Drain                 Field = "Drain"
	Memory                Field = "Memory"
	SendBuffer            Field = "SendBuffer"
	MaxEventSize          Field = "MaxEventSize"
	MaxConnections        Field = "MaxConnections"
	MaxSubjectConnections Field = "MaxSubjectConnections"
	PublishRate           Field = "PublishRate"
	HTTPBudget            Field = "HTTPBudget"
	MaxHelloSize          Field = "MaxHelloSize"
	HelloTimeout          Field = "HelloTimeout"
	BodyTimeout           Field = "BodyTimeout"
	PongTimeout           Field = "PongTimeout"
	WriteTimeout          Field = "WriteTimeout"
)

// Names gives the operator's name for a field, or "" if they cannot set it.
// Nil gives the names in Go.
type Names func(field string) string

// Of returns the name of a field.
func (n Names) Of(field Field) string {
	if n == nil {
		return "Config." + string(field)
	}
	return n(string(field))
}
