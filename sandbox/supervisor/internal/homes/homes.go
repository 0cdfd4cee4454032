// Package homes keeps track of the private homes in a state directory.
//
// A home is homes/PLACE/CALLER, where both names are hashes. CALLER.json says whose it is, and the other entries whose
// names start with CALLER hold its private copies of git's controls. A CI job has such a tree in jobs/ID.
package homes

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/cordon/cordon/sandbox/internal/scratch"
)

const (
	labelVersion = 1
	labelSuffix  = ".json"
	// nameLength is that of PLACE and of CALLER.
	nameLength = 24
)

// The kinds of home.
const (
	Writable = "writable"
	ReadOnly = "read-only"
	// Job is the home of a CI job, and Cache holds the directories of ci.cache.
	Job   = "job"
	Cache = "cache"
)

// A Label says whose a home is. A home of the first release has none until it is used again.
type Label struct {
	Version int    `json:"version"`
	Kind    string `json:"kind"`
	// Workspace is the project, for a Cache.
	Workspace string `json:"workspace"`
	Caller    string `json:"caller"`
}

// A Home is one directory, with the label that it has.
type Home struct {
	Label
	ID, Path string
}

func hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])[:nameLength]
}

// CacheOf returns the directory that keeps a caller's ci.cache for a project.
func CacheOf(stateDir, project, callerID string) string {
	return filepath.Join(stateDir, "homes", hash("cache "+project), hash(callerID))
}

// CachePart returns the directory in a cache that is mounted at a path of the home.
func CachePart(cache, path string) string { return filepath.Join(cache, hash(path)) }

// Describe labels the home at path, unless it has a label.
func Describe(path string, label Label) error {
	f, err := os.OpenFile(path+labelSuffix, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	label.Version = labelVersion
	if err := errors.Join(json.NewEncoder(f).Encode(label), f.Close()); err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return nil
}

// List returns the lasting homes, and then those of CI jobs.
func List(stateDir string) ([]Home, error) {
	jobs, err := subdirectories(filepath.Join(stateDir, "jobs"))
	if err != nil {
		return nil, err
	}
	var all []Home
	for _, top := range append([]string{stateDir}, jobs...) {
		places, err := subdirectories(filepath.Join(top, "homes"))
		if err != nil {
			return nil, err
		}
		for _, place := range places {
			paths, err := subdirectories(place)
			if err != nil {
				return nil, err
			}
			for _, path := range paths {
				if len(filepath.Base(path)) == nameLength {
					all = append(all, read(path, stateDir, top != stateDir))
				}
			}
		}
	}
	return all, nil
}

func read(path, stateDir string, isJobs bool) Home {
	home := Home{ID: hash(strings.TrimPrefix(path, stateDir))[:12], Path: path}
	// A label is only shown. Without one that can be read, the home is listed as nobody's.
	text, err := os.ReadFile(path + labelSuffix)
	if err != nil || json.Unmarshal(text, &home.Label) != nil || home.Version != labelVersion {
		home.Label = Label{}
	}
	if isJobs {
		home.Kind = Job
	}
	return home
}

// subdirectories leaves out symlinks, and returns none for a directory that is not there.
func subdirectories(dir string) (paths []string, _ error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if entry.IsDir() {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths, err
}

// Size returns the bytes in the files of a home that can be reached.
func Size(path string) (size int64) {
	// Commands may close a directory, or remove a file meanwhile. The sum is then a little low.
	_ = filepath.WalkDir(path, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return nil
		}
		if info, err := entry.Info(); err == nil {
			size += info.Size()
		}
		return nil
	})
	return size
}

// Remove removes a home with its label and its private copies. The directory above stays, because it tells
// policy.Load that the workspace was once writable.
func Remove(path string) error {
	parent, name := filepath.Split(path)
	entries, err := os.ReadDir(parent)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), name) {
			err = errors.Join(err, scratch.RemoveAll(parent+entry.Name()))
		}
	}
	if err != nil {
		return fmt.Errorf("removing the home %s: %w", path, err)
	}
	return nil
}
