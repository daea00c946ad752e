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

func (f *follower) followSSE(ctx context.Context, address string) {
	w, lastID := f.watch(f.subscriber, f.cursor), ""
	if f.cursor != nil {
		lastID = f.cursor.String()
	}
	query := url.Values{"stream": f.Patterns, "from": {protocol.FromEarliest}}
	f.readSSE(ctx, address, f.newToken(), query, lastID, func(n note) { f.record(w, n) })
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
	if data := []byte(block["data"]); block["event"] == "closed" {
		var refusal protocol.Error
		if err := json.Unmarshal(data, &refusal); err != nil {
			return err
		}
		take(note{Kind: gotClosed, Code: refusal.Code})
	} else if len(data) > 0 {
		var e protocol.Event
		if err := json.Unmarshal(data, &e); err != nil {
			return err
		}
		take(note{Kind: gotEvent, event: digest(e)})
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
