//go:build slow

// Package slow holds the tests of the built binary that need minutes, or a lot
// of memory or disk. Run it with "make test-slow".
package slow

import (
	"os"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }
