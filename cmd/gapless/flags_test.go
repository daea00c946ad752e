package main

import (
	"strings"
	"testing"
	"time"
)

func TestSize(t *testing.T) {
	for text, want := range map[string]size{
		"0": 0, "4096": 4096, "12B": 12, "64KiB": 64 << 10, "8 mib": 8 << 20, "1.5MiB": 3 << 19, "1GiB": 1 << 30, "2MB": 2e6, "4.1MB": 4_100_000,
	} {
		var got size
		if err := got.UnmarshalText([]byte(text)); err != nil || got != want {
			t.Errorf("%s gave %d, %v; want %d", text, got, err, want)
		}
	}
	for text, says := range map[string]string{
		"": "64KiB", "MiB": "64KiB", "-1": "64KiB", "8M": "64KiB", "1,5MiB": "64KiB", "99999999999GiB": "too large",
	} {
		if err := new(size).UnmarshalText([]byte(text)); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q gave %v; want a word of %s", text, err, says)
		}
	}
}

func TestStatusShowsASizeWithOneDecimal(t *testing.T) {
	for bytes, want := range map[int64]string{0: "0.0 KiB", 120 << 10: "120.0 KiB", 3 << 19: "1.5 MiB", 1 << 50: "1024.0 TiB"} {
		if got := formatSize(bytes); got != want {
			t.Errorf("%d gave %s, want %s", bytes, got, want)
		}
	}
}

func TestDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "500ms": 500 * time.Millisecond, "1m30s": 90 * time.Second,
		"7d": 168 * time.Hour, "1d12h": 36 * time.Hour, "0.5d": 12 * time.Hour,
	} {
		var got duration
		if err := got.UnmarshalText([]byte(text)); err != nil || time.Duration(got) != want {
			t.Errorf("%s gave %v, %v; want %v", text, time.Duration(got), err, want)
		}
	}
	for text, says := range map[string]string{
		"": "30s", "30": "30s", "d": "30s", "7days": "30s", "1d12": "30s", "1d-1h": "30s", "-1d": "30s",
		"-1s": "negative", "200000d": "too long",
	} {
		if err := new(duration).UnmarshalText([]byte(text)); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q gave %v; want a word of %s", text, err, says)
		}
	}
}

func TestADurationIsPrintedAsItIsWritten(t *testing.T) {
	for _, text := range []string{"500ms", "30s", "10m", "1m30s", "1h", "1h10m", "7d", "1d12h"} {
		var parsed duration
		if err := parsed.UnmarshalText([]byte(text)); err != nil || formatDuration(time.Duration(parsed)) != text {
			t.Errorf("%s gave %s, %v", text, formatDuration(time.Duration(parsed)), err)
		}
	}
}
