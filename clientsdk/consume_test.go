package clientsdk_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/protocol"
)

// A workerScript plays the relay for one worker, and its handler too.
// Partition n has the stream "s.n" and the receipt "rn:".
type workerScript struct {
	*peer
	relay  *fakeRelay
	client *clientsdk.Client
	asked  object
	calls  chan handlerCall
	stop   context.CancelFunc
	result func() (any, error)
}

type handlerCall struct {
	clientsdk.Job
	ctx     context.Context
	outcome chan error
}

func withWorker(t *testing.T, options clientsdk.ConsumeOptions, play func(*testing.T, *workerScript)) {
	synctest.Test(t, func(t *testing.T) {
		s := &workerScript{relay: newFakeRelay(t), calls: make(chan handlerCall, 100)}
		dialed := s.relay.dial("relay.invalid", clientsdk.Options{})
		s.connect()
		s.client, _ = dialed()
		ctx, stop := context.WithCancel(t.Context())
		s.stop = stop
		s.result = start(t, func() (any, error) { return nil, s.client.Consume(ctx, "c", []string{"s.*"}, s.handle, &options) })
		s.accept(0, 1)
		play(t, s)
	})
}

func (s *workerScript) handle(ctx context.Context, job clientsdk.Job) (err error) {
	call := handlerCall{job, ctx, make(chan error)}
	s.calls <- call
	select {
	case err = <-call.outcome:
	case <-s.relay.t.Context().Done():
	}
	return err
}

func (s *workerScript) connect() {
	s.peer = s.relay.attempt().upgrade()
	s.next()
	s.welcome(nil, "consumers")
}

func (s *workerScript) accept(partitions ...int) {
	s.asked = s.expect("CONSUME")
	s.tell("CONSUMING", object{"partitions": 2})
	for _, n := range partitions {
		s.assign(n)
	}
}

func (s *workerScript) tell(kind string, frame object) {
	frame["type"], frame["sub"] = kind, s.asked["sub"]
	s.send(frame)
	synctest.Wait()
}

func (s *workerScript) assign(n int) {
	s.tell("ASSIGNED", object{"partition": n, "receipt": fmt.Sprintf("r%d:", n)})
}

func (s *workerScript) jobs(n int, ids ...int) {
	for _, id := range ids {
		s.tell("JOB", object{"partition": n, "id": id, "ts": 7, "stream": fmt.Sprint("s.", n), "data": id})
	}
}

// expect checks the next frame but ALIVE, given as its type, partition and id.
func (s *workerScript) expect(want string) object {
	s.t.Helper()
	frame := s.next()
	for frame["type"] == "ALIVE" && want != "ALIVE" {
		frame = s.next()
	}
	if got := strings.ReplaceAll(fmt.Sprintf("%v %v %v", frame["type"], frame["partition"], frame["id"]), " <nil>", ""); got != want {
		s.t.Fatalf("got %v, want %s", frame, want)
	}
	return frame
}

func (s *workerScript) called(id int64) handlerCall {
	s.t.Helper()
	call := receive(s.t, s.calls, "the handler")
	if call.ID != id {
		s.t.Fatalf("the handler got event %d, want %d", call.ID, id)
	}
	return call
}

// quiet checks that for a second no handler starts and no frame comes.
func (s *workerScript) quiet() {
	s.t.Helper()
	select {
	case call := <-s.calls:
		s.t.Fatalf("the handler got event %d", call.ID)
	case frame := <-s.frames:
		s.t.Fatalf("the worker sent %s", frame)
	case <-time.After(time.Second):
	}
}

func TestPartitionsTakeTurnsWithinTheBoundAndShareAcknowledgements(t *testing.T) {
	options := clientsdk.ConsumeOptions{Concurrency: 1, From: clientsdk.Earliest(), Partitions: 2, MaxAttempts: 3}
	withWorker(t, options, func(t *testing.T, s *workerScript) {
		if got := fmt.Sprint(s.asked); got != "map[from:earliest max_attempts:3 name:c partitions:2 streams:[s.*] sub:1 type:CONSUME]" {
			t.Fatalf("asked with %s", got)
		}
		s.jobs(0, 1, 2, 3, 4)
		s.jobs(1, 5, 6, 7)
		first := s.called(1)
		if first.Receipt != "r0:1-7" || first.Attempt != 1 || string(first.Data) != "1" {
			t.Fatalf("the job is %+v", first.Job)
		}
		s.quiet()
		first.outcome <- nil
		for _, id := range []int64{5, 2, 6, 3} {
			s.called(id).outcome <- nil
		}
		s.called(7)
		acked := map[any]any{}
		for range 2 {
			frame := s.next()
			acked[frame["receipt"]] = frame["id"]
		}
		if got := fmt.Sprint(acked); got != "map[r0::3 r1::6]" {
			t.Fatalf("acknowledged %s", got)
		}
		s.quiet()
	})
}

func TestAFailureVoidsThePartitionsJobsUntilItIsAssignedAgain(t *testing.T) {
	withWorker(t, clientsdk.ConsumeOptions{}, func(t *testing.T, s *workerScript) {
		s.jobs(0, 1, 2)
		s.called(1).outcome <- errors.New("x" + strings.Repeat("é", 5000))
		if message := s.expect("NACK 0 1")["message"]; message != "x"+strings.Repeat("é", 499) {
			t.Fatalf("the message is %q", message)
		}
		s.jobs(0, 3)
		s.jobs(1, 4)
		s.called(4).outcome <- nil
		s.expect("ACK 1 4")
		s.assign(0)
		s.tell("JOB", object{"partition": 0, "id": 1, "ts": 7, "stream": "s.0", "data": nil, "attempt": 2})
		again := s.called(1)
		if again.Attempt != 2 {
			t.Fatalf("the attempt is %d", again.Attempt)
		}
		again.outcome <- errors.New("again")
		s.expect("NACK 0 1")
		s.tell("REVOKE", object{"partition": 0})
		s.expect("RELEASE 0")
	})
}

func TestASlowHandlerKeepsARevokedPartitionUntilItReturns(t *testing.T) {
	withWorker(t, clientsdk.ConsumeOptions{}, func(t *testing.T, s *workerScript) {
		s.jobs(0, 1, 2)
		slow := s.called(1)
		s.tell("REVOKE", object{"partition": 0})
		for began := time.Now(); time.Since(began) < 5*time.Minute; {
			last := time.Now()
			if s.expect("ALIVE"); time.Since(last) > 5*time.Second {
				t.Fatalf("ALIVE came after %v", time.Since(last))
			}
		}
		must(t, slow.ctx.Err())
		slow.outcome <- nil
		s.expect("ACK 0 1")
		s.expect("RELEASE 0")
		s.quiet()
	})
}

func TestALostPartitionEndsItsHandlerWhichItsNextJobWaitsFor(t *testing.T) {
	for name, loseAndRegain := range map[string]func(*workerScript){
		"revoked": func(s *workerScript) {
			s.tell("REVOKE", object{"partition": 0, "lost": true})
		},
		"unavailable": func(s *workerScript) {
			s.tell("CLOSED", object{"code": "unavailable", "message": "scripted"})
			s.accept()
		},
		"disconnected": func(s *workerScript) {
			_ = s.socket.CloseNow()
			s.connect()
			s.accept()
		},
		"frozen relay": func(s *workerScript) {
			s.mute.Store(true)
			began := time.Now()
			if s.connect(); time.Since(began) > 20*time.Second {
				s.t.Fatalf("it reconnected after %v", time.Since(began))
			}
			s.accept()
		},
	} {
		t.Run(name, func(t *testing.T) {
			withWorker(t, clientsdk.ConsumeOptions{}, func(t *testing.T, s *workerScript) {
				s.jobs(0, 1, 2)
				old := s.called(1)
				loseAndRegain(s)
				receive(t, old.ctx.Done(), "the handler's context to end")
				s.assign(0)
				s.jobs(0, 1)
				s.quiet()
				old.outcome <- nil
				again := s.called(1)
				s.quiet()
				again.outcome <- again.ctx.Err()
				s.expect("ACK 0 1")
			})
		})
	}
}

func TestErasedJobsAreAcknowledgedInOrderAndNotHandled(t *testing.T) {
	withWorker(t, clientsdk.ConsumeOptions{}, func(_ *testing.T, s *workerScript) {
		s.jobs(0, 1, 2, 3)
		first := s.called(1)
		s.tell("ERASED", object{"id": 9, "ts": 7, "stream": "s.0", "through": 8})
		s.quiet()
		first.outcome <- nil
		s.expect("ACK 0 3")
		s.quiet()
	})
}

func TestAStoppingWorkerFinishesWhatIsInHand(t *testing.T) {
	for name, c := range map[string]struct {
		answer func(*workerScript, object)
		want   error
	}{
		"confirmed": {func(s *workerScript, stop object) { s.send(object{"type": "OK", "ref": stop["ref"]}) }, nil},
		"outrun by a loss": {func(s *workerScript, stop object) {
			s.tell("REVOKE", object{"partition": 0, "lost": true})
			s.send(object{"type": "OK", "ref": stop["ref"]})
		}, protocol.CodeUnavailable},
		"refused": {func(s *workerScript, stop object) {
			s.send(object{"type": "ERROR", "ref": stop["ref"], "code": "unavailable", "message": "too late"})
		}, protocol.CodeUnavailable},
		"unanswered":   {func(*workerScript, object) {}, protocol.CodeUnavailable},
		"disconnected": {func(s *workerScript, _ object) { _ = s.socket.CloseNow() }, protocol.CodeUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			withWorker(t, clientsdk.ConsumeOptions{}, func(t *testing.T, s *workerScript) {
				s.jobs(0, 1, 2)
				inHand := s.called(1)
				s.stop()
				s.jobs(1, 3)
				s.quiet()
				inHand.outcome <- inHand.ctx.Err()
				s.expect("ACK 0 1")
				c.answer(s, s.expect("STOP"))
				if _, err := s.result(); !errors.Is(err, c.want) {
					t.Fatalf("Consume returned %v, want %v", err, c.want)
				}
			})
		})
	}
}

func TestAStopCancelsHandlersThatTakeTooLong(t *testing.T) {
	for _, lastFrame := range []string{"STOP", "UNSUBSCRIBE"} {
		withWorker(t, clientsdk.ConsumeOptions{StopTimeout: time.Minute}, func(t *testing.T, s *workerScript) {
			s.jobs(0, 1)
			slow, began := s.called(1), time.Now()
			s.stop()
			if receive(t, slow.ctx.Done(), "the handler's context to end"); time.Since(began) != time.Minute {
				t.Fatalf("it was cancelled after %v", time.Since(began))
			}
			if lastFrame == "STOP" {
				slow.outcome <- slow.ctx.Err()
				s.send(object{"type": "OK", "ref": s.expect(lastFrame)["ref"]})
			} else {
				s.expect(lastFrame)
			}
			if _, err := s.result(); err == nil || !strings.Contains(err.Error(), "StopTimeout") {
				t.Fatalf("Consume returned %v", err)
			}
		})
	}
}

func TestAWorkerRetriesWhileUnavailableAndEndsWithAnyOtherCode(t *testing.T) {
	withWorker(t, clientsdk.ConsumeOptions{}, func(t *testing.T, s *workerScript) {
		for range 3 {
			s.tell("CLOSED", object{"code": "unavailable", "message": "scripted"})
			s.asked = s.expect("CONSUME")
		}
		s.expect("UNSUBSCRIBE") // the last went unanswered
		if state := s.client.State(); state != clientsdk.Degraded {
			t.Fatalf("the client is %s", state)
		}
		s.accept()
		if state := s.client.State(); state != clientsdk.Live {
			t.Fatalf("the client is %s", state)
		}
		s.tell("CLOSED", object{"code": "consumer_deleted", "message": "scripted"})
		if _, err := s.result(); !errors.Is(err, protocol.CodeConsumerDeleted) {
			t.Fatalf("Consume returned %v", err)
		}
	})
}

func TestConsumeRefusesBadOptionsAndARelayWithoutConsumers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, _ := newFakeRelay(t).connect(clientsdk.Options{})
		for want, options := range map[string]*clientsdk.ConsumeOptions{
			`does not offer "consumers"`: nil,
			"From":                       {From: clientsdk.Last(3)},
			"Partitions":                 {Partitions: 257},
			"MaxAttempts":                {MaxAttempts: -1},
			"Concurrency":                {Concurrency: -1},
			"StopTimeout":                {StopTimeout: -1},
		} {
			err := client.Consume(t.Context(), "c", []string{"s"}, func(context.Context, clientsdk.Job) error { return nil }, options)
			if !errors.Is(err, protocol.CodeBadRequest) || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want a refusal with %s", err, want)
			}
		}
	})
}

func TestAStopEndsAtOnceIfTheWorkerIsThenRefused(t *testing.T) {
	withWorker(t, clientsdk.ConsumeOptions{}, func(t *testing.T, s *workerScript) {
		s.tell("CLOSED", object{"code": "unavailable", "message": "reset"})
		s.asked = s.expect("CONSUME")
		s.stop()
		s.expect("STOP")
		s.tell("CLOSED", object{"code": "unavailable", "message": "no database"})
		if _, err := s.result(); err != nil {
			t.Fatalf("a worker that had nothing to acknowledge returned %v", err)
		}
	})
}
