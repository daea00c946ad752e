package relay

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

// answerTime covers the longest wait for the database, between a request and its answer.
const answerTime = 30 * time.Second

// A server is one of the relay's two addresses.
type server struct {
	listener net.Listener
	http     *http.Server
}

func (r *Relay) listen(ctx context.Context) (err error) {
	var secure *tls.Config
	if r.config.TLSCert != "" {
		certificate, err := tls.LoadX509KeyPair(r.config.TLSCert, r.config.TLSKey)
		if err != nil {
			return fmt.Errorf("cannot load the certificate (%w); give PEM files that belong together as --tls-cert and --tls-key", err)
		}
		secure = &tls.Config{Certificates: []tls.Certificate{certificate}}
	}
	if r.public, err = r.newServer(ctx, "--listen", r.config.Listen); err != nil {
		return err
	}
	r.public.http.TLSConfig = secure
	r.public.http.ConnState = httpapi.CountSockets(r.node, secure != nil)
	if r.config.AdminListen != "" {
		r.admin, err = r.newServer(ctx, "--admin-listen", r.config.AdminListen)
	}
	return err
}

func (r *Relay) newServer(ctx context.Context, flag, address string) (*server, error) {
	writeTimeout := r.config.Sockets.WriteTimeout + answerTime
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
		ReadHeaderTimeout: r.config.HeaderTimeout,
		ReadTimeout:       r.config.BodyTimeout,
		WriteTimeout:      r.config.BodyTimeout + writeTimeout,
		IdleTimeout:       2 * time.Minute,
		ErrorLog:          slog.NewLogLogger(quietClients{r.config.Logger.Handler(), rate.NewLimiter(rate.Every(10*time.Second), 20)}, slog.LevelWarn),
	}}, nil
}

func (r *Relay) serve(s *server, routes http.Handler) {
	s.http.Handler = routes
	r.workers.Go(func() {
		if s.http.TLSConfig != nil {
			r.failed <- s.http.ServeTLS(s.listener, "", "")
		} else {
			r.failed <- s.http.Serve(s.listener)
		}
	})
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

// Addr returns the address that clients connect to.
func (r *Relay) Addr() string { return r.public.listener.Addr().String() }

// AdminAddr returns the address of the metrics, or "" if there is none.
func (r *Relay) AdminAddr() string {
	if r.admin == nil {
		return ""
	}
	return r.admin.listener.Addr().String()
}
