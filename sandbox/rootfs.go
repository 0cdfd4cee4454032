package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/safefile"
	"github.com/cordon/cordon/sandbox/internal/wire"
)

const hostname = "cordon"

// A layout is a plan together with the host folders that back it.
type layout struct {
	plan
	spec Spec
	// dir is the sandbox's part of the scratch folder.
	dir   string
	owner safefile.Owner
}

func (l layout) root() string { return filepath.Join(l.dir, "root") }

// source returns the host file that is bound at e.Path, or "" for a tmpfs.
func (l layout) source(e entry) string {
	switch {
	case e.kind == hostEntry:
		return e.Path
	case e.kind == homeEntry:
		return l.spec.HomeStore
	case e.kind == hiddenEntry && e.isDir():
		return filepath.Join(l.dir, "hidden-dir")
	case e.kind == hiddenEntry:
		return filepath.Join(l.dir, "hidden-file")
	}
	return ""
}

// prepare makes what the mounts need on the host, and returns what the init is to check and apply.
func (l layout) prepare() (wire.Setup, error) {
	setup := wire.Setup{Access: l.access()}
	// The mode is set apart from the umask: the sandbox's uid has to pass through.
	if err := errors.Join(os.Mkdir(l.dir, 0o700), os.Chmod(l.dir, 0o711), l.mkdir(l.root()+"/dev")); err != nil {
		return setup, err
	}
	if err := errors.Join(l.writeEtc(), l.makeStandIns()); err != nil {
		return setup, err
	}
	unstaged := l.unstaged()
	for i, e := range unstaged {
		if err := l.prepareMountPoint(e, unstaged[:i].innermost(e.Path)); err != nil {
			return setup, err
		}
		if e.kind == tmpEntry {
			setup.Sized = append(setup.Sized, e.Path)
			continue
		}
		stat, err := l.prepareSource(e)
		if err != nil {
			return setup, err
		}
		setup.Mounts = append(setup.Mounts, wire.Identity{Path: e.Path, Dev: stat.Dev, Ino: stat.Ino, ReadOnly: !e.Writable})
	}
	var err error
	setup.Links, err = l.makeLinks()
	return setup, err
}

func (p plan) access() (access wire.Access) {
	for _, e := range p {
		if e.Writable {
			access.Writable = append(access.Writable, e.Path)
		}
		// Landlock's rights reach down through mounts.
		if e.kind == tmpEntry && !p.holdsHostFiles(e.Path) {
			access.Sockets = append(access.Sockets, e.Path)
		}
	}
	return access
}

// prepareMountPoint clears the way in the private home, where an earlier command may have left a link.
func (l layout) prepareMountPoint(e entry, cover *entry) error {
	if cover == nil || cover.kind != homeEntry {
		return nil
	}
	return safefile.MakeMountPoint(l.spec.HomeStore, strings.TrimPrefix(e.Path, cover.Path+"/"), e.kind != hostEntry || e.isDir(), l.owner)
}

// prepareSource makes the file that is bound at e.Path, if it is ours to make, and describes it.
func (l layout) prepareSource(e entry) (unix.Stat_t, error) {
	source := l.source(e)
	var err error
	switch {
	case e.kind == hostEntry:
		return e.stat, nil
	case e.kind == homeEntry:
		// An earlier command may have locked itself out.
		err = errors.Join(os.MkdirAll(source, 0o700), os.Chmod(source, 0o700), os.Lchown(source, l.owner.UID, l.owner.GID))
	case e.kind == hiddenEntry && e.isDir():
		err = os.Mkdir(source, 0)
	case e.kind == hiddenEntry:
		var f *os.File
		if f, err = os.OpenFile(source, os.O_CREATE|os.O_EXCL, 0); err == nil {
			err = f.Close()
		}
	}
	// Hidden entries share their stand-ins.
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return unix.Stat_t{}, err
	}
	return safefile.Stat(source)
}

// mkdir makes a folder, and its parents, in which libcontainer can create mount points.
func (l layout) mkdir(path string) error {
	if _, err := os.Lstat(path); err == nil {
		return nil
	}
	if err := l.mkdir(filepath.Dir(path)); err != nil {
		return err
	}
	return errors.Join(os.Mkdir(path, 0o755), os.Lchown(path, l.owner.UID, l.owner.GID))
}

func (l layout) writeEtc() error {
	user, uid, gid := l.spec.User, os.Geteuid(), os.Getegid()
	if strings.Contains(user+l.spec.Home, "\n") {
		return fmt.Errorf("the user %q with the home %q cannot be written to passwd", user, l.spec.Home)
	}
	if isRoot() {
		gid = 0
	}
	files := map[string]string{
		// Files of anyone else appear to belong to nobody.
		"passwd":        fmt.Sprintf("%s:x:%d:%d::%s:/bin/bash\nnobody:x:65534:65534::/nonexistent:/bin/false\n", user, uid, gid, l.spec.Home),
		"group":         fmt.Sprintf("%s:x:%d:\nnogroup:x:65534:\n", user, gid),
		"hostname":      hostname + "\n",
		"hosts":         "127.0.0.1 localhost " + hostname + "\n::1 localhost ip6-localhost\n",
		"nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
	}
	maps.Copy(files, l.spec.Etc)

	if err := l.mkdir(filepath.Join(l.root(), "etc")); err != nil {
		return err
	}
	for name, text := range files {
		if err := l.writeEtcFile(name, text, os.O_EXCL); err != nil {
			return err
		}
	}
	return nil
}

func (l layout) writeEtcFile(name, text string, flag int) error {
	if name != filepath.Base(name) {
		return fmt.Errorf("%q is not the name of a file in /etc", name)
	}
	f, err := os.OpenFile(filepath.Join(l.root(), "etc", name), os.O_WRONLY|os.O_CREATE|flag, 0o644)
	if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	return errors.Join(err, f.Chown(l.owner.UID, l.owner.GID), f.Close())
}

// AppendEtc adds text to one of the files of Spec.Etc.
//
// Deprecated: AppendEtc is exported for cordon's own use, and is not part of the stable API.
func (s *Sandbox) AppendEtc(name, text string) error {
	return s.layout.writeEtcFile(name, text, os.O_APPEND)
}

func (l layout) makeStandIns() error {
	return errors.Join(l.mkdir(l.root()+standIns), os.Mkdir(l.root()+maskDir, 0), os.WriteFile(l.root()+maskFile, nil, 0))
}

// makeLinks makes the links that lie on the root, and returns those that lie in private folders.
func (l layout) makeLinks() ([]wire.Link, error) {
	var private []wire.Link
	var made plan
	usual := []Link{{"/var/tmp", "/tmp"}, {"/etc/mtab", "/proc/self/mounts"}}
	for _, link := range append(usual, l.spec.Links...) {
		if err := checkPath(link.Path); err != nil {
			return nil, err
		}
		// Nothing may be made through a link, which would lead out of the root.
		if l.holdsHostFiles(link.Path) || safefile.Within(l.spec.Home, link.Path) || made.innermost(link.Path) != nil {
			continue
		}
		if cover := l.innermost(link.Path); cover != nil {
			if cover.kind == homeEntry || cover.kind == tmpEntry {
				private = append(private, wire.Link(link))
			}
			continue
		}
		path := filepath.Join(l.root(), link.Path)
		if err := l.mkdir(filepath.Dir(path)); err != nil {
			return nil, err
		}
		if err := os.Symlink(link.Target, path); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
		made.put(entry{Mount: Mount{Path: link.Path}})
	}
	return private, nil
}

// remove deletes the sandbox's part of the scratch folder.
func (l layout) remove() error { return os.RemoveAll(l.dir) }
