// Package eventdata turns a Go value into an event's data.
package eventdata

import (
	"bytes"
	"encoding/json"
	"unicode/utf8"

	"github.com/gapless-relay/gapless/protocol"
)

// Encode keeps a [json.RawMessage] token for token, and marshals any other value.
// It fails with a [protocol.Error].
func Encode(data any) ([]byte, error) {
	switch data := data.(type) {
	case json.RawMessage:
		return protocol.CompactData(data)
	case string:
		if !utf8.ValidString(data) { // encoding/json would replace the bad bytes
			return nil, protocol.CodeBadRequest.Errorf("data holds invalid UTF-8; convert the text to UTF-8, or send binary data as base64")
		}
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(data); err != nil {
		return nil, protocol.CodeBadRequest.Errorf("data cannot be written as JSON: %v; pass a value that encoding/json can marshal", err)
	}
	return protocol.CompactData(text.Bytes())
}
