package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gapless-relay/gapless/protocol"
)

// A cursorFile is the path of a file that holds a text cursor and a newline.
// Every later version must read that format.
type cursorFile string

// load returns nil if there is no file yet.
func (f cursorFile) load() (*protocol.Cursor, error) {
	file, err := os.Open(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, unusableCursorFile(err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, 1024))
	if err != nil {
		return nil, unusableCursorFile(err)
	}
	cursor, err := protocol.ParseCursor(strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff")))
	if err != nil {
		return nil, fmt.Errorf(
			"%s does not hold a cursor; write into it the id of the last event that you have, or delete it to start afresh", f)
	}
	return &cursor, nil
}

// save replaces the file in one step, so that a crash leaves the old cursor or the new.
func (f cursorFile) save(cursor protocol.Cursor) error {
	path := string(f)
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	// A fixed name, so that kills leave one stray file at most.
	tempPath := path + ".gapless-tmp"
	file, err := os.Create(tempPath)
	if err != nil {
		return unusableCursorFile(err)
	}
	_, err = fmt.Fprintln(file, cursor)
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
		err = os.Rename(tempPath, path)
	}
	if err != nil {
		return unusableCursorFile(err)
	}
	return nil
}

// firstReplayMark is the path of an empty file that exists while the cursor is in a
// first replay, which skips what retention removes. The cursor file has no room to say so.
func (f cursorFile) firstReplayMark() string { return string(f) + ".first-replay" }

func (f cursorFile) inFirstReplay() bool {
	_, err := os.Stat(f.firstReplayMark())
	return err == nil
}

// saveWithMark makes the mark before the cursor is saved, and removes it after. So no
// crash leaves a cursor of the first replay without it.
func (f cursorFile) saveWithMark(cursor protocol.Cursor, firstReplay bool) error {
	marked := f.inFirstReplay()
	if firstReplay && !marked {
		if err := os.WriteFile(f.firstReplayMark(), nil, 0o600); err != nil {
			return unusableCursorFile(err)
		}
	}
	if err := f.save(cursor); err != nil {
		return err
	}
	if marked && !firstReplay {
		if err := os.Remove(f.firstReplayMark()); err != nil {
			return unusableCursorFile(err)
		}
	}
	return nil
}

func unusableCursorFile(err error) error {
	return fmt.Errorf("cannot use the cursor file: %w; name a file in a folder that exists and that you can write to", err)
}
