package main

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

func TestEmbeddingPageShowsThisCode(t *testing.T) {
	code := read(t, "main.go") + read(t, "schema.sql") + read(t, "relay_test.go")
	blocks := regexp.MustCompile("(?s)```\\w+\n(.*?)```").FindAllStringSubmatch(read(t, "../../docs/embedding.md"), -1)
	if len(blocks) == 0 {
		t.Fatal("the page has no code")
	}
	for _, block := range blocks {
		if !strings.Contains(code, block[1]) {
			t.Errorf("the page has code that the example has not:\n%s", block[1])
		}
	}
}
