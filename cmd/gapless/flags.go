package main

import (
	"fmt"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"
)

// decodeString keeps an argument's bytes. Kong's own decoder replaces invalid
// UTF-8, and the changed text would then pass every check.
func decodeString(ctx *kong.DecodeContext, target reflect.Value) error {
	token, err := ctx.Scan.PopValue("string")
	if err == nil {
		target.SetString(token.String())
	}
	return err
}

// A size is a number of bytes, written as 4096, 64KiB or 1.5MiB. go-humanize would
// read 1,5MiB as 15 MiB, and guess whether 8M is decimal or binary.
type size int

var (
	sizeSyntax = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?([a-z]*)$`)
	sizeUnits  = map[string]float64{
		"": 1, "b": 1, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "kb": 1e3, "mb": 1e6, "gb": 1e9,
	}
)

func (s *size) UnmarshalText(text []byte) error {
	parts := sizeSyntax.FindStringSubmatch(strings.ToLower(strings.TrimSpace(string(text))))
	if parts == nil || sizeUnits[parts[2]] == 0 {
		return fmt.Errorf("%q is not a size; write it as 4096, 64KiB or 8MiB", text)
	}
	number, err := strconv.ParseFloat(parts[1], 64)
	bytes := number * sizeUnits[parts[2]]
	if err != nil || bytes >= math.MaxInt {
		return fmt.Errorf("%q is too large a size; give a smaller one", text)
	}
	*s = size(math.Round(bytes))
	return nil
}

// A duration is written as 500ms, 30s, 7d or 1d12h. A day is 24 hours.
type duration time.Duration

var daysSyntax = regexp.MustCompile(`^(\d+(?:\.\d+)?)d(\d.*)?$`)

func (d *duration) UnmarshalText(text []byte) error {
	days, rest := "0", strings.TrimSpace(string(text))
	if parts := daysSyntax.FindStringSubmatch(rest); parts != nil {
		days, rest = parts[1], "0s"+parts[2]
	}
	perHour, daysErr := time.ParseDuration(days + "h")
	remainder, restErr := time.ParseDuration(rest)
	switch {
	case daysErr != nil || restErr != nil:
		return fmt.Errorf("%q is not a duration; write it as 500ms, 30s, 12h or 7d", text)
	case remainder < 0:
		return fmt.Errorf("%q is negative; give a duration of 0 or more", text)
	case perHour > (math.MaxInt64-remainder)/24:
		return fmt.Errorf("%q is too long a duration; give less than 290 years", text)
	}
	*d = duration(24*perHour + remainder)
	return nil
}

var zeroUnits = regexp.MustCompile(`([hm])(?:0m)?0s$`)

// formatDuration writes a duration as a flag takes it: 7d, 1d12h or 1m30s.
func formatDuration(d time.Duration) (text string) {
	const day = 24 * time.Hour
	if d >= day {
		text = fmt.Sprintf("%dd", int64(d/day))
	}
	if d%day != 0 || text == "" {
		text += zeroUnits.ReplaceAllString((d % day).String(), "$1")
	}
	return text
}
