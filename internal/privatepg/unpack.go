package privatepg

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/ulikunitz/xz"
)

const maxUnpacked = 2 << 30

// install unpacks a release in a staging folder and renames it to home, which is
// therefore whole or absent, however many processes try at once.
func install(jar []byte, home string) error {
	if err := os.MkdirAll(filepath.Dir(home), 0o755); err != nil {
		return err
	}
	stage, err := os.MkdirTemp(filepath.Dir(home), stagingPrefix)
	if err != nil {
		return err
	}
	defer os.RemoveAll(stage)
	if err := unpackJar(jar, stage); err != nil {
		return err
	}
	if err := openToAll(stage); err != nil {
		return err
	}
	if err := os.Rename(stage, home); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// unpackJar unpacks the one .txz that a release's jar wraps.
func unpackJar(jar []byte, dir string) error {
	archive, err := zip.NewReader(bytes.NewReader(jar), int64(len(jar)))
	if err != nil {
		return err
	}
	names, _ := fs.Glob(archive, "*.txz") // the pattern is well formed
	if len(names) != 1 {
		return errors.New("the archive does not hold one .txz file")
	}
	packed, err := archive.Open(names[0])
	if err != nil {
		return err
	}
	defer packed.Close()
	unpacked, err := xz.NewReader(bufio.NewReader(packed))
	if err != nil {
		return err
	}
	return untar(tar.NewReader(io.LimitReader(unpacked, maxUnpacked)), dir)
}

func untar(archive *tar.Reader, dir string) error {
	root, err := os.OpenRoot(dir) // no name or link can lead a write out of it
	if err != nil {
		return err
	}
	defer root.Close()
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := extract(root, header, archive); err != nil {
			return err
		}
	}
}

func extract(root *os.Root, header *tar.Header, content io.Reader) error {
	name := filepath.Clean(header.Name)
	if err := root.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeDir:
		return root.MkdirAll(name, 0o755)
	case tar.TypeSymlink:
		return root.Symlink(header.Linkname, name)
	case tar.TypeLink:
		return root.Link(header.Linkname, name)
	case tar.TypeReg:
		file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o755)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, content)
		return errors.Join(err, file.Close())
	}
	return nil
}

// openToAll lets the account that root drops to run the binaries, whatever the umask.
func openToAll(dir string) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() == fs.ModeSymlink {
			return err
		}
		return os.Chmod(path, 0o755)
	})
}
