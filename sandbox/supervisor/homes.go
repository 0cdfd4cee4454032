package supervisor

import (
	"github.com/cordon/cordon/sandbox/internal/scratch"
	"github.com/cordon/cordon/sandbox/supervisor/internal/homes"
)

// A Home is a private home in the state directory.
//
// Deprecated: Home is exported for cordon's own use, and is not part of the stable API.
type Home struct {
	ID string `json:"id"`
	// Kind is writable, read-only, job or cache. Kind, Workspace and Caller are empty if they are not known.
	Kind string `json:"kind"`
	// Workspace is the project, for a cache.
	Workspace string `json:"workspace"`
	Caller    string `json:"caller"`
	Path      string `json:"path"`
}

// Homes lists the private homes of a state directory.
//
// Deprecated: Homes is exported for cordon's own use, and is not part of the stable API.
func Homes(stateDir string) ([]Home, error) {
	all, err := homes.List(stateDir)
	return convert(all, func(h homes.Home) Home { return Home{h.ID, h.Kind, h.Workspace, h.Caller, h.Path} }), err
}

// IsJobs reports whether the home ends with a CI job.
func (h Home) IsJobs() bool { return h.Kind == homes.Job }

// IsCache reports whether the home holds the directories of ci.cache.
func (h Home) IsCache() bool { return h.Kind == homes.Cache }

// Size adds up the sizes of the home's files.
func (h Home) Size() int64 { return homes.Size(h.Path) }

// Remove removes the home, and the private copies of git's controls that go with it. No sandbox may be using it.
func (h Home) Remove() error { return homes.Remove(h.Path) }

// RemoveAll is os.RemoveAll for a tree in which commands may have closed directories.
//
// Deprecated: RemoveAll is exported for cordon's own use, and is not part of the stable API.
func RemoveAll(path string) error { return scratch.RemoveAll(path) }
