package origin

import (
	"net/url"
	"strings"
)

// webPorts has the default port of each scheme that web sites use.
var webPorts = map[string]string{"http": ":80", "https": ":443"}

// normalOrigin spells a pattern as a browser spells an origin. Its host may start
// with "*.", and its port may be "*". Under an app's own scheme the host may also
// be empty, as in file://, or "*", since some extensions get a random one.
func normalOrigin(pattern string) (string, bool) {
	pattern = strings.ToLower(strings.TrimSpace(pattern))
	scheme, host, hasScheme := strings.Cut(pattern, "://")
	if !hasScheme {
		pattern = strings.TrimSuffix(pattern, "/")
		return pattern, pattern == "*" || pattern == "null"
	}
	host = strings.TrimSuffix(host, "/")
	defaultPort, isWeb := webPorts[scheme]
	fixed := strings.TrimPrefix(strings.TrimSuffix(host, ":*"), "*.")
	if !isWeb && (host == "" || host == "*") {
		fixed = "host" // only the scheme is left to check
	}
	parsed, err := url.Parse(scheme + "://" + fixed)
	if err != nil || parsed.Scheme != scheme || parsed.Host != fixed || fixed == "" || strings.Contains(fixed, "*") {
		return "", false
	}
	return scheme + "://" + strings.TrimSuffix(host, defaultPort), true
}

// matchesOrigin takes a pattern from [normalOrigin], and an origin in lower case.
func matchesOrigin(pattern, origin string) bool {
	if scheme, anyHost := strings.CutSuffix(pattern, "://*"); anyHost {
		return strings.HasPrefix(origin, scheme+"://")
	}
	pattern, anyPort := strings.CutSuffix(pattern, ":*")
	if rest, hasPort := strings.CutSuffix(strings.TrimRight(origin, "0123456789"), ":"); anyPort && hasPort {
		origin = rest
	}
	return matchesName(pattern, origin)
}

// matchesName lets "*." in a pattern stand for any subdomain.
func matchesName(pattern, name string) bool {
	before, after, wild := strings.Cut(pattern, "*.")
	return pattern == name || wild && strings.HasPrefix(name, before) && strings.HasSuffix(name, "."+after)
}
