package protocol

import "math/bits"

// A fieldSet has a bit for each field that a frame can carry.
type fieldSet uint64

// These are in the order of fieldNames.
const (
	fieldType fieldSet = 1 << iota
	fieldRef
	fieldSub
	fieldID
	fieldTS
	fieldStream
	fieldData
	fieldFrom
	fieldKey
	fieldEphemeral
	fieldDuplicate
	fieldToken
	fieldFeatures
	fieldHeartbeatMS
	fieldConn
	fieldLimits
	fieldStreams
	fieldAfter
	fieldAfterTS
	fieldLast
	fieldMaxBytes
	fieldBefore
	fieldReverse
	fieldLimit
	fieldEvents
	fieldMore
	fieldNext
	fieldNextTS
	fieldReason
	fieldDropped
	fieldCode
	fieldMessage
	fieldSkipRemoved
	fieldIDs
	fieldThrough
	fieldErased
	fieldSkipped
	fieldAfterStream
	fieldList
	fieldNextStream
	fieldExpect
	fieldFinal
	fieldLatest
	fieldSince
	fieldNewest
	fieldAllowed
	fieldAdded
	fieldRemoved
	fieldReset
	fieldSession
	fieldMember
	fieldAfterMember
	fieldMembers
	fieldCount
	fieldPartition
	fieldReceipt
	fieldAttempt
	fieldName
	fieldPartitions
	fieldMaxAttempts
	fieldLost

	eventFields = fieldID | fieldTS | fieldStream | fieldData
	// These say where a subscription or a page of history starts, and what it leaves out.
	readFields = fieldAfter | fieldAfterTS | fieldSince | fieldLatest | fieldSkipRemoved | fieldAllowed
	// A notice has these, and one of fieldIDs and fieldThrough.
	noticeFields = fieldID | fieldTS | fieldStream
)

// fieldNames has the frequent fields first, because it is searched in order.
var fieldNames = [...]string{
	"type", "ref", "sub", "id", "ts", "stream", "data", "from", "key", "ephemeral", "duplicate",
	"token", "features", "heartbeat_ms", "conn", "limits",
	"streams", "after", "after_ts", "last", "max_bytes", "before", "reverse", "limit",
	"events", "more", "next", "next_ts", "reason", "dropped", "code", "message",
	"skip_removed", "ids", "through", "erased", "skipped", "after_stream", "list", "next_stream",
	"expect", "final", "latest", "since", "newest",
	"allowed", "added", "removed", "reset",
	"session", "member", "after_member", "members", "count",
	"partition", "receipt", "attempt", "name", "partitions", "max_attempts", "lost",
}

func fieldNamed(name []byte) fieldSet {
	for i := range fieldNames {
		if fieldNames[i] == string(name) {
			return 1 << i
		}
	}
	return 0
}

func (set fieldSet) first() string { return fieldNames[bits.TrailingZeros64(uint64(set))] }

// fieldsOf returns the fields that a frame of this type must and may carry.
func fieldsOf(t Type) (required, optional fieldSet) {
	switch t {
	case TypeEvent:
		required, optional = fieldSub|eventFields, fieldFrom|fieldFinal
	case TypePublish:
		required, optional = fieldRef|fieldStream|fieldData, fieldKey|fieldEphemeral|fieldExpect|fieldFinal
	case TypeOK:
		required, optional = fieldRef, fieldID|fieldTS|fieldDuplicate|fieldMember
	case TypeHello:
		optional = fieldToken | fieldFeatures | fieldHeartbeatMS
	case TypeWelcome:
		optional = fieldConn | fieldFeatures | fieldLimits
	case TypeSubscribe:
		required, optional = fieldSub|fieldStreams, readFields|fieldLast|fieldFrom|fieldMaxBytes
	case TypeSync:
		required, optional = fieldSub|fieldAfter, fieldAfterTS|fieldMaxBytes
	case TypeUnsubscribe:
		required = fieldSub
	case TypeHistory:
		required, optional = fieldRef|fieldStreams, readFields|fieldBefore|fieldReverse|fieldLimit
	case TypeAuth:
		required = fieldRef | fieldToken
	case TypeError:
		required, optional = fieldCode, fieldRef|fieldMessage|fieldNewest
	case TypePage:
		required, optional = fieldRef|fieldMore|fieldNext, fieldEvents|fieldNextTS|fieldErased|fieldSkipped
	case TypeSubscribed, TypeSynced, TypeSkipped, TypeProgress:
		required, optional = fieldSub|fieldID, fieldTS
	case TypeSyncRequired:
		required, optional = fieldSub|fieldAfter|fieldReason, fieldAfterTS|fieldDropped
	case TypeClosed:
		required, optional = fieldSub|fieldCode, fieldMessage
	case TypeErase:
		required, optional = fieldRef|fieldStream, fieldID
	case TypeErased:
		required, optional = fieldSub|noticeFields, fieldIDs|fieldThrough
	case TypeAccess:
		required, optional = fieldSub|fieldID, fieldTS|fieldAdded|fieldRemoved|fieldReset
	case TypeJoin:
		required, optional = fieldRef|fieldStream|fieldSession, fieldData|fieldMember
	case TypeLeave:
		required, optional = fieldRef|fieldStream|fieldSession, fieldMember
	case TypeMembers:
		required, optional = fieldRef|fieldStream, fieldAfterMember|fieldLimit
	case TypeRoster:
		required, optional = fieldRef|fieldMembers|fieldCount|fieldMore|fieldID, fieldTS
	case TypeBehind:
		required = fieldStreams | fieldTS | fieldSince
	case TypeStreams:
		required, optional = fieldRef|fieldStreams, fieldAfterStream|fieldLimit
	case TypeStreamList:
		required, optional = fieldRef|fieldList|fieldMore, fieldNextStream
	default:
		required, optional = consumerFieldsOf(t)
	}
	return required | fieldType, optional
}
