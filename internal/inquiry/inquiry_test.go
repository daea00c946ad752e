package inquiry

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestACutAnswerKeepsThoseFurthestBehind(t *testing.T) {
	for name, subject := range map[string]string{"many": "a", "long": strings.Repeat("x", 1000)} {
		t.Run(name, func(t *testing.T) {
			matches := make([]Connection, maxConnections+1)
			for i := range matches {
				matches[i].Subject = subject
			}
			matches[maxConnections].BehindSeconds = 3
			answer := newAnswer("node", matches)
			text, _ := json.Marshal(answer)
			if kept := len(answer.Connections); kept == 0 || kept > maxConnections || len(text) > maxAnswerBytes+2*maxConnections {
				t.Fatalf("it kept %d, in %d bytes", kept, len(text))
			}
			if answer.Matched != len(matches) || answer.Connections[0].BehindSeconds != 3 {
				t.Errorf("it matched %d, and begins with %+v", answer.Matched, answer.Connections[0])
			}
		})
	}
}
