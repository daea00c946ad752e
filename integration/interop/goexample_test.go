//go:build interop && unix

package interop

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

const exampleProgram = `package main

import (
	"context"
	"fmt"
	"errors"
	"log"
	"slices"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/protocol"
)

func main() { log.Fatal(run(context.Background())) }

func run(ctx context.Context) error {
%s
	return nil
}

func conditional(ctx context.Context, client *clientsdk.Client, previous clientsdk.Receipt) clientsdk.Receipt {
%s
	return receipt
}

func onlyCompiled(ctx context.Context, client *clientsdk.Client, cursor clientsdk.Cursor, held []clientsdk.Event) error {
%s
	return nil
}
`

func TestNewModuleRunsTheGoExampleAndCompilesOnlyTheClient(t *testing.T) {
	t.Parallel()
	examples := codeBlocks(t, "docs/go-client.md", "go")
	if len(examples) != 3 {
		t.Fatalf("the page has %d Go examples, and this test runs one and compiles two; teach it the others", len(examples))
	}
	relay, user := harness.NewRelay(t), newTerminal(t)
	harness.WriteFile(t, filepath.Join(user.dir, "main.go"), fmt.Sprintf(exampleProgram, strings.ReplaceAll(examples[0], "localhost:7480", relay.Addr), examples[1], examples[2]))
	harness.WriteFile(t, filepath.Join(user.dir, "go.sum"), harness.ReadFile(t, root+"/go.sum"))
	user.run("go", "mod", "init", "example.com/shop")
	user.run("go", "mod", "edit", "-replace", module+"="+absolute(t, root), "-require", module+"@v0.0.0")
	user.run("go", "build", "-mod=mod", "-o", "shop")

	harness.Start(t, user.command("./shop")).WaitForOutput(`1 orders.eu {"id":7}`)

	modules := strings.Fields(user.run("go", "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}"))
	slices.Sort(modules)
	if got, want := slices.Compact(modules), []string{"example.com/shop", "github.com/coder/websocket", module}; !slices.Equal(got, want) {
		t.Errorf("the example compiles in %q, want only %q", got, want)
	}
	if packages := strings.Fields(user.run("go", "list", "-deps")); slices.Contains(packages, "testing") {
		t.Error("the example compiles in the package testing")
	}
}
