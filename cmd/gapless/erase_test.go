package main

import (
	"strings"
	"testing"
)

// wantUsageError gives a URL that cannot be parsed, so that nothing is ever connected to.
func wantUsageError(t *testing.T, says string, args ...string) {
	t.Helper()
	err := run(t.Context(), append(args, "--database-url", "not a URL"))
	if exitCode(err) != exitUsage || !strings.Contains(err.Error(), says) {
		t.Errorf("%q gave %v, want a usage error that says %q", args, err, says)
	}
}

func TestAnEmptyOrRepeatedFlagNeverWidensAnErase(t *testing.T) {
	wantUsageError(t, "give --id, --stream or --sender", "erase")
	wantUsageError(t, "name one stream", "erase", "--sender", "ann", "--stream", "")
	wantUsageError(t, "--stream", "erase", "--sender", "ann", "--stream=")
	wantUsageError(t, "no pattern", "erase", "--stream", "a.*")
	wantUsageError(t, "cannot be a sender", "erase", "--stream", "a", "--sender", "")
	wantUsageError(t, "1 or more", "erase", "--stream", "a", "--id", "0")
	wantUsageError(t, "1 or more", "erase", "--stream", "a", "--id", "")
	wantUsageError(t, "twice", "erase", "--stream", "a", "--stream", "b")
}

func TestAVariableNeverChoosesWhatIsDestroyed(t *testing.T) {
	for name, args := range map[string]string{
		"GAPLESS_STREAM": "erase", "GAPLESS_SENDER": "erase --id 1", "GAPLESS_ID": "erase --stream a",
		"GAPLESS_MAX_AGE": "retention set a", "GAPLESS_MAX_EVENTS": "retention set a", "GAPLESS_KEEP_LAST": "retention set a --max-age 1h",
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, "1")
			wantUsageError(t, name, strings.Fields(args)...)
		})
	}
	t.Setenv("GAPLESS_STREAM", "stray")
	if got := parse(t, "erase", "--stream", "a", "--database-url", "not a URL").Erase.Stream; *got != "a" {
		t.Errorf("the stream is %q, want that of the flag", *got)
	}
}

func TestARuleThatMakesNoSenseIsRefused(t *testing.T) {
	for args, says := range map[string]string{
		"set a*": "a*", "unset a*": "a*", "set a --max-age 0": "7d", "set a --max-events 0": "1 or more", "set a --keep-last": "--max-age",
	} {
		wantUsageError(t, says, strings.Fields("retention "+args)...)
	}
}
