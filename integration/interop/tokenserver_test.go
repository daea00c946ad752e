//go:build interop && unix

package interop

import (
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

// A tokenServer gives pages tokens for chat.*, as an application's own server would.
type tokenServer struct {
	t *testing.T
	// short makes the tokens expire within seconds, and down refuses them.
	short, down atomic.Bool
	asked       atomic.Int64
}

func (s *tokenServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != "/token" {
		http.NotFound(w, r)
		return
	}
	defer s.asked.Add(1)
	if s.down.Load() {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	life := time.Hour
	if s.short.Load() {
		life = 8 * time.Second
	}
	token, _ := harness.ShortToken(s.t, life, "page", "chat.*")
	_, _ = io.WriteString(w, token)
}

// pageFlags are those of a relay for the pages of [startRemote].
func pageFlags(more ...string) []string {
	return append([]string{"--jwt-secret", harness.Secret, "--allow-origin", "*"}, more...)
}
