package auth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	refreshInterval = 5 * time.Minute
	// fetchPause keeps made-up key ids from turning into a flood of requests.
	fetchPause   = time.Second
	fetchTimeout = 3 * time.Second
	maxSetBytes  = 1 << 20
	// maxSkipsLogged bounds the log lines about one set.
	maxSkipsLogged = 20
)

var errKeysUnreachable = protocol.CodeUnavailable.Errorf("the relay cannot fetch the keys that sign tokens; try again with the same token")

// A keySet follows a JWKS address. The library's own client would not do: it
// reports an outage as an unknown key, which makes a good token look bad.
type keySet struct {
	url string
	// name is that of the setting that holds the URL, which may itself hold a credential.
	name   string
	client *http.Client
	log    *slog.Logger
	due    notify.Signal
	stop   context.CancelFunc
	worker sync.WaitGroup

	// mu guards the fields below.
	mu sync.Mutex
	// keys are those of the last fetch that worked, which an outage leaves in use.
	keys *publishedKeys
	next *fetch
}

// A fetch is one that has not started yet, so it will see keys published by now.
type fetch struct {
	done chan struct{}
	err  error
}

func newKeySet(address, name string, log *slog.Logger) (*keySet, error) {
	if parsed, err := url.Parse(address); err != nil || parsed.Host == "" || parsed.Scheme != "https" && parsed.Scheme != "http" {
		return nil, errors.New(name + " is not a web address; write it as https://host/.well-known/jwks.json")
	}
	ctx, stop := context.WithCancel(context.Background())
	k := &keySet{url: address, name: name, log: log, due: notify.New(), stop: stop, next: &fetch{done: make(chan struct{})}}
	// Fetches are minutes apart, so no connection is kept.
	k.client = &http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}}
	k.worker.Go(func() { k.run(ctx) })
	return k, nil
}

func (k *keySet) close() {
	k.stop()
	k.worker.Wait()
}

// find returns the keys for a token. An unknown one may be new, so it fetches first.
func (k *keySet) find(ctx context.Context, token *jwt.Token) (any, error) {
	k.mu.Lock()
	keys, next := k.keys, k.next
	k.mu.Unlock()
	if keys != nil {
		if matches, known := keys.match(token); known {
			return matches, nil
		}
	}
	k.due.Notify()
	select {
	case <-next.done:
	case <-ctx.Done():
		return nil, errKeysUnreachable
	}
	if next.err != nil {
		return nil, errKeysUnreachable
	}
	matches, _ := k.current().match(token)
	return matches, nil
}

// current is nil until a fetch has worked.
func (k *keySet) current() *publishedKeys {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.keys
}

func (k *keySet) run(ctx context.Context) {
	for failing := false; ctx.Err() == nil; {
		err := k.refresh(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			k.log.Warn("the keys of "+k.name+" cannot be fetched; those already known stay in use", "error", err)
		} else if err == nil && failing {
			k.log.Info("the keys of " + k.name + " can be fetched again")
		}
		failing = err != nil
		notify.Sleep(ctx, fetchPause)
		select {
		case <-time.After(refreshInterval):
		case <-k.due:
		case <-ctx.Done():
		}
	}
}

func (k *keySet) refresh(ctx context.Context) error {
	k.mu.Lock()
	this := k.next
	k.next = &fetch{done: make(chan struct{})}
	k.mu.Unlock()

	keys, err := k.download(ctx)
	if err == nil {
		k.logChanges(k.current(), keys)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if this.err = err; err == nil {
		k.keys = keys
	}
	close(this.done)
	return err
}

// logChanges tells of a flaw in the set when it appears, and not at every fetch.
func (k *keySet) logChanges(before, now *publishedKeys) {
	for _, key := range now.skipped[:min(len(now.skipped), maxSkipsLogged)] {
		if before == nil || !slices.Contains(before.skipped, key) {
			k.log.Warn("a key of "+k.name+" is skipped, so any token that it signs is refused", "kid", key.id, "reason", key.reason)
		}
	}
	if len(now.usable) == 0 && (before == nil || len(before.usable) > 0) {
		k.log.Error(k.name+" has no usable key, so its issuer's tokens are refused; publish an RSA, ECDSA or Ed25519 key there", "skipped", len(now.skipped))
	}
}

func (k *keySet) download(ctx context.Context) (*publishedKeys, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, k.url, nil)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	response, err := k.client.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err) // without the address, which may hold a credential
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("it answered with status %d", response.StatusCode)
	}
	var document json.RawMessage
	if err := json.NewDecoder(io.LimitReader(response.Body, maxSetBytes)).Decode(&document); err != nil {
		return nil, errors.New("its answer is not whole JSON of at most 1 MiB; check the address")
	}
	return parseKeys(document)
}
