package main

import (
	"strings"
	"testing"
)

func TestEverySettingThatMessagesNameHasAFlagOfServe(t *testing.T) {
	fields := captures(`Field = "(\w+)"`, readText(t, root+"internal/setting/setting.go"))
	if len(fields) == 0 {
		t.Fatal("found no setting")
	}
	flags := flagsByCommand()["serve"]
	for _, field := range fields {
		name := flagOf(field)
		onlyInGo := field == "Authenticate" || field == "Migrate"
		if exists := flags[strings.TrimPrefix(name, "--")] != nil; exists == onlyInGo {
			t.Errorf("messages call %s %q; want a flag of serve, or none for a setting that only Go has", field, name)
		}
	}
}
