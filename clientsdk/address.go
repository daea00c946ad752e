package clientsdk

import (
	"math/rand/v2"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

const socketPath = "/v1/ws"

// A node is one of the relay's addresses.
type node struct {
	url       string
	notBefore time.Time // from Retry-After
}

// parseAddresses shuffles the nodes, so that clients spread over them.
func parseAddresses(list string) ([]*node, error) {
	var nodes []*node
	for address := range strings.SplitSeq(list, ",") {
		if address = strings.TrimSpace(address); address == "" {
			continue
		}
		socket, problem := socketURL(address)
		if problem != "" {
			return nil, badAddress(problem)
		}
		nodes = append(nodes, &node{url: socket})
	}
	if len(nodes) == 0 {
		return nil, badAddress("is empty")
	}
	rand.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	return nodes, nil
}

// badAddress does not quote the address, which may be a database's, with a password.
func badAddress(problem string) error {
	return protocol.CodeBadRequest.Errorf(
		"the relay's address %s; write it as host:port or https://host, with commas between several", problem)
}

var socketSchemes = map[string]string{"http": "ws", "ws": "ws", "https": "wss", "wss": "wss"}

func socketURL(address string) (socket, problem string) {
	if !strings.Contains(address, "://") {
		address = "ws://" + address
	}
	u, err := url.Parse(address)
	switch {
	case err != nil:
		return "", "is not a URL"
	case socketSchemes[u.Scheme] == "":
		return "", "has a scheme other than http, https, ws and wss"
	case u.Hostname() == "":
		return "", "has no host"
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		return "", "has a user, query or fragment (a token is given separately)"
	case !validPort(u):
		return "", "has a port that is not from 1 to 65535"
	}
	base := strings.TrimSuffix(strings.TrimRight(u.EscapedPath(), "/"), socketPath)
	origin := url.URL{Scheme: socketSchemes[u.Scheme], Host: u.Host}
	return origin.String() + base + socketPath, ""
}

func validPort(u *url.URL) bool {
	if u.Port() == "" {
		return !strings.HasSuffix(u.Host, ":")
	}
	port, err := strconv.ParseUint(u.Port(), 10, 16)
	return err == nil && port > 0
}
