package hostpath

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Glob returns what filepath.Glob does for an absolute pattern, but does not ignore I/O errors. The directories
// that could not be listed because of EACCES are returned in unlistable, and any other failure is an error.
func Glob(pattern string) (matches, unlistable []string, err error) {
	host := &recordingFS{}
	matches, err = fs.Glob(host, strings.TrimLeft(pattern, "/"))
	if err := cmp.Or(err, host.err); err != nil {
		return nil, nil, err
	}
	for i, match := range matches {
		matches[i] = filepath.Join("/", match)
	}
	return matches, host.unlistable, nil
}

// A recordingFS is the host's root directory. It keeps the errors that fs.Glob throws away.
type recordingFS struct {
	unlistable []string
	err        error
}

func (r *recordingFS) Open(name string) (fs.File, error) {
	f, err := os.Open("/" + name)
	if err != nil {
		r.record(name, err)
		return nil, err
	}
	return f, nil
}

func (r *recordingFS) ReadDir(name string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir("/" + name)
	r.record(name, err)
	return entries, err
}

func (r *recordingFS) record(name string, err error) {
	switch {
	case err == nil || IsMissing(err):
	case errors.Is(err, fs.ErrPermission):
		r.unlistable = append(r.unlistable, filepath.Join("/", name))
	default:
		r.err = cmp.Or(r.err, err)
	}
}
