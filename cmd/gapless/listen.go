package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/gapless-relay/gapless/internal/auth"
	"github.com/gapless-relay/gapless/internal/httpapi"
)

// A server is one of a node's two addresses. Its methods accept nil, for one that is off.
type server struct {
	listener net.Listener
	http     *http.Server
}

func (n *node) openServers(ctx context.Context) (public, admin *server, err error) {
	var secure *tls.Config
	if n.tlsCert != "" {
		certificate, err := tls.LoadX509KeyPair(n.tlsCert, n.tlsKey)
		if err != nil {
			return nil, nil, fmt.Errorf("cannot load the certificate (%w); give PEM files that belong together as --tls-cert and --tls-key", err)
		}
		secure = &tls.Config{Certificates: []tls.Certificate{certificate}}
	}
	if public, err = n.openServer(ctx, "--listen", n.listen); err != nil {
		return nil, nil, err
	}
	public.http.TLSConfig = secure
	if n.adminListen != "" {
		admin, err = n.openServer(ctx, "--admin-listen", n.adminListen)
	}
	return public, admin, err
}

func (n *node) openServer(ctx context.Context, flag, address string) (*server, error) {
	writeTimeout := n.config.WriteTimeout + httpapi.AnswerTime
	// Multipath TCP would not take these options.
	config := net.ListenConfig{Control: tuneTCP(writeTimeout)}
	config.SetMultipathTCP(false)
	listener, err := config.Listen(ctx, "tcp", address)
	if opErr, ok := errors.AsType[*net.OpError](err); ok {
		return nil, fmt.Errorf("cannot listen on %s (%w); stop what is using it, or give another host:port with %s", address, opErr.Err, flag)
	} else if err != nil {
		return nil, err
	}
	return &server{listener: listener, http: &http.Server{
		MaxHeaderBytes:    auth.MaxTokenBytes + 32<<10,
		ReadHeaderTimeout: n.headerTimeout,
		ReadTimeout:       n.config.BodyTimeout,
		WriteTimeout:      n.config.BodyTimeout + writeTimeout,
		IdleTimeout:       2 * time.Minute,
		ErrorLog:          slog.NewLogLogger(quietClients{n.config.Logger.Handler(), rate.NewLimiter(rate.Every(10*time.Second), 20)}, slog.LevelWarn),
	}}, nil
}

func (s *server) serve(routes http.Handler, fail func(error)) {
	s.http.Handler = routes
	go func() {
		if s.http.TLSConfig != nil {
			fail(s.http.ServeTLS(s.listener, "", ""))
		} else {
			fail(s.http.Serve(s.listener))
		}
	}()
}

func (s *server) address() string {
	if s == nil {
		return ""
	}
	return s.listener.Addr().String()
}

// finishResponses waits a moment, since a response's last bytes are written after the relay is done with it.
func (s *server) finishResponses() {
	ctx, cancel := context.WithTimeout(context.Background(), 250*time.Millisecond)
	defer cancel()
	_ = s.http.Shutdown(ctx) // close ends whoever is left
}

func (s *server) close() {
	if s != nil {
		_ = s.http.Close()
		_ = s.listener.Close() // in case it was never served
	}
}

// quietClients keeps every passing port scanner from writing to the log, and bounds
// what clients can make the HTTP server write there.
type quietClients struct {
	slog.Handler
	lines *rate.Limiter
}

func (q quietClients) Handle(ctx context.Context, record slog.Record) error {
	if strings.HasPrefix(record.Message, "http: TLS handshake error") {
		if record.Level = slog.LevelDebug; !q.Enabled(ctx, record.Level) {
			return nil
		}
	} else if !q.lines.Allow() {
		return nil
	}
	return q.Handler.Handle(ctx, record)
}
