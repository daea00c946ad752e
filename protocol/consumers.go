package protocol

import (
	"crypto/sha256"
	"math"
)

// FeatureConsumers is listed by a relay that answers CONSUME.
const FeatureConsumers = "consumers"

// Frames that a worker sends.
const (
	TypeConsume Type = "CONSUME"
	TypeAck     Type = "ACK"
	TypeNack    Type = "NACK"
	TypeRelease Type = "RELEASE"
	TypeAlive   Type = "ALIVE"
	TypeStop    Type = "STOP"
)

// Frames that a worker is sent, beside ERASED and CLOSED.
const (
	TypeConsuming Type = "CONSUMING"
	TypeAssigned  Type = "ASSIGNED"
	TypeJob       Type = "JOB"
	TypeRevoke    Type = "REVOKE"
)

const maxPartitions = 256

// PartitionOf returns which of a consumer's partitions has the stream's events.
func PartitionOf(stream string, partitions int) int {
	sum := sha256.Sum256([]byte(stream))
	return (int(sum[0])<<16 | int(sum[1])<<8 | int(sum[2])) % partitions
}

func consumerFieldsOf(t Type) (required, optional fieldSet) {
	const held = fieldSub | fieldPartition | fieldReceipt
	switch t {
	case TypeJob:
		return fieldSub | fieldPartition | eventFields, fieldFrom | fieldFinal | fieldAttempt
	case TypeAck:
		return held | fieldID, 0
	case TypeNack:
		return held | fieldID, fieldMessage
	case TypeAssigned, TypeRelease:
		return held, 0
	case TypeConsume:
		return fieldSub | fieldName | fieldStreams, fieldFrom | fieldAfter | fieldAfterTS | fieldPartitions | fieldMaxAttempts
	case TypeConsuming:
		return fieldSub | fieldPartitions, 0
	case TypeRevoke:
		return fieldSub | fieldPartition, fieldLost
	case TypeAlive:
		return fieldSub, 0
	case TypeStop:
		return fieldRef | fieldSub, 0
	}
	return 0, 0
}

func (f *Frame) appendConsumerFields(dst []byte) []byte {
	switch f.Type {
	case TypeJob:
		dst = appendOptionalInt(appendInt(dst, "partition", f.Partition), "attempt", f.Attempt)
		dst = f.Event().appendFields(append(dst, ','))
	case TypeAssigned, TypeRelease, TypeAck, TypeNack:
		dst = appendText(appendInt(dst, "partition", f.Partition), "receipt", f.Receipt)
		dst = appendOptionalText(appendOptionalInt(dst, "id", f.ID), "message", f.Message)
	case TypeConsume:
		dst = appendTexts(appendText(dst, "name", f.Name), "streams", f.Streams)
		dst = appendAfter(appendOptionalText(dst, "from", f.From), f.After)
		dst = appendOptionalInt(appendOptionalInt(dst, "partitions", f.Partitions), "max_attempts", f.MaxAttempts)
	case TypeConsuming:
		dst = appendInt(dst, "partitions", f.Partitions)
	case TypeRevoke:
		dst = appendFlag(appendInt(dst, "partition", f.Partition), "lost", f.Lost)
	}
	return dst
}

func (d *decoder) readConsumerField(field fieldSet, v value) (err error) {
	f := &d.frame
	switch field {
	case fieldPartition:
		f.Partition, err = v.asInt(0, maxPartitions-1)
	case fieldReceipt:
		f.Receipt, err = v.asString()
	case fieldAttempt:
		f.Attempt, err = v.asInt(1, math.MaxInt32)
	case fieldName:
		f.Name, err = v.asString()
	case fieldPartitions:
		f.Partitions, err = v.asInt(1, maxPartitions)
	case fieldMaxAttempts:
		f.MaxAttempts, err = v.asInt(1, math.MaxInt32)
	case fieldLost:
		f.Lost, err = v.asBool()
	}
	return err
}
