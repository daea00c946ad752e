package httpapi

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/gapless-relay/gapless/protocol"
)

// GuardConfig says which web pages may use the relay.
type GuardConfig struct {
	// Origins are "*", "null", or patterns as [normalOrigin] takes them.
	Origins []string
	// LocalOrigins allows pages on localhost, at any port.
	LocalOrigins bool
	// CheckHost is for a relay without tokens. It lets in only IP addresses,
	// localhost and Hosts, since a page can point a name of its own at any address.
	CheckHost bool
	Hosts     []string
	// OnRefusal is called for each request that is turned away.
	OnRefusal func()
}

// A Guard refuses unwanted pages, and answers CORS for the others.
type Guard struct{ config GuardConfig }

// NewGuard checks and normalises the config's origins and hosts.
func NewGuard(config GuardConfig) (*Guard, error) {
	config.Origins, config.Hosts = slices.Clone(config.Origins), slices.Clone(config.Hosts)
	for i, origin := range config.Origins {
		var ok bool
		if config.Origins[i], ok = normalOrigin(origin); !ok {
			return nil, fmt.Errorf("--allow-origin %q is not an origin; write it as https://app.example.com, https://*.example.com, http://localhost:*, capacitor://localhost or *", origin)
		}
	}
	for i, host := range config.Hosts {
		if config.Hosts[i] = hostname(strings.TrimSpace(host)); strings.Contains(host, "/") || config.Hosts[i] == "" {
			return nil, fmt.Errorf("--allow-host %q is not a host name; write it as relay.internal, *.internal or *", host)
		}
	}
	return &Guard{config}, nil
}

func hostname(hostPort string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostPort}).Hostname()), ".")
}

// Wrap guards a handler.
func (g *Guard) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		origin, header := r.Header.Get("Origin"), w.Header()
		header.Set("Vary", "Origin")
		if err := g.check(r.Host, origin); err != nil {
			g.config.OnRefusal()
			WriteError(w, err)
			return
		}
		if origin != "" {
			header.Set("Access-Control-Allow-Origin", origin)
			header.Set("Access-Control-Expose-Headers", "Gapless-Conn, Retry-After")
			// The relay reads no cookie, but a proxy before it may. Any site can make its origin "null".
			if origin != "null" && g.isNamed(r.Host, origin) {
				header.Set("Access-Control-Allow-Credentials", "true")
			}
		}
		if r.Method == http.MethodOptions {
			answerPreflight(w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

// answerPreflight allows every header that is asked for, since tracing libraries add their own.
func answerPreflight(w http.ResponseWriter, r *http.Request) {
	allowed := append([]string{"Authorization, Cache-Control, Content-Type, Last-Event-ID"}, r.Header.Values("Access-Control-Request-Headers")...)
	header := w.Header()
	header.Set("Vary", "Origin, Access-Control-Request-Headers")
	header.Set("Access-Control-Allow-Methods", "GET, POST")
	header.Set("Access-Control-Allow-Headers", strings.Join(allowed, ", "))
	header.Set("Access-Control-Max-Age", "7200")
	w.WriteHeader(http.StatusNoContent)
}

func (g *Guard) check(host, origin string) error {
	if name := hostname(host); g.config.CheckHost && !isAddress(name) && !isLocal(name) && !g.allowsHost(name) {
		return protocol.CodeForbidden.Errorf("a relay without tokens does not answer to the name %.100q; allow it with --allow-host", name)
	}
	if origin == "" || slices.Contains(g.config.Origins, "*") || g.isNamed(host, origin) {
		return nil
	}
	return protocol.CodeForbidden.Errorf("pages from %.100q may not use this relay; allow them with --allow-origin", origin)
}

func (g *Guard) allowsHost(name string) bool {
	return slices.ContainsFunc(g.config.Hosts, func(pattern string) bool { return pattern == "*" || matchesName(pattern, name) })
}

// isNamed reports whether an origin is allowed by something other than "*".
func (g *Guard) isNamed(host, origin string) bool {
	origin = strings.ToLower(origin)
	if slices.ContainsFunc(g.config.Origins, func(pattern string) bool { return matchesOrigin(pattern, origin) }) {
		return true
	}
	page, err := url.Parse(origin)
	return err == nil && page.Host != "" && (strings.EqualFold(page.Host, host) || g.config.LocalOrigins && isLocal(hostname(page.Host)))
}

func isAddress(name string) bool {
	_, err := netip.ParseAddr(name)
	return err == nil
}

func isLocal(name string) bool {
	address, _ := netip.ParseAddr(name)
	return address.IsLoopback() || name == "localhost" || strings.HasSuffix(name, ".localhost")
}
