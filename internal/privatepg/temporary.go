package privatepg

import (
	"context"
	"errors"
	"os"
)

// BinVariable names the folder of the binaries that a temporary server runs.
const BinVariable = "GAPLESS_POSTGRES_BIN"

// StartTemporary starts a server for a test, in a new folder. remove stops it and deletes that.
func StartTemporary(ctx context.Context, settings map[string]string) (server *Server, remove func() error, err error) {
	dir, err := os.MkdirTemp("", "gapless-pgtest-")
	if err != nil {
		return nil, nil, err
	}
	server, err = Open(ctx, Config{Dir: dir, BinDir: os.Getenv(BinVariable), Settings: settings, Disposable: true})
	if err != nil {
		return nil, nil, errors.Join(err, os.RemoveAll(dir))
	}
	remove = func() error { return errors.Join(server.Close(), os.RemoveAll(dir)) }
	if err := server.Start(ctx); err != nil {
		return nil, nil, errors.Join(err, remove())
	}
	return server, remove, nil
}
