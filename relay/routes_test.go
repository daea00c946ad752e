package relay

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

func TestOpenAPIHasExactlyTheRoutes(t *testing.T) {
	text, err := os.ReadFile("../docs/openapi.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var spec struct {
		Paths      map[string]map[string]struct{ Responses map[string]any }
		Components map[string]map[string]any
	}
	if err := yaml.Unmarshal(text, &spec); err != nil {
		t.Fatal(err)
	}
	r := new(Relay)
	served := map[string]bool{}
	for _, table := range []routeTable{r.clientRoutes(), r.healthRoutes(), moduleRoutes()} {
		for pattern := range table {
			served[strings.TrimSuffix(pattern, "{$}")] = true
		}
	}
	for path, operations := range spec.Paths {
		for method, operation := range operations {
			route := strings.ToUpper(method) + " " + path
			if !served[route] || len(operation.Responses) == 0 {
				t.Errorf("openapi.yaml has %s, which is not served or lists no responses", route)
			}
			delete(served, route)
		}
	}
	for route := range served {
		t.Errorf("%s is served, but missing from openapi.yaml", route)
	}
	for _, ref := range regexp.MustCompile(`#/components/(\w+)/(\w+)`).FindAllStringSubmatch(string(text), -1) {
		if spec.Components[ref[1]][ref[2]] == nil {
			t.Errorf("openapi.yaml refers to %s, which it does not define", ref[0])
		}
	}
}
