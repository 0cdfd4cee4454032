package policy

import (
	"os"
	"path/filepath"
	"slices"
)

// resolver fills in a Policy's paths.
type resolver struct {
	*Policy
	// trusted lists the paths whose meaning a replaced link would change.
	trusted []place
}

func (r *resolver) findHome() error {
	home, err := locate(r.Config.home())
	r.Home, r.Links = home.path, append(r.Links, home.links...)
	return err
}

func (r *resolver) findOwnFiles() error {
	c := r.Config
	own := func(path string) (string, error) {
		path, err := filepath.Abs(path)
		if err != nil {
			return "", err
		}
		found, err := locate(path)
		// A configuration may also come from a pipe, which is nothing to hide.
		if err == nil && !isKernelDir(found.path) && !slices.Contains(r.Hidden, found.path) {
			r.Hidden = append(r.Hidden, found.path)
		}
		r.trusted = append(r.trusted, found)
		return found.path, err
	}
	var err error
	if r.StateDir, err = own(c.StateDir); err != nil {
		return err
	}
	if isKernelDir(r.StateDir) {
		return c.invalid("state_dir", "%s cannot hold cordon's state", r.StateDir)
	}
	r.ScratchDir = filepath.Join(r.StateDir, "run")
	if os.Geteuid() == 0 {
		if r.ScratchDir, err = own(rootScratchDir); err != nil {
			return err
		}
	}
	// The default places count even when this run does not use them: the next one may.
	paths := append(c.configDirs(), c.defaultStateDir())
	for _, f := range c.files {
		paths = append(paths, f.name)
	}
	if c.Server.TLSKey != "" {
		paths = append(paths, c.Server.TLSKey)
	}
	for _, path := range paths {
		if _, err := own(path); err != nil {
			return err
		}
	}
	return nil
}

// refuseWritableLinks keeps a command from choosing, for a later run, what is
// mounted or which configuration is read.
func (r *resolver) refuseWritableLinks() error {
	for _, found := range r.trusted {
		if err := r.checkLinks(found); err != nil {
			return err
		}
	}
	return nil
}
