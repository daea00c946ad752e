//go:build torture

package torture

import (
	"flag"
	"os"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

var (
	seed   = flag.Uint64("seed", 1, "what the faults are drawn from")
	length = flag.Duration("time", 2*time.Minute, "how long to keep up the load and the faults")
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

func TestPromisesHoldUnderFaults(t *testing.T) { Run(t, *seed, *length) }
