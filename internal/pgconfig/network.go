package pgconfig

import (
	"context"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// applyHostAddresses dials hostaddr, while host stays the name that TLS checks.
func applyHostAddresses(config *pgconn.Config, params parameters) error {
	list := params.take("hostaddr")
	if list == "" {
		return nil
	}
	addresses, err := parseAddresses(list)
	if err != nil {
		return err
	}
	named := hosts(config)
	if len(named) != 1 && len(named) != len(addresses) {
		return invalid("hostaddr", "one address for each host")
	}
	known := map[string][]string{}
	for i, address := range addresses {
		if host := named[min(i, len(named)-1)].Host; address != "" {
			known[host] = append(known[host], address)
		}
	}
	lookup := config.LookupFunc
	config.LookupFunc = func(ctx context.Context, host string) ([]string, error) {
		if found, ok := known[host]; ok {
			return found, nil
		}
		return lookup(ctx, host)
	}
	return nil
}

func parseAddresses(list string) ([]string, error) {
	addresses := strings.Split(list, ",")
	for _, address := range addresses {
		if _, err := netip.ParseAddr(address); err != nil && address != "" {
			return nil, invalid("hostaddr", "numeric addresses, and put names in host")
		}
	}
	return addresses, nil
}

// applyTCP sets the options of our end of the socket. As in libpq, 0 asks for a default.
func applyTCP(config *pgconn.Config, params parameters) error {
	keepalives := 1
	var idle, interval, count, userTimeout int
	for name, into := range map[string]*int{
		"keepalives": &keepalives, "keepalives_idle": &idle, "keepalives_interval": &interval, "keepalives_count": &count,
		"tcp_user_timeout": &userTimeout,
	} {
		text := params.take(name)
		if text == "" {
			continue
		}
		number, err := strconv.ParseInt(strings.TrimSpace(text), 10, 32)
		if err != nil && name == "tcp_user_timeout" {
			params[name] = text // with a unit, as in 30s, it is the server's setting of that name
			continue
		} else if err != nil {
			return invalid(name, "a whole number")
		}
		*into = max(0, int(number))
	}
	dialer := &net.Dialer{KeepAlive: -1, Control: setUserTimeout(userTimeout)}
	dialer.KeepAliveConfig = net.KeepAliveConfig{
		Enable: keepalives != 0, Idle: time.Duration(idle) * time.Second, Interval: time.Duration(interval) * time.Second, Count: count,
	}
	config.DialFunc = dialer.DialContext
	return nil
}
