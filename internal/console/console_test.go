package console

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
)

func get(handler http.HandlerFunc, path string) *httptest.ResponseRecorder {
	answer := httptest.NewRecorder()
	handler(answer, httptest.NewRequest(http.MethodGet, path, nil))
	return answer
}

func TestEveryFileOfThePageIsServedWithATypeAndCannotBeFramed(t *testing.T) {
	paths := []string{"/"}
	for _, link := range regexp.MustCompile(`(?:src|href)="([^"?]+)"`).FindAllStringSubmatch(get(Serve, "/").Body.String(), -1) {
		paths = append(paths, "/"+link[1])
	}
	if len(paths) == 1 {
		t.Fatal("the page names no file")
	}
	for _, path := range paths {
		answer := get(Serve, path)
		kind, rules := answer.Header().Get("Content-Type"), answer.Header().Get("Content-Security-Policy")
		isPage := strings.HasPrefix(kind, "text/html")
		if answer.Code != http.StatusOK || kind == "" || isPage != (path == "/") || !strings.Contains(rules, "frame-ancestors 'none'") {
			t.Errorf("%s: status %d, type %q, policy %q", path, answer.Code, kind, rules)
		}
	}
}

func TestOtherFilesAreNotFound(t *testing.T) {
	for _, path := range []string{"/console/", "/console/absent.js", "/console/..%2Fconsole.go"} {
		if status := get(Serve, path).Code; status != http.StatusNotFound {
			t.Errorf("%s: status %d, want 404", path, status)
		}
	}
}
