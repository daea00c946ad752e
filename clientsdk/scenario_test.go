package clientsdk_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gapless-relay/gapless/clientsdk"
)

// A scenario is a file in testdata/scenarios, whose README gives the format.
type scenario struct {
	About   string
	Options struct {
		HeartbeatMS int64 `json:"heartbeat_ms"`
		BufferBytes int   `json:"buffer_bytes"`
		KeepTrying  bool  `json:"keep_trying"`
		Token       string
		Tokens      []scriptedToken
	}
	Steps []step
}

type scriptedToken struct {
	Name       string
	Seconds    int64
	Age        int64
	Fail, Hang bool
}

func TestScenarios(t *testing.T) {
	paths, _ := filepath.Glob("testdata/scenarios/*.json")
	if len(paths) == 0 {
		t.Fatal("found no scenarios")
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".json"), func(t *testing.T) {
			t.Parallel()
			text, err := os.ReadFile(filepath.Clean(path))
			must(t, err)
			var s scenario
			decoder := json.NewDecoder(bytes.NewReader(text))
			decoder.DisallowUnknownFields()
			must(t, decoder.Decode(&s))
			synctest.Test(t, s.play)
		})
	}
}

// A player runs one scenario.
type player struct {
	t          *testing.T
	relay      *fakeRelay
	peer       *peer
	dialed     func() (*clientsdk.Client, error)
	subscribed func() (*clientsdk.Subscription, error)
	receipts   map[string]func() (clientsdk.Receipt, error)

	checkpoints []int64
	losses      int
	heard       []any // events and notices, in order

	mu        sync.Mutex
	variables object
	tokens    []scriptedToken
	cause     error
}

func (s scenario) play(t *testing.T) {
	p := &player{
		t: t, relay: newFakeRelay(t), peer: &peer{t: t}, variables: object{}, tokens: s.Options.Tokens,
		receipts: map[string]func() (clientsdk.Receipt, error){},
	}
	options := clientsdk.Options{
		Heartbeat: time.Duration(s.Options.HeartbeatMS) * time.Millisecond, BufferBytes: s.Options.BufferBytes, Token: s.Options.Token,
		KeepTrying: s.Options.KeepTrying,
		OnState: func(_ clientsdk.State, cause error) {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.cause = cause
		},
	}
	if p.tokens != nil {
		options.TokenFunc = p.token
	}
	p.dialed = p.relay.dial("relay.invalid", options)
	var number int
	defer func() {
		if t.Failed() {
			t.Logf("at step %d of: %s", number, s.About)
		}
	}()
	for i, step := range s.Steps {
		number = i + 1
		began := time.Now()
		p.play(step)
		synctest.Wait()
		if took := time.Since(began).Milliseconds(); took < step.Takes[0] || took > step.Takes[1] {
			t.Fatalf("the step took %d ms, want %v", took, step.Takes)
		}
	}
	p.quiet(0)
}

func (p *player) token(context.Context) (string, error) {
	p.mu.Lock()
	script := scriptedToken{Fail: true}
	if len(p.tokens) > 0 {
		script, p.tokens = p.tokens[0], p.tokens[1:]
	}
	issued := time.Now().Unix() - script.Age
	claims := fmt.Appendf(nil, `{"sub":"u","jti":%q,"iat":%d,"exp":%d}`, script.Name, issued, issued+script.Seconds)
	token := "e30." + base64.RawURLEncoding.EncodeToString(claims) + ".c2ln"
	p.variables[script.Name] = token
	p.mu.Unlock()
	if script.Hang {
		<-p.t.Context().Done()
	}
	if script.Fail {
		return "", errors.New("scripted failure")
	}
	return token, nil
}

// match compares the fields that want lists, binding the variables that it meets first.
func (p *player) match(got, want object) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for field, value := range want {
		if name, ok := variable(value); ok {
			if p.variables[name] == nil {
				p.bind(name, got[field])
			}
			value = p.variables[name]
		}
		if !reflect.DeepEqual(got[field], value) {
			p.t.Fatalf("%q is %v, want %v, in %.300s", field, got[field], value, fmt.Sprint(got))
		}
	}
}

func (p *player) bind(name string, value any) {
	for other, taken := range p.variables {
		if taken == value && other[1] == name[1] {
			p.t.Fatalf("%s and %s are both %v", name, other, value)
		}
	}
	if p.variables[name] = value; value == nil {
		p.t.Fatalf("the field for %s is missing", name)
	}
}

// fill replaces variables, and gives an EVENT the fields that were left out.
func (p *player) fill(frame object) object {
	p.mu.Lock()
	defer p.mu.Unlock()
	filled := object{}
	if frame["type"] == "EVENT" {
		filled = object{"ts": 1, "stream": "a", "data": frame["id"]}
	}
	for field, value := range frame {
		if name, ok := variable(value); ok {
			value = p.variables[name]
		}
		filled[field] = value
	}
	return filled
}

func variable(value any) (string, bool) {
	name, _ := value.(string)
	return name, strings.HasPrefix(name, "$")
}
