//go:build slow

// Package slow holds the tests of the built binary that need minutes, or a lot
// of memory or disk. Run it with "make test-slow".
package slow

import (
	"log"
	"os"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

func TestMain(m *testing.M) {
	if settings := os.Getenv(workerVariable); settings != "" {
		log.Fatalf("the worker ended: %v", runWorker(settings))
	}
	os.Exit(harness.Main(m))
}
