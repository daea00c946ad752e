// Gapless is a durable event relay on Postgres, and its command-line client.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"reflect"
	"regexp"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/gapless-relay/gapless/protocol"
)

// commands lists the commands in the order of the help. Each has a method
// Run(context.Context) error, and a method Help() string with an example.
type commands struct {
	Dev         devCmd         `cmd:"" help:"Run a relay and a private Postgres, with no set-up."`
	Serve       serveCmd       `cmd:"" help:"Run a relay on your database."`
	Migrate     migrateCmd     `cmd:"" help:"Create, upgrade or remove the schema."`
	Status      statusCmd      `cmd:"" help:"Describe the log, and warn of what weakens its promises."`
	Streams     streamsCmd     `cmd:"" help:"Print the streams, with their sizes and last activity."`
	Connections connectionsCmd `cmd:"" help:"Print who is connected to each node, and who is behind."`
	Pub         pubCmd         `cmd:"" help:"Publish events, from an argument or from standard input."`
	Sub         subCmd         `cmd:"" help:"Print events as they are published, one a line."`
	History     historyCmd     `cmd:"" help:"Print the stored events, one a line."`
	Members     membersCmd     `cmd:"" help:"Print who is present on a stream."`
	Consumers   consumersCmd   `cmd:"" help:"List, reset and delete named consumers."`
	Token       tokenCmd       `cmd:"" help:"Print a token."`
	Revoke      revokeCmd      `cmd:"" help:"Refuse the tokens that a subject has been given so far."`
	Allow       allowCmd       `cmd:"" help:"Store a grant of rights for a subject, or for every subject."`
	Disallow    disallowCmd    `cmd:"" help:"Remove a stored grant, or some of its rights."`
	Grants      grantsCmd      `cmd:"" help:"Print the stored grants."`
	Retention   retentionCmd   `cmd:"" help:"Say how long the streams of a pattern keep their events."`
	Erase       eraseCmd       `cmd:"" help:"Erase an event, a stream, or all from a sender."`
	Trim        trimCmd        `cmd:"" help:"Remove the oldest events, whatever the retention rules say."`
	Completion  completionCmd  `cmd:"" help:"Print the script that completes commands and flags in a shell."`
	Version     versionCmd     `cmd:"" help:"Print the version and the commit."`
}

// Scripts rely on these exit codes.
const (
	exitOK       = 0
	exitFailure  = 1
	exitUsage    = 2
	exitCursor   = 3
	exitConflict = 4
)

// A usageError is a mistake on the command line that only Run can see.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func main() {
	// A closed pipe is then an error from Write, and commands get to clean up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so that a second signal ends the process

	err := run(ctx, os.Args[1:])
	code := exitCode(err)
	if code != exitOK {
		notef("%v", err)
	}
	os.Exit(code)
}

func newParser(root *commands) *kong.Kong {
	return kong.Must(root,
		kong.Name("gapless"),
		kong.Description("A durable event relay on Postgres.\n\nTo try it, run \"gapless dev\"."),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, WrapUpperBound: 120}),
		kong.KindMapper(reflect.String, kong.MapperFunc(decodeString)),
		kong.NamedMapper("database", kong.MapperFunc(decodeDatabaseURL)),
		kong.Resolvers(kong.ResolverFunc(resolveVariable)),
		kong.ValueFormatter(helpWithVariable),
		kong.Vars{"rights": allRights},
		relayDefaults(),
	)
}

func run(ctx context.Context, args []string) error {
	parser := newParser(new(commands))
	if len(args) > 0 && args[0] == completeCommand {
		return printCompletions(parser, args[1:])
	}
	for _, warning := range unknownVariables(parser.Model, os.Environ()) {
		notef("warning: %s", warning)
	}
	parsed, err := parser.Parse(withHelpFlag(args))
	if isClosedPipe(err) {
		return errOutputClosed // while printing help
	} else if err != nil {
		return explainUsage(err)
	}
	parsed.BindTo(ctx, (*context.Context)(nil))
	return parsed.Run()
}

// withHelpFlag makes "gapless" and "gapless help COMMAND" ask for help.
func withHelpFlag(args []string) []string {
	switch {
	case len(args) == 0:
		return []string{"--help"}
	case args[0] == "help":
		return append(args[1:], "--help")
	}
	return args
}

func explainUsage(err error) error {
	command := "gapless"
	if failure, ok := errors.AsType[*kong.ParseError](err); ok && failure.Context != nil {
		if node := failure.Context.Selected(); node != nil {
			command = node.FullPath()
		}
	}
	return usagef("%s; see \"%s --help\"", credentialPattern.ReplaceAllString(err.Error(), "$1(hidden)"), command)
}

// credentialPattern matches a database URL, token or secret given without its flag,
// which kong would quote in its error.
var credentialPattern = regexp.MustCompile(`(unexpected argument )(?:.*(?:@|password=).*|\S{32,})`)

func exitCode(err error) int {
	switch {
	case err == nil, errors.Is(err, errOutputClosed):
		return exitOK
	case errors.As(err, new(usageError)):
		return exitUsage
	case errors.Is(err, protocol.CodeCursorExpired), errors.Is(err, protocol.CodeCursorInvalid):
		return exitCursor
	case errors.Is(err, protocol.CodeConflict):
		return exitConflict
	}
	return exitFailure
}

// notef writes one line to standard error.
func notef(format string, args ...any) {
	var parts []string
	for line := range strings.Lines(fmt.Sprintf(format, args...)) {
		parts = append(parts, strings.TrimSpace(line))
	}
	stderr.replace("gapless: " + strings.Join(parts, " ") + "\n")
}
