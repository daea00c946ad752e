package transport

import (
	"net/http"
	"strings"

	"github.com/gapless-relay/gapless/internal/auth"
)

const (
	// SocketBytes is the memory of an idle HTTP connection: a goroutine and its buffers.
	SocketBytes = 20 << 10
	// TLSBytes is what TLS adds to any connection, once it has carried full records.
	TLSBytes = 40 << 10
)

// Credentials returns the request, with the token in its header or else in its query.
func Credentials(r *http.Request) auth.Credentials {
	if scheme, value, ok := strings.Cut(r.Header.Get("Authorization"), " "); ok && strings.EqualFold(scheme, "Bearer") {
		return auth.Credentials{Token: strings.TrimSpace(value), Request: r}
	}
	return auth.Credentials{Token: r.URL.Query().Get("access_token"), Request: r}
}

// HeaderBytes is the memory of a request's URL and headers.
func HeaderBytes(r *http.Request) int {
	bytes := 2 * len(r.RequestURI)
	for name, values := range r.Header {
		for _, value := range values {
			bytes += len(name) + len(value) + 64
		}
	}
	return bytes
}
