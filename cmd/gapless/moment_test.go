package main

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
)

func TestMoment(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	now := time.Date(2026, 12, 29, 12, 0, 0, 0, berlin)
	for want, texts := range map[string][]string{
		"2026-12-29T08:00:00Z": {
			"3h", "180m", " 2h60m\r\n", "9:00", "09:00:00", "08:00Z", "1798531200000000", "2026-12-29 09:00", "2026-12-29T9:00", "2026-12-29\u00a009:00",
			"2026-12-29T08:00:00Z", "2026-12-29t08:00z", "2026-12-29 08:00:00 UTC", "2026-12-29 09:00:00+01", "2026-12-29 03:00 -0500", "2026-12-29T13:30:00+05:30",
		},
		"2026-12-29T08:00:00.25Z": {"2026-12-29T08:00:00.250Z", "2026-12-29 09:00:00,25"},
		"2026-12-29T11:00:00Z":    {"0s", "12:00"},
		"2026-12-28T22:00:00Z":    {"23:00"},
		"2026-12-28T23:00:00Z":    {"2026-12-29", "0:00"},
		"2026-12-22T11:00:00Z":    {"7d"},
		"2026-07-01T07:00:00Z":    {"2026-07-01 09:00"},
		"2026-10-25T02:00:00Z":    {"2026-10-25 03:00", "2026-10-25 03:00+01:00"},
	} {
		for _, text := range texts {
			if got, err := parseMoment(text, now); err != nil || got.UTC().Format(time.RFC3339Nano) != want {
				t.Errorf("%q gave %v, %v; want %s", text, got.UTC(), err, want)
			}
		}
	}
	for says, texts := range map[string][]string{
		"write it as":   {"", "0", "90", "-5m", "Z", "+01:00", "yesterday", "01/02/2026", "29.12.2026", "9:00 PM", "1798531200", "2026-12-29 09:00 EST"},
		"not a real":    {"2026-02-30", "2026-29-12", "24:00", "9:60"},
		"valid offset":  {"09:00+25:00"},
		"clocks change": {"2026-03-29 02:30", "2026-10-25 02:30"},
	} {
		for _, text := range texts {
			if got, err := parseMoment(text, now); err == nil || !strings.Contains(err.Error(), says) {
				t.Errorf("%q gave %v, %v; want a word of %q", text, got, err, says)
			}
		}
	}
}
