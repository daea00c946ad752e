package torture

import (
	"bufio"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"

	"github.com/gapless-relay/gapless/protocol"
)

func (f *follower) followSSE(ctx context.Context, node int) {
	w, began := f.begin(&node), f.now()
	query, lastID := url.Values{"stream": f.Patterns}, ""
	if f.cursor != nil {
		lastID = f.cursor.String()
	} else {
		query.Set("from", protocol.FromEarliest) // beside a cursor, it would imply skip_removed
	}
	if f.skips {
		query.Set("skip_removed", "true")
	}
	if f.Removal {
		query.Set("features", protocol.FeatureRemoval)
	}
	f.readSSE(ctx, f.front(node), f.newToken(), query, lastID, func(n note) {
		n.WrittenAfter = began
		f.record(w, n)
	})
}

// readSSE reads one response to its end. Like EventSource, it acts only on whole blocks.
func (r *run) readSSE(ctx context.Context, address, token string, query url.Values, lastID string, take func(note)) {
	response, err := r.request(ctx, http.MethodGet, "http://"+address+"/v1/sse?"+query.Encode(), token, nil,
		"Accept", "text/event-stream", "Last-Event-ID", lastID)
	if err != nil {
		return
	}
	defer response.Body.Close()
	block, lines := map[string]string{}, bufio.NewReader(response.Body)
	for {
		line, err := lines.ReadString('\n')
		if err != nil {
			return
		}
		if name, value, isField := strings.Cut(strings.TrimSuffix(line, "\n"), ":"); isField {
			block[name] = strings.TrimPrefix(value, " ")
			continue
		}
		if err := takeBlock(block, take); err != nil {
			take(note{Kind: gotClosed, Code: protocol.Code("unreadable: " + err.Error())})
			return
		}
		clear(block)
	}
}

func takeBlock(block map[string]string, take func(note)) error {
	if _, hasData := block["data"]; !hasData {
		return nil // as Firefox does, even if it has an id
	}
	if data := []byte(block["data"]); len(data) > 0 {
		n, err := decodeBlock(block["event"], data)
		if err != nil {
			return err
		}
		take(n)
	}
	if id, ok := block["id"]; ok {
		at, err := protocol.ParseCursor(id)
		if err != nil {
			return err
		}
		take(positionNote(at))
	}
	return nil
}

func decodeBlock(name string, data []byte) (note, error) {
	switch name {
	case "closed":
		var refusal protocol.Error
		err := json.Unmarshal(data, &refusal)
		return note{Kind: gotClosed, Code: refusal.Code}, err
	case "access":
		var c protocol.AccessChange
		err := json.Unmarshal(data, &c)
		return accessNote(c), err
	case "erased":
		var e protocol.Erasure
		err := json.Unmarshal(data, &e)
		return note{Kind: gotEvent, event: digestNotice(e)}, err
	}
	var e protocol.Event
	err := json.Unmarshal(data, &e)
	if name == "skipped" {
		return skippedNote(e.Cursor()), err
	}
	return note{Kind: gotEvent, event: digest(e)}, err
}
