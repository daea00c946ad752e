package access

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/gapless-relay/gapless/internal/auth"
	"github.com/gapless-relay/gapless/protocol"
)

// placeholder stands for the subject in a pattern, which is then a template.
const placeholder = "{sub}"

// rowBytes is the memory of a row beside its pattern, with its part of the spare capacity.
const rowBytes = 64

// rightSet has a bit for each [auth.Right].
type rightSet uint8

// parseRights ignores the rights that this node does not know.
func parseRights(names []string) (set rightSet) {
	for _, name := range names {
		if right, known := auth.ParseRight(name); known {
			set |= 1 << right
		}
	}
	return set
}

func (s rightSet) has(right auth.Right) bool { return s&(1<<right) != 0 }

// A grant is a row of gapless.grants, or what a change has made of one.
type grant struct {
	Subject string   `json:"subject"`
	Pattern string   `json:"pattern"`
	Rights  []string `json:"rights"`
}

func (g grant) isTemplate() bool { return strings.Contains(g.Pattern, placeholder) }

// rowFor returns the grant as it applies to a subject. It is not valid if the subject makes its pattern too long.
func (g grant) rowFor(subject string) (r row, valid bool) {
	r = row{pattern: g.Pattern, rights: parseRights(g.Rights)}
	if g.isTemplate() {
		r.pattern = strings.ReplaceAll(g.Pattern, placeholder, escape(subject))
		r.origin = g.Subject + " " + g.Pattern
	}
	_, err := protocol.ParsePatterns(r.pattern)
	return r, err == nil
}

// escape agrees with gapless.escape. Its result is one segment, and no two subjects share one.
func escape(subject string) string {
	var escaped []byte
	for _, b := range []byte(subject) {
		if 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || b == '_' || b == '-' {
			escaped = append(escaped, b)
		} else {
			escaped = fmt.Appendf(escaped, "%%%02X", b)
		}
	}
	return string(escaped)
}

// A row is one grant, with its template filled in.
type row struct {
	pattern string
	// origin tells apart the templates that give the same pattern. It is empty for any other grant.
	origin string
	rights rightSet
}

// stem is what each of the pattern's streams starts with.
func stem(pattern string) string { return strings.TrimSuffix(pattern, "*") }

func compareRows(a, b row) int {
	if order := strings.Compare(stem(a.pattern), stem(b.pattern)); order != 0 {
		return order
	}
	return cmp.Or(len(a.pattern)-len(b.pattern), strings.Compare(a.origin, b.origin))
}

func (r row) cost() int { return rowBytes + len(r.pattern) + len(r.origin) }

// A table holds grants in the order of their stems. Unlike [protocol.Patterns], it keeps
// those that a wider one covers, since they count again when that one is gone.
type table struct {
	rows  []row
	bytes int
}

// addAll takes rows that the table does not have.
func (t *table) addAll(rows []row) {
	for _, r := range rows {
		t.bytes += r.cost()
	}
	t.rows = append(t.rows, rows...)
	slices.SortFunc(t.rows, compareRows)
}

// set adds, changes or removes a row, and reports whether that made a difference.
func (t *table) set(r row) bool {
	i, found := slices.BinarySearchFunc(t.rows, r, compareRows)
	switch {
	case !found && r.rights == 0, found && t.rows[i].rights == r.rights:
		return false
	case !found:
		t.rows, t.bytes = slices.Insert(t.rows, i, r), t.bytes+r.cost()
	case r.rights == 0:
		t.rows, t.bytes = slices.Delete(t.rows, i, i+1), t.bytes-r.cost()
		if len(t.rows) < cap(t.rows)/4 {
			t.rows = append([]row(nil), t.rows...) // the budget no longer counts the rest
		}
	default:
		t.rows[i].rights = r.rights
	}
	return true
}

// from returns the rows from the first whose stem is not below this one.
func (t *table) from(start string) []row {
	return t.rows[sort.Search(len(t.rows), func(i int) bool { return stem(t.rows[i].pattern) >= start }):]
}

// allows looks for the pattern itself, and for each prefix that would cover it.
func (t *table) allows(right auth.Right, pattern string) bool {
	name := stem(pattern)
	for end := range len(name) + 1 {
		if end > 0 && end < len(name) && name[end-1] != '.' {
			continue
		}
		for _, r := range t.from(name[:end]) {
			if stem(r.pattern) != name[:end] {
				break
			} else if r.rights.has(right) && (r.pattern == pattern || strings.HasSuffix(r.pattern, "*") && !protocol.IsReserved(name)) {
				return true
			}
		}
	}
	return false
}

// appendReadable appends the pattern if it may be read, and otherwise the readable ones inside it.
func (t *table) appendReadable(dst []string, pattern string) []string {
	if t.allows(auth.Subscribe, pattern) {
		return append(dst, pattern)
	}
	if prefix, wild := strings.CutSuffix(pattern, "*"); wild {
		for _, r := range t.from(prefix) {
			if !strings.HasPrefix(r.pattern, prefix) {
				break
			} else if r.rights.has(auth.Subscribe) {
				dst = append(dst, r.pattern)
			}
		}
	}
	return dst
}
