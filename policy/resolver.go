package policy

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// Root's scratch folder lies outside the state folder, because its sandboxes run under a uid that cannot enter that.
const rootScratchDir, sharedScratchDir = "/run/cordon", "/dev/shm/cordon"

// prefersSharedMemory reports whether /run is on a disk, where making and removing a
// sandbox's mount points takes a fifth of a launch, and /dev/shm can serve instead.
func prefersSharedMemory() bool {
	isTmpfs := func(path string) bool {
		var fs unix.Statfs_t
		return isDir(path) && unix.Statfs(path, &fs) == nil && fs.Type == unix.TMPFS_MAGIC && fs.Flags&unix.ST_RDONLY == 0
	}
	var stat unix.Stat_t
	err := unix.Lstat(sharedScratchDir, &stat)
	isOurs := errors.Is(err, unix.ENOENT) || err == nil && stat.Uid == 0 && stat.Mode&unix.S_IFMT == unix.S_IFDIR
	return isOurs && !isTmpfs(filepath.Dir(rootScratchDir)) && isTmpfs(filepath.Dir(sharedScratchDir))
}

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
		// It is not located, since anybody could put a link there.
		if prefersSharedMemory() {
			r.ScratchDir, r.Hidden = sharedScratchDir, append(r.Hidden, sharedScratchDir)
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
