package policy

import "github.com/cordon/cordon/policy/internal/hostpath"

// These are the names under which guarded.go uses package hostpath.

type place struct {
	hostpath.Resolved
	path string
}

func locate(path string) (place, error) {
	found, err := hostpath.Resolve(path)
	return place{found, found.Path}, err
}

func within(path, dir string) bool { return hostpath.Within(path, dir) }

func (p *Policy) checkLinks(found place) error { return p.checkSymlinks(found.Resolved) }
