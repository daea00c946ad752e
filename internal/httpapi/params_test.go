package httpapi

import (
	"errors"
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

func readSince(text string) (*int64, error) {
	p := readParams(&http.Request{URL: &url.URL{RawQuery: "since=" + text}})
	since := p.time("since")
	return since, p.err
}

func TestATimeIsReadAsItArrivesInAURL(t *testing.T) {
	nine := time.Date(2026, 12, 25, 9, 0, 0, 0, time.UTC).UnixMicro()
	for text, want := range map[string]int64{
		"2026-12-25T09:00:00Z":           nine,
		"2026-12-25t09:00:00z":           nine,
		"2026-12-25T10:00:00%2B01:00":    nine,
		"2026-12-25T10:00:00+01:00":      nine,
		"2026-12-25+14:30:00+05:30":      nine,
		"2026-12-25T04:00:00-05:00":      nine,
		"2026-12-25T10:00:00.5+01:00":    nine + 500_000,
		"2026-12-25T09:00:00.000001Z":    nine + 1,
		"2026-12-25T09:00:00.000001001Z": nine + 2,
		"0001-01-01T00:00:00Z":           0,
	} {
		if got, err := readSince(text); err != nil || *got != want {
			t.Errorf("%s gave %d, %v; want %d", text, *got, err, want)
		}
	}
	// A time with no zone could be any of a day's, and a number may be in any unit.
	for _, text := range []string{"2026-12-25", "2026-12-25T09:00:00", "2026-12-25+09:00:00", "1798178400", "90m", "2026-02-30T09:00:00Z", "%FF"} {
		if _, err := readSince(text); !errors.Is(err, protocol.CodeBadRequest) {
			t.Errorf("%s gave %v, want bad_request", text, err)
		}
	}
}
