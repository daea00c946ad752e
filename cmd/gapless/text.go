package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
)

// controlsLeftByJSON matches what a JSON string may hold unescaped, and a terminal would act on:
// control characters, and those that reorder a line.
var controlsLeftByJSON = regexp.MustCompile(`[\x{7f}-\x{9f}\x{202a}-\x{202e}\x{2066}-\x{2069}]`)

// escapeControls makes JSON safe to show, and keeps its value.
func escapeControls(jsonText string) string {
	return controlsLeftByJSON.ReplaceAllStringFunc(jsonText, func(control string) string { return fmt.Sprintf(`\u%04x`, []rune(control)[0]) })
}

func writeJSONLines[Row any](w io.Writer, page []Row) error {
	var lines strings.Builder
	encoder := json.NewEncoder(&lines)
	encoder.SetEscapeHTML(false)
	for _, row := range page {
		if err := encoder.Encode(row); err != nil {
			return err
		}
	}
	_, err := io.WriteString(w, escapeControls(lines.String()))
	return err
}

// quoteIfUnclear quotes a name that a terminal would not show as it is, or that a reader could take for something else.
func quoteIfUnclear(name string) string {
	if quoted := strconv.Quote(name); quoted != `"`+name+`"` || strings.ContainsAny(name, " (") {
		return quoted
	}
	return name
}

// aligned turns cells that end in tabs into columns.
func aligned(rows string) string {
	var text bytes.Buffer
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = io.WriteString(table, rows) // a buffer cannot fail
	_ = table.Flush()
	return text.String()
}
