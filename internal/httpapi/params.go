package httpapi

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// params reads a query string, and keeps the first error. An empty value counts as absent.
type params struct {
	values url.Values
	err    error
}

func readParams(r *http.Request) *params {
	values, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		// The parser's error may quote a token.
		return &params{err: protocol.CodeBadRequest.Errorf("the query string cannot be read; percent-encode its values")}
	}
	return &params{values: values}
}

func (p *params) fail(format string, args ...any) {
	p.err = cmp.Or(p.err, error(protocol.CodeBadRequest.Errorf(format, args...)))
}

func (p *params) streams() []string {
	streams := p.values["stream"]
	if len(streams) == 0 {
		p.fail(`"stream" is missing; add ?stream=chat.*, once for each pattern`)
	}
	return streams
}

func (p *params) text(name string) string { return strings.TrimSpace(p.exactText(name)) }

func (p *params) exactText(name string) string {
	if len(slices.Compact(p.values[name])) > 1 {
		p.fail("%q is given more than once; give it once", name)
	}
	return p.values.Get(name)
}

func (p *params) cursor(text string) *protocol.Cursor {
	if text == "" {
		return nil
	}
	cursor, err := protocol.ParseCursor(strings.TrimSuffix(text, endedSuffix))
	p.err = cmp.Or(p.err, err)
	return &cursor
}

// time reads RFC 3339, and returns the first microsecond since the Unix epoch that is not before it.
func (p *params) time(name string) *int64 {
	text := p.text(name)
	if text == "" {
		return nil
	}
	// The RFC allows lower case, and a space for the T. Any other space was a "+" that was not percent-encoded.
	normal := strings.ToUpper(text)
	if date, clock, _ := strings.Cut(normal, " "); len(date) == len(time.DateOnly) {
		normal = date + "T" + clock
	}
	at, err := time.Parse(time.RFC3339, strings.Replace(normal, " ", "+", 1))
	if err != nil {
		p.fail("%q is %.48q; give a date, a time and a zone, as in 2026-12-25T09:00:00Z or 2026-12-25T10:00:00.5+01:00", name, text)
	}
	return new(max(0, at.Add(time.Microsecond-time.Nanosecond).UnixMicro()))
}

func (p *params) number(name string, least, most int64) *int64 {
	text := p.text(name)
	if text == "" {
		return nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < least || n > most {
		p.fail("%q is %.32q; give a whole number from %d to %d", name, text, least, most)
	}
	return &n
}

// limit returns a page's size, or 0 for the default.
func (p *params) limit() int {
	if limit := p.number("limit", 1, protocol.MaxPageEvents); limit != nil {
		return int(*limit)
	}
	return 0
}

// hasFeature looks in the comma-separated "features". Unknown ones are ignored.
func (p *params) hasFeature(name string) bool {
	return slices.Contains(strings.Split(strings.Join(p.values["features"], ","), ","), name)
}

func (p *params) flag(name string) bool {
	text := cmp.Or(p.text(name), "false")
	set, err := strconv.ParseBool(text)
	if err != nil {
		p.fail("%q is %.32q; give true or false", name, text)
	}
	return set
}
