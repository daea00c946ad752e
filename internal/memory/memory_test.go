package memory

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const mib = 1 << 20

func open(t *testing.T, b *Budget) *Account {
	a := b.Open(func() { t.Error("a client that has not stalled was evicted") })
	t.Cleanup(a.Close)
	return a
}

// fill pins all but so many bytes, in an account that cannot be evicted.
func fill(t *testing.T, b *Budget, free int64) *Account {
	a := open(t, b)
	a.Add(Publishes, int(b.free()-free))
	return a
}

// simulate runs a test on a fake clock, and checks that all is given back.
func simulate(t *testing.T, test func(*testing.T, *Budget)) {
	synctest.Test(t, func(t *testing.T) {
		b := New(Minimum)
		t.Cleanup(func() {
			time.Sleep(time.Second)
			synctest.Wait()
			if b.pinned.Load() != 0 || len(b.accounts)+len(b.shared) > 0 || b.waits.running.Load() {
				t.Errorf("%d bytes and %d accounts are left", b.pinned.Load(), len(b.accounts))
			}
		})
		test(t, b)
	})
}

func TestTheLargestBacklogsStopFirst(t *testing.T) {
	simulate(t, func(t *testing.T, b *Budget) {
		for range 100 {
			for a := open(t, b); a.TryTake(Answers, 100_000); {
			}
		}
		if pinned := b.pinned.Load(); pinned > b.pinnedLimit-b.reserve || pinned < b.pinnedLimit/2 {
			t.Errorf("greedy clients have %d bytes of %d", pinned, b.pinnedLimit)
		}
		if !open(t, b).TryTake(Publishes, mib) {
			t.Error("a client with no backlog must wait")
		}
	})
}

func TestAClientWaitsForItsOwnBacklogWithoutFailing(t *testing.T) {
	simulate(t, func(t *testing.T, b *Budget) {
		a := open(t, b)
		a.Add(Answers, 8*mib)
		if !a.TryTake(Writes, smallBytes) {
			t.Error("the backlog stops the writer")
		}
		time.AfterFunc(3*maxWait, func() { a.Add(Answers, -8*mib) })
		if err := a.Take(t.Context(), Publishes, 100); err != nil || b.Used(Answers) != 0 {
			t.Errorf("got %v with a backlog of %d", err, b.Used(Answers))
		}
	})
}

func TestAWaitForOthersIsBoundedAndSmallRequestsPassIt(t *testing.T) {
	simulate(t, func(t *testing.T, b *Budget) {
		fill(t, b, b.reserve)
		if !open(t, b).TryTake(Publishes, 100) {
			t.Error("a small request cannot use the reserve")
		}
		if err := open(t, b).Take(t.Context(), Answers, mib); !errors.Is(err, ErrFull) {
			t.Errorf("a large request got %v", err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := open(t, b).Take(ctx, Answers, mib); !errors.Is(err, context.DeadlineExceeded) || b.Used(Answers) != 0 {
			t.Errorf("a request that left got %v, and %d bytes", err, b.Used(Answers))
		}
	})
}

// stall returns a function that reports whether a client that never reads so many bytes was evicted.
func stall(t *testing.T, b *Budget, bytes int) (evicted func() bool) {
	ctx, evict := context.WithCancelCause(t.Context())
	a := b.Open(func() { evict(ErrFull) })
	a.Add(Answers, bytes)
	go func() {
		defer a.Close()
		_ = a.Write(func() error { <-ctx.Done(); return nil })
	}()
	return func() bool { return errors.Is(context.Cause(ctx), ErrFull) }
}

func TestTheStalledClientThatHoldsTheMostIsEvictedAndOnlyAtNeed(t *testing.T) {
	simulate(t, func(t *testing.T, b *Budget) {
		small, large := stall(t, b, 4*mib), stall(t, b, 12*mib)
		fill(t, b, b.reserve)
		if time.Sleep(time.Minute); small() || large() {
			t.Fatal("a client was evicted while nobody waited")
		}
		if err := open(t, b).Take(t.Context(), Answers, mib); err != nil || small() || !large() {
			t.Errorf("got %v; the small one evicted: %t; the large one: %t", err, small(), large())
		}
	})
}

func TestALargeClaimIsNotStarvedByManySmallerOnesThatStall(t *testing.T) {
	simulate(t, func(t *testing.T, b *Budget) {
		const bytes = 200_000
		for range 300 {
			ctx, evict := context.WithCancel(t.Context())
			a := b.Open(evict)
			go func() {
				defer a.Close()
				if a.Take(ctx, Writes, bytes) == nil {
					_ = a.Write(func() error { <-ctx.Done(); return nil })
					if t.Context().Err() == nil {
						time.Sleep(3 * time.Second) // its time to read the close frame
					}
				}
			}()
		}
		synctest.Wait()
		if _, err := open(t, b).take(t.Context(), claim{Requests, firstRead, 2 * mib}, maxWait); err != nil {
			t.Error(err)
		}
		time.Sleep(maxWait)
	})
}

func TestAStalledReaderIsNotEvictedForOthersPublishes(t *testing.T) {
	simulate(t, func(t *testing.T, b *Budget) {
		evicted := stall(t, b, smallBytes)
		fill(t, b, b.reserve)
		if err := open(t, b).Take(t.Context(), Publishes, mib); !errors.Is(err, ErrFull) || evicted() {
			t.Errorf("got %v; evicted: %t", err, evicted())
		}
	})
}

// stallOn is stall for a client that is being sent a large event.
func stallOn(t *testing.T, b *Budget, event []byte) (evicted func() bool) {
	ctx, evict := context.WithCancelCause(t.Context())
	a := b.Open(func() { evict(ErrFull) })
	release := a.Share(event)
	go func() {
		defer a.Close()
		defer release()
		_ = a.Write(func() error { <-ctx.Done(); return nil })
		select {
		case <-time.After(2 * time.Second): // its time to read the close frame
		case <-t.Context().Done():
		}
	}()
	return func() bool { return errors.Is(context.Cause(ctx), ErrFull) }
}

func TestStalledReadersOfOneEventAreBlamedForItOnce(t *testing.T) {
	simulate(t, func(t *testing.T, b *Budget) {
		event := make([]byte, mib)
		var readers []func() bool
		for range 100 {
			readers = append(readers, stallOn(t, b, event))
		}
		fill(t, b, b.reserve)
		_ = open(t, b).Take(t.Context(), Publishes, 2*mib)
		if slices.ContainsFunc(readers, func(evicted func() bool) bool { return evicted() }) {
			t.Error("readers that hold 1 MiB between them were evicted for others' publishes")
		}
	})
}

func TestEvictionFreesEventsThatManyStalledReadersShare(t *testing.T) {
	simulate(t, func(t *testing.T, b *Budget) {
		const sharers = 30
		var readers []func() bool
		for b.free() > b.reserve+mib {
			event := make([]byte, mib)
			for range sharers {
				readers = append(readers, stallOn(t, b, event))
			}
		}
		if err := open(t, b).Take(t.Context(), Writes, mib); err != nil {
			t.Errorf("a healthy client got %v", err)
		}
		all := len(readers)
		if left := len(slices.DeleteFunc(readers, func(evicted func() bool) bool { return evicted() })); left < all-5*sharers {
			t.Errorf("%d of %d readers are left, want no more evicted than make room", left, all)
		}
	})
}

func TestClientsThatStallAtTheStartOfAMessageAreEvicted(t *testing.T) {
	simulate(t, func(t *testing.T, b *Budget) {
		const requestBytes = 32 << 10
		for b.free() >= requestBytes {
			ctx, evict := context.WithCancel(t.Context())
			a := b.Open(evict)
			a.Add(Requests, requestBytes)
			go func() {
				defer a.Close()
				_, _ = a.Read(ctx, readerFunc(func([]byte) (int, error) { <-ctx.Done(); return 0, ctx.Err() }), 100, 0)
			}()
			synctest.Wait()
		}
		if err := open(t, b).Take(t.Context(), Writes, smallBytes); err != nil {
			t.Errorf("a delivery to a healthy client got %v", err)
		}
	})
}

func TestALargeEventCountsOnceUntilItsLastWriteEnds(t *testing.T) {
	simulate(t, func(t *testing.T, b *Budget) {
		event := make([]byte, mib)
		first, second := open(t, b).Share(event), open(t, b).Share(event)
		used := []int64{b.Used(Writes)}
		first()
		used = append(used, b.Used(Writes))
		second()
		if used = append(used, b.Used(Writes)); !slices.Equal(used, []int64{mib, mib, 0}) {
			t.Errorf("used %v", used)
		}
	})
}

func TestReadStopsJustPastItsLimit(t *testing.T) {
	simulate(t, func(t *testing.T, b *Budget) {
		a := open(t, b)
		for _, limit := range []int{0, 10, firstRead - 1, firstRead, firstRead + 1, 8 * firstRead, 300_000} {
			for _, size := range []int{0, limit, limit + 1, 2*limit + 5} {
				text := strings.Repeat("0123456", size)[:size]
				got, err := a.Read(t.Context(), strings.NewReader(text), limit, 0)
				if err != nil || string(got.Bytes) != text[:min(size, limit+1)] || b.Used(Requests) != int64(cap(got.Bytes)) {
					t.Fatalf("%d bytes under a limit of %d: %v, or the wrong bytes or count", size, limit, err)
				}
				a.Release(got)
			}
		}
		broken := io.MultiReader(strings.NewReader("half"), readerFunc(func([]byte) (int, error) { return 0, fmt.Errorf("socket: %w", io.EOF) }))
		if _, err := a.Read(t.Context(), broken, 10, 0); err == nil || b.Used(Requests) != 0 {
			t.Errorf("a broken message got %v, and left %d bytes", err, b.Used(Requests))
		}
	})
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestTheWaitsForOneMessageShareOneBound(t *testing.T) {
	simulate(t, func(t *testing.T, b *Budget) {
		others, source, began := open(t, b), bytes.NewReader(make([]byte, mib)), time.Now()
		var waits sync.WaitGroup
		defer waits.Wait()
		// After each read, others have all the room for most of a wait.
		_, err := open(t, b).Read(t.Context(), readerFunc(func(p []byte) (int, error) {
			taken := int(b.free() - b.reserve)
			others.Add(Publishes, taken)
			waits.Go(func() {
				time.Sleep(maxWait * 7 / 10)
				others.Add(Publishes, -taken)
			})
			return source.Read(p)
		}), mib, 0)
		if waited := time.Since(began); !errors.Is(err, ErrFull) || waited > maxWait+evictInterval {
			t.Errorf("got %v after %s", err, waited)
		}
	})
}

func TestReadersOfMoreThanFitsAllFinish(t *testing.T) {
	simulate(t, func(t *testing.T, b *Budget) {
		message := make([]byte, mib)
		fill(t, b, b.reserve+4*mib)
		var readers sync.WaitGroup
		for range 20 {
			a, source := open(t, b), bytes.NewReader(message)
			readers.Go(func() {
				got, err := a.Read(t.Context(), readerFunc(func(p []byte) (int, error) {
					if time.Sleep(time.Millisecond); b.free() < 0 {
						t.Errorf("%d bytes over the limit", -b.free())
					}
					return source.Read(p)
				}), len(message), 2*mib)
				if err == nil {
					err = a.Take(t.Context(), Publishes, 2*mib-firstRead)
				}
				if err != nil {
					t.Error(err)
					return
				}
				a.Add(Publishes, firstRead-2*mib)
				a.Release(got)
			})
		}
		readers.Wait()
	})
}

func TestConnectionsLeaveRoomForTheLargestRequestAndForARefusal(t *testing.T) {
	simulate(t, func(t *testing.T, b *Budget) {
		for open(t, b).Admit(20 << 10) {
		}
		sockets := 0
		for b.AdmitSocket(20 << 10) {
			sockets++
		}
		if sockets == 0 || !open(t, b).TryTake(Requests, largestRequest) {
			t.Errorf("there is room for %d sockets, and %d bytes are free", sockets, b.free())
		}
		b.Add(Connections, -sockets*20<<10)
	})
}
