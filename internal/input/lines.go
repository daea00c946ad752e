package input

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/gapless-relay/gapless/protocol"
)

// maxTextBytes bounds a line, and a value as it was written. It leaves room for
// the whitespace that an event of the largest size may be printed with.
const maxTextBytes = 8 * protocol.MaxEventBytes

var (
	errTooLong = fmt.Errorf(
		"the value is over the limit of %d bytes; split it, or store it elsewhere and publish a reference", protocol.MaxEventBytes)
	errNUL = errors.New("the input holds a NUL byte, so it is binary, UTF-32, or UTF-16 with no byte-order mark; " +
		"convert text to UTF-8, as with `iconv -f UTF-16LE -t UTF-8`, or binary data to base64")
)

// A lineReader reads and counts lines that end in LF, CRLF or CR.
type lineReader struct {
	scanner  *bufio.Scanner
	number   int  // of the line that next last returned or failed at
	afterCR  bool // the previous line ended in CR, so an LF now belongs to it
	searched int  // bytes of the current line known to hold no line ending
}

func newLineReader(r io.Reader) *lineReader {
	lines := &lineReader{scanner: bufio.NewScanner(newTextReader(r))}
	lines.scanner.Buffer(make([]byte, 64<<10), maxTextBytes)
	lines.scanner.Split(lines.split)
	return lines
}

// next returns the next line that is not blank, or io.EOF. The line is valid
// until the next call.
func (l *lineReader) next() ([]byte, error) {
	for l.number++; l.scanner.Scan(); l.number++ {
		// Concatenated files have a byte-order mark each.
		line := bytes.TrimLeft(l.scanner.Bytes(), "\ufeff")
		if bytes.IndexByte(line, 0) >= 0 {
			return nil, errNUL
		}
		if len(bytes.TrimSpace(line)) > 0 {
			return line, nil
		}
	}
	if errors.Is(l.scanner.Err(), bufio.ErrTooLong) {
		return nil, errTooLong
	}
	return nil, cmp.Or(l.scanner.Err(), io.EOF)
}

// split differs from [bufio.ScanLines] in that a CR ends a line at once, and that
// a line cut short by a failed read is not returned.
func (l *lineReader) split(data []byte, atEOF bool) (advance int, line []byte, err error) {
	start := 0
	if l.afterCR && len(data) > 0 && data[0] == '\n' {
		start = 1
	}
	from := max(start, l.searched)
	if length := bytes.IndexAny(data[from:], "\r\n"); length >= 0 {
		end := from + length
		// In UTF-16LE without a mark, the first NUL may be the second byte of the line ending.
		if l.number == 1 && bytes.HasPrefix(data[end+1:], []byte{0}) {
			return 0, nil, errNUL
		}
		l.afterCR, l.searched = data[end] == '\r', 0
		return end + 1, data[start:end], nil
	}
	if atEOF && len(data) > start && l.scanner.Err() == nil {
		l.searched = 0
		return len(data), data[start:], nil
	}
	l.searched = len(data)
	return 0, nil, nil
}
