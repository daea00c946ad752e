package main

import (
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
)

const root = "../../"

func readText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

// manual returns the README and the docs by path.
func manual(t *testing.T) map[string]string {
	t.Helper()
	pages := map[string]string{}
	paths, _ := filepath.Glob(root + "docs/*.md") // the pattern is valid
	for _, path := range append(paths, root+"README.md", root+"docs/openapi.yaml") {
		pages[path] = readText(t, path)
	}
	return pages
}

// captures returns the first group of each match.
func captures(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

const (
	flagPattern  = `(?:^|[^\w-])--([a-z][a-z-]*)`
	spanPattern  = "`([^`]+)`"
	fencePattern = "(?s)```\\w*\n(.*?)```"
)

// flagsByCommand has names such as "migrate up", and leaves out --help.
func flagsByCommand() map[string]map[string]*kong.Flag {
	all := map[string]map[string]*kong.Flag{}
	for _, command := range newParser(new(commands)).Model.Leaves(true) {
		all[command.Path()] = map[string]*kong.Flag{}
		for _, flag := range command.Flags {
			all[command.Path()][flag.Name] = flag
		}
	}
	return all
}

// flagRows returns the row that documents each flag of each command. A table is
// for the commands in its first heading, or else for its section's.
func flagRows(t *testing.T) map[[2]string]string {
	rows := map[[2]string]string{}
	var section string
	var owners []string
	for line := range strings.Lines(readText(t, root+"docs/cli.md")) {
		cell, _, _ := strings.Cut(strings.TrimPrefix(line, "| "), " | ")
		switch {
		case strings.HasPrefix(line, "## "):
			section = strings.TrimSpace(line[3:])
		case strings.HasPrefix(line, "| Flag of "):
			owners = captures(spanPattern, cell)
		case strings.HasPrefix(line, "| Flag |"):
			owners = []string{section}
		case strings.HasPrefix(line, "| `--"):
			for _, flag := range captures(flagPattern, cell) {
				for _, command := range owners {
					rows[[2]string{command, flag}] = line
				}
			}
		}
	}
	for _, row := range captures("(?m)^\\| (`--.*)", readText(t, root+"docs/limits.md")) {
		flag := captures(flagPattern, row)[0]
		rows[[2]string{"serve", flag}], rows[[2]string{"dev", flag}] = row, row
	}
	return rows
}

func TestFlagTablesHaveExactlyEachCommandsFlagsAndDefaults(t *testing.T) {
	rows, cli := flagRows(t), readText(t, root+"docs/cli.md")
	for command, flags := range flagsByCommand() {
		if name := strings.Fields(command)[0]; !regexp.MustCompile("(?m)^\\| \\[?`" + name + "`").MatchString(cli) {
			t.Errorf("cli.md does not list the command %s", name)
		}
		for name, flag := range flags {
			row, ok := rows[[2]string{command, name}]
			if !ok {
				t.Errorf("no table has --%s of %s", name, command)
			} else if !regexp.MustCompile(`\b` + regexp.QuoteMeta(flag.Default) + `\b`).MatchString(strings.ReplaceAll(row, ",000", "000")) {
				t.Errorf("the row of --%s lacks its default, %s", name, flag.Default)
			}
			delete(rows, [2]string{command, name})
		}
	}
	for key := range rows {
		t.Errorf("a table gives %s the flag --%s, which it does not have", key[0], key[1])
	}
}

// commandLines returns a page's code spans and example lines, cut where one program gives way to another.
func commandLines(page string) []string {
	prose := regexp.MustCompile(fencePattern).ReplaceAllString(page, "")
	code := strings.Join(append(captures(fencePattern, page), captures(spanPattern, prose)...), "\n")
	return regexp.MustCompile(`\n|\| |&&|; `).Split(strings.ReplaceAll(code, "\\\n", " "), -1)
}

// Another program's flag passes if it is written after that program's name.
func TestEveryFlagInTheManualExists(t *testing.T) {
	byCommand, anyCommand := flagsByCommand(), map[string]*kong.Flag{}
	for _, flags := range byCommand {
		maps.Copy(anyCommand, flags)
	}
	invocation := regexp.MustCompile(`(?:^|gapless )(` + strings.Join(slices.Collect(maps.Keys(byCommand)), "|") + `) (.*)`)
	for path, page := range manual(t) {
		for _, line := range commandLines(page) {
			known := anyCommand
			if parts := invocation.FindStringSubmatch(line); parts != nil {
				known, line = byCommand[parts[1]], parts[2]
			} else if !strings.HasPrefix(line, "--") {
				continue
			}
			for _, flag := range captures(flagPattern, line) {
				if known[flag] == nil && flag != "help" {
					t.Errorf("%s: there is no --%s for %q", path, flag, line)
				}
			}
		}
	}
}

// The other way round, the manual gives a rule, so each variable is documented with its flag.
func TestEveryVariableInTheManualExistsAndEveryFlagHasOne(t *testing.T) {
	known := variablesUnder(newParser(new(commands)).Model.Node)
	var documented []string
	for key := range flagRows(t) {
		documented = append(documented, "GAPLESS_"+strings.ToUpper(strings.ReplaceAll(key[1], "-", "_")))
	}
	wantSameSet(t, "variables", documented, known)
	known = append(known, "GAPLESS_TEST_DATABASE_URL") // pgtest's
	for path, page := range manual(t) {
		for _, name := range captures(`\b(GAPLESS_[A-Z_]+)`, page) {
			if !slices.Contains(known, name) {
				t.Errorf("%s: there is no %s", path, name)
			}
		}
	}
}

func wantSameSet(t *testing.T, what string, documented, actual []string) {
	t.Helper()
	documented, actual = slices.Compact(slices.Sorted(slices.Values(documented))), slices.Compact(slices.Sorted(slices.Values(actual)))
	if len(actual) == 0 || !slices.Equal(documented, actual) {
		t.Errorf("the manual has the %s\n%v, and the program\n%v", what, documented, actual)
	}
}

func table(t *testing.T, path, firstHeading string) string {
	t.Helper()
	_, rest, _ := strings.Cut(readText(t, root+path), "\n| "+firstHeading+" |")
	rows, _, _ := strings.Cut(rest, "\n\n")
	return rows
}

func TestManualHasExactlyTheErrorAndCloseCodes(t *testing.T) {
	source := readText(t, root+"protocol/error.go")
	codes, closeCodes := captures(`Code = "(\w+)"`, source), captures(`Close\w+ += (\d+)`, source)
	wantSameSet(t, "error codes", captures("\n\\| `(\\w+)`", table(t, "docs/protocol.md", "`code`")), codes)
	wantSameSet(t, "close codes", captures(`\n\| (\d+)`, table(t, "docs/protocol.md", "Close code")), closeCodes)
	everyPage := strings.Join(slices.Collect(maps.Values(manual(t))), "\n")
	for _, code := range closeCodes {
		if stated := captures(`\b(`+code+`)\b`, everyPage); len(stated) != 1 {
			t.Errorf("the manual has the close code %s %d times; link to its table instead", code, len(stated))
		}
	}
	reasons := captures("\n\\| `(\\w+)`", table(t, "docs/operations.md", "Reason in `gapless_closes_total`"))
	withCode := captures("`([a-z_]+)`", table(t, "docs/protocol.md", "Close code"))
	wantSameSet(t, "reasons for closing", append(withCode, "client", "cursor", "ended", "forbidden"), reasons) // those four have no code
	for path, page := range manual(t) {
		for _, code := range slices.Concat(
			captures("`((?:bad|too|key|rate|cursor)_[a-z_]+)`", page), captures(`\bcode"?(?::| ===?) ?"(\w+)"`, page),
			captures(`(?i)(?:close code|clos\w+(?: \w+){0,4} with) (\d{4})\b`, page),
		) {
			if !slices.Contains(codes, code) && !slices.Contains(closeCodes, code) {
				t.Errorf("%s: there is no code %s", path, code)
			}
		}
	}
}

func TestEveryRelativeLinkResolves(t *testing.T) {
	pages := manual(t)
	for path, page := range pages {
		prose := regexp.MustCompile(fencePattern).ReplaceAllString(page, "")
		for _, link := range captures(`(?:\]\(|\b(?:src|srcset|href)=")([^)"\s]+)`, prose) {
			address, err := url.Parse(link)
			if err != nil {
				t.Errorf("%s: %v", path, err)
				continue
			} else if address.IsAbs() {
				continue
			}
			target := path
			if address.Path != "" {
				target = filepath.Join(filepath.Dir(path), address.Path)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s, which does not exist", path, link)
			} else if address.Fragment != "" && !slices.Contains(anchors(readText(t, target)), address.Fragment) {
				t.Errorf("%s links to %s, but there is no such heading", path, link)
			}
		}
	}
}

func TestReadmeListsEveryPage(t *testing.T) {
	pages := manual(t)
	for path := range pages {
		if name := "docs/" + filepath.Base(path); name != "docs/README.md" && !strings.Contains(pages[root+"README.md"], "("+name) {
			t.Errorf("the README does not link to %s", name)
		}
	}
}

func TestGuidesShowTheCodeOfTheirExamples(t *testing.T) {
	indentation := regexp.MustCompile(`(?m)^[ \t]+`)
	for guide, files := range map[string][]string{
		"chat.md":       {"chat/main.go", "chat/schema.sql", "chat/page/app.js", "chat/page/messages.js", "chat/page/room.js"},
		"agent-feed.md": {"agent/server.py", "agent/page/agent.js"},
		"dashboard.md":  {"dashboard/schema.sql", "dashboard/dashboard.js"},
	} {
		var example strings.Builder
		for _, file := range files {
			example.WriteString(indentation.ReplaceAllString(readText(t, root+"examples/"+file), ""))
		}
		blocks := captures(fencePattern, readText(t, root+"docs/"+guide))
		if len(blocks) == 0 {
			t.Errorf("%s has no code", guide)
		}
		for _, block := range blocks {
			if !strings.Contains(example.String(), indentation.ReplaceAllString(block, "")) {
				t.Errorf("%s has code that its example has not:\n%s", guide, block)
			}
		}
	}
}

func anchors(page string) (names []string) {
	for _, heading := range captures(`(?m)^#+ (.*)`, page) {
		heading = regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading), "")
		names = append(names, strings.ReplaceAll(heading, " ", "-"))
	}
	return names
}
