package main

import (
	"cmp"
	"fmt"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/gapless-relay/gapless/protocol"
)

// widestColumn keeps one long name from pushing all later lines aside.
const widestColumn = 32

// A prettyFormat lays events out for people. Later events are not known yet, so
// each column is as wide as its widest cell so far.
type prettyFormat struct{ widths [3]int }

func (f *prettyFormat) appendEvent(dst []byte, event protocol.Event) []byte {
	id := strconv.FormatInt(event.ID, 10)
	if event.ID < 0 {
		id = "~"
	}
	dst = append(f.appendCells(dst, event.TS, id, event.Stream, event.From), event.Data...)
	if event.Final {
		dst = append(dst, "  (final)"...)
	}
	return dst
}

func (f *prettyFormat) appendNotice(dst []byte, erasure protocol.Erasure) []byte {
	dst = f.appendCells(dst, erasure.TS, strconv.FormatInt(erasure.ID, 10), erasure.Stream, "")
	if erasure.Through > 0 {
		return fmt.Appendf(dst, "(erased through %d)", erasure.Through)
	}
	return fmt.Appendf(dst, "(erased %d)", erasure.IDs)
}

func (f *prettyFormat) appendCells(dst []byte, ts int64, id, stream, sender string) []byte {
	dst = time.UnixMicro(ts).AppendFormat(dst, "2006-01-02 15:04:05.000  ")
	for i, cell := range []string{id, quoteIfUnclear(stream), quoteIfUnclear(cmp.Or(sender, "-"))} {
		f.widths[i] = min(max(f.widths[i], utf8.RuneCountInString(cell)), widestColumn)
		dst = fmt.Appendf(dst, "%-*s  ", f.widths[i], cell)
	}
	return dst
}
