// Package origin decides which web pages may use the relay, and answers CORS.
package origin

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/gapless-relay/gapless/internal/setting"
	"github.com/gapless-relay/gapless/internal/transport"
	"github.com/gapless-relay/gapless/protocol"
)

// Config says which web pages may use the relay.
type Config struct {
	// Origins are "*", "null", or patterns as [normalOrigin] takes them.
	Origins []string
	// LocalOrigins allows pages on localhost, at any port.
	LocalOrigins bool
	// CheckHost is for a relay without tokens. It lets in only IP addresses,
	// localhost and Hosts, since a page can point a name of its own at any address.
	CheckHost bool
	Hosts     []string
	// Cookies is set if a client may be authenticated by what its browser sends unasked.
	// Another site's page would then act as its visitor, so each origin must be named.
	Cookies bool
	Names   setting.Names
	// OnRefusal is called for each request that is turned away.
	OnRefusal func()
}

// A Guard refuses unwanted pages, and answers CORS for the others.
type Guard struct{ config Config }

// NewGuard checks and normalises the config's origins and hosts.
func NewGuard(config Config) (*Guard, error) {
	config.Origins, config.Hosts = slices.Clone(config.Origins), slices.Clone(config.Hosts)
	for i, origin := range config.Origins {
		var ok bool
		if config.Origins[i], ok = normalOrigin(origin); !ok {
			return nil, fmt.Errorf("%s %q is not an origin; write it as https://app.example.com, https://*.example.com, http://localhost:*, capacitor://localhost or *",
				config.Names.Of(setting.AllowOrigins), origin)
		}
		if config.Cookies && (config.Origins[i] == "*" || config.Origins[i] == "null") {
			return nil, fmt.Errorf("%s %q would let any site's page use its visitor's cookies; list your own origins, or use tokens in place of %s",
				config.Names.Of(setting.AllowOrigins), origin, config.Names.Of(setting.Authenticate))
		}
	}
	for i, host := range config.Hosts {
		if config.Hosts[i] = hostname(strings.TrimSpace(host)); strings.Contains(host, "/") || config.Hosts[i] == "" {
			return nil, fmt.Errorf("%s %q is not a host name; write it as relay.internal, *.internal or *", config.Names.Of(setting.AllowHosts), host)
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
		header.Add("Vary", "Origin")
		if err := g.check(r, origin); err != nil {
			g.config.OnRefusal()
			transport.WriteError(w, err)
			return
		}
		if origin != "" {
			header.Set("Access-Control-Allow-Origin", origin)
			header.Set("Access-Control-Expose-Headers", "Gapless-Conn, Retry-After")
			// The application's login may read a cookie, and so may a proxy. Any site can make its origin "null".
			if origin != "null" && g.isNamed(r, origin) {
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
	header.Add("Vary", "Access-Control-Request-Headers")
	header.Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
	header.Set("Access-Control-Allow-Headers", strings.Join(allowed, ", "))
	header.Set("Access-Control-Max-Age", "7200")
	w.WriteHeader(http.StatusNoContent)
}

func (g *Guard) check(r *http.Request, origin string) error {
	if name := hostname(r.Host); g.config.CheckHost && !isAddress(name) && !isLocal(name) && !g.allowsHost(name) {
		return protocol.CodeForbidden.Errorf("a relay without tokens does not answer to the name %.100q; allow it with %s",
			name, g.config.Names.Of(setting.AllowHosts))
	}
	// An image or a script sends cookies and no Origin. A link may still open the console.
	if origin == "" && g.config.Cookies && isCrossOrigin(r) && r.Header.Get("Sec-Fetch-Dest") != "document" {
		return protocol.CodeForbidden.Errorf("another site's page may not embed this relay's answers; use fetch, EventSource or WebSocket")
	}
	if origin == "" || slices.Contains(g.config.Origins, "*") || g.isNamed(r, origin) {
		return nil
	}
	return protocol.CodeForbidden.Errorf("pages from %.100q may not use this relay; allow them with %s", origin, g.config.Names.Of(setting.AllowOrigins))
}

func (g *Guard) allowsHost(name string) bool {
	return slices.ContainsFunc(g.config.Hosts, func(pattern string) bool { return pattern == "*" || matchesName(pattern, name) })
}

// isNamed reports whether an origin is allowed by something other than "*".
func (g *Guard) isNamed(r *http.Request, origin string) bool {
	origin = strings.ToLower(origin)
	if slices.ContainsFunc(g.config.Origins, func(pattern string) bool { return matchesOrigin(pattern, origin) }) {
		return true
	}
	page, err := url.Parse(origin)
	if err != nil || page.Host == "" {
		return false
	}
	// A page on the relay's own host may have come over plain HTTP, where anyone could have written it.
	otherScheme := g.config.Cookies && (isCrossOrigin(r) || cameOverTLS(r) && page.Scheme != "https")
	return strings.EqualFold(page.Host, r.Host) && !otherScheme || g.config.LocalOrigins && isLocal(hostname(page.Host))
}

// cameOverTLS believes a proxy's header, since that can only refuse more pages.
func cameOverTLS(r *http.Request) bool {
	return r.TLS != nil || strings.HasPrefix(r.Header.Get("X-Forwarded-Proto"), "https")
}

// isCrossOrigin reports whether the browser itself says that another origin made the request.
func isCrossOrigin(r *http.Request) bool {
	site := r.Header.Get("Sec-Fetch-Site")
	return site == "cross-site" || site == "same-site"
}

func isAddress(name string) bool {
	_, err := netip.ParseAddr(name)
	return err == nil
}

func isLocal(name string) bool {
	address, _ := netip.ParseAddr(name)
	return address.IsLoopback() || name == "localhost" || strings.HasSuffix(name, ".localhost")
}
