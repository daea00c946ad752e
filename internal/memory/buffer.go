package memory

import (
	"context"
	"io"
	"math/bits"
	"sync"
)

const (
	minBuffer = 1 << 10
	// firstRead is how much of a message is read without asking. Small requests thus
	// never wait behind large ones, at a cost that is small beside the connection's own.
	firstRead = 4 << 10
)

// pools has one for each power of two from minBuffer to 256 KiB.
var pools [9]sync.Pool

// A Buffer is lent for one message, so that a quiet connection holds none.
type Buffer struct{ Bytes []byte }

func poolOf(size int) int { return bits.Len(uint(max(size, 1)-1) / minBuffer) }

// NewBuffer returns an empty buffer that has room for size bytes. Unlike one from
// a single pool, it is never much larger, so it costs what it was counted as.
func NewBuffer(size int) *Buffer {
	i := poolOf(size)
	if i >= len(pools) {
		return &Buffer{make([]byte, 0, size)}
	} else if b, ok := pools[i].Get().(*Buffer); ok {
		return b
	}
	return &Buffer{make([]byte, 0, minBuffer<<i)}
}

// Free gives the buffer back. Its bytes must not be used again.
func (b *Buffer) Free() {
	if i := poolOf(cap(b.Bytes)); i < len(pools) && cap(b.Bytes) == minBuffer<<i {
		b.Bytes = b.Bytes[:0]
		pools[i].Put(b)
	}
}

// Read reads a message to its end, or until it has more than limit bytes. It counts
// the buffer under [Requests] as it grows, until [Account.Release].
//
// Readers that each hold half a message could wait for each other for ever. So a
// buffer grows only while there is room for the longest that the message may be,
// and for the handling bytes that its reader may ask for before it releases the
// buffer. Whoever grew last can then always finish. All its waits together last at most [maxWait].
func (a *Account) Read(ctx context.Context, r io.Reader, limit, handling int) (*Buffer, error) {
	b := NewBuffer(firstRead)
	a.Add(Requests, cap(b.Bytes))
	err := a.fill(b, r, limit)
	timeout := maxWait
	for err == nil && len(b.Bytes) <= limit {
		held := cap(b.Bytes)
		size := 2 * held
		if size >= limit {
			size = limit + 1
		}
		timeout, err = a.take(ctx, claim{use: Requests, bytes: size - held, need: limit + handling - held}, timeout)
		if err == nil {
			b = a.grow(b, size)
			err = a.fill(b, r, limit)
		}
	}
	if err != nil && err != io.EOF { //nolint:errorlint // A socket that broke mid-message gives a wrapped EOF.
		a.Release(b)
		return nil, err
	}
	return b, nil
}

// Release frees a buffer that came from [Account.Read].
func (a *Account) Release(b *Buffer) {
	a.Add(Requests, -cap(b.Bytes))
	b.Free()
}

// grow moves a buffer to a size that the account already holds.
func (a *Account) grow(b *Buffer, size int) *Buffer {
	larger := NewBuffer(size)
	a.Add(Requests, cap(larger.Bytes)-size)
	larger.Bytes = append(larger.Bytes, b.Bytes...)
	b.Free()
	return larger
}

// fill reads until the buffer is full or over the limit, and notes for how long it waits.
func (a *Account) fill(b *Buffer, r io.Reader, limit int) (err error) {
	a.reading.start()
	defer a.reading.stop()
	for end := min(cap(b.Bytes), limit+1); len(b.Bytes) < end && err == nil; {
		var n int
		n, err = r.Read(b.Bytes[len(b.Bytes):end])
		b.Bytes = b.Bytes[:len(b.Bytes)+n]
	}
	return err
}
