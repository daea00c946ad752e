package input

import (
	"bytes"
	"errors"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var errBadUTF16 = errors.New("the UTF-16 text holds half a character, or U+FFFD in the place of one; " +
	"get a whole copy, or convert it with `iconv -f UTF-16 -t UTF-8`")

// newTextReader converts UTF-16 that has a byte-order mark to UTF-8. All other
// input passes unchanged, so that invalid UTF-8 can be refused at its line.
func newTextReader(r io.Reader) io.Reader {
	return transform.NewReader(r, strictTransformer{unicode.BOMOverride(transform.Nop)})
}

// A strictTransformer fails where its decoder would write U+FFFD, which x/text
// does for damaged UTF-16 without reporting an error.
type strictTransformer struct{ transform.Transformer }

func (t strictTransformer) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	// BOMOverride waits for three bytes, which would hold back a first line of
	// "1\n" in a live pipe. Two ASCII bytes need nothing after them to be decoded.
	complete := len(src) == 2 && max(src[0], src[1]) < utf8.RuneSelf
	nDst, nSrc, err = t.Transformer.Transform(dst, src, atEOF || complete)

	replaced := bytes.Index(dst[:nDst], []byte("\ufffd"))
	if copied := bytes.HasSuffix(src[:nSrc], dst[:nDst]); replaced >= 0 && !copied {
		return replaced, nSrc, errBadUTF16
	}
	return nDst, nSrc, err
}
