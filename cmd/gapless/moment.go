package main

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A moment is a time in the past, written as a date and time, a time of day, how long
// ago it was, or an event's ts. Dates are year first, since 01/02/2026 has two readings.
type moment struct{ time.Time }

func (m *moment) UnmarshalText(text []byte) (err error) {
	m.Time, err = parseMoment(string(text), time.Now())
	return err
}

var (
	eventTSSyntax = regexp.MustCompile(`^\d{16}$`)
	// momentSyntax has a date, a time of day and a zone, each of which may be absent.
	momentSyntax = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)?(?:(?:^|[T ])(\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?))? ?(Z|UTC|[+-]\d\d(?::?\d\d)?)?$`)
)

// parseMoment takes a time with no zone to be in that of now.
func parseMoment(text string, now time.Time) (time.Time, error) {
	tidy := strings.Join(strings.Fields(text), " ")
	if ago := duration(0); ago.UnmarshalText([]byte(tidy)) == nil && tidy != "0" {
		return now.Add(-time.Duration(ago)), nil
	}
	if eventTSSyntax.MatchString(tidy) {
		ts, err := strconv.ParseInt(tidy, 10, 64)
		return time.UnixMicro(ts), err
	}
	parts := momentSyntax.FindStringSubmatch(strings.ToUpper(tidy))
	if parts == nil || parts[1]+parts[2] == "" {
		return time.Time{}, fmt.Errorf(`%q is not a time; write it as 90m, 7d, 09:00, "2026-12-29 09:00" or 2026-12-29T09:00:00Z`, text)
	}
	date, clock := parts[1], withSeconds(parts[2])
	zone, err := parseZone(parts[3], now.Location())
	if err != nil {
		return time.Time{}, fmt.Errorf("%q has no valid offset; write that as Z, +01:00 or -0500", text)
	}
	if date == "" {
		date = lastDateWith(clock, now.In(zone))
	}
	wall, err := time.Parse(time.DateTime, date+" "+clock)
	if err != nil {
		return time.Time{}, fmt.Errorf("%q is not a real date and time; write year-month-day, and hours from 0 to 23", text)
	}
	t, unique := onlyTimeShowing(wall, zone)
	if !unique {
		return time.Time{}, fmt.Errorf("%q is skipped or repeated when the clocks change; add its offset, such as +01:00", text)
	}
	return t, nil
}

// withSeconds completes a time of day to hh:mm:ss. None is midnight.
func withSeconds(clock string) string {
	if clock == "" {
		return "00:00:00"
	}
	if clock[1] == ':' {
		clock = "0" + clock
	}
	if len(clock) == len("hh:mm") {
		clock += ":00"
	}
	return clock
}

func parseZone(zone string, local *time.Location) (*time.Location, error) {
	switch zone {
	case "":
		return local, nil
	case "Z", "UTC":
		return time.UTC, nil
	}
	t, err := time.Parse("-0700", (strings.ReplaceAll(zone, ":", "") + "00")[:len("-0700")])
	_, offset := t.Zone()
	return time.FixedZone("", offset), err
}

// lastDateWith returns today's date, or yesterday's if that time of day is yet to come.
func lastDateWith(clock string, now time.Time) string {
	if clock > now.Format(time.TimeOnly) {
		now = now.AddDate(0, 0, -1)
	}
	return now.Format(time.DateOnly)
}

// onlyTimeShowing returns the time at which a zone's clocks show what wall does in UTC.
// Where they change there may be none or two, of which time.Date would silently pick one.
func onlyTimeShowing(wall time.Time, zone *time.Location) (t time.Time, unique bool) {
	found := map[int]bool{}
	for _, days := range []int{-1, 1} {
		_, offset := wall.AddDate(0, 0, days).In(zone).Zone()
		candidate := wall.Add(-time.Duration(offset) * time.Second).In(zone)
		if _, actual := candidate.Zone(); actual == offset {
			t, found[offset] = candidate, true
		}
	}
	return t, len(found) == 1
}
