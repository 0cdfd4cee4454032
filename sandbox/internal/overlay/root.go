package overlay

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/loader"
	"github.com/cordon/cordon/sandbox/internal/nsops"
	"github.com/cordon/cordon/sandbox/internal/reexec"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// The directories of a Root's tmpfs, besides UpperDir and WorkDir.
const mergedDir, libDir = "merged", "lib"

// RootOptions describe the overlay of an image.
type RootOptions struct {
	// Lower is the image's directory.
	Lower Lower
	// Size is the capacity in bytes of the tmpfs that takes the changes.
	Size int64
	// Owner is who commands are, as the host sees them.
	Owner safefile.Owner
	// DiskDir is an unused path for the changes of an unprivileged user before Linux 6.6, where a tmpfs cannot store
	// the attributes that overlayfs needs. The caller removes it after Close.
	DiskDir string
	// Binary is the path from which this program was started.
	Binary string
}

// A Root is a writable overlay over an image, with the files that start this program in it.
//
// It is mounted in a namespace that only this process's descriptors keep alive, and that no process is in. So the
// host never sees its files, and the kernel frees them once this process and the sandboxes have ended, however they do.
type Root struct {
	ns nsops.MountNamespace
	// opened lists every descriptor to close. tmpfs and merged are two of them.
	opened        []int
	tmpfs, merged int
}

// tmpfsTakesUserXattrs reports whether the tmpfs at path can store attributes named user.*. Tests replace it.
var tmpfsTakesUserXattrs = func(path string) bool {
	_, err := unix.Getxattr(path, "user.overlay.opaque", nil)
	return !errors.Is(err, unix.EOPNOTSUPP)
}

// MountRoot mounts the overlay. It fails with an *nsops.IDMapError if the image cannot be id-mapped.
func MountRoot(opts RootOptions) (*Root, error) {
	program, err := findProgram(opts.Binary)
	if err != nil {
		return nil, err
	}
	ns, err := nsops.NewMountNamespace()
	if err != nil {
		return nil, err
	}
	r := &Root{ns: ns}
	opts.Size += min(program.copiedBytes(), math.MaxInt64-opts.Size)
	err = r.mount(opts)
	if err == nil {
		err = r.addProgram(program)
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// keep notes a descriptor for Close.
func (r *Root) keep(fd int, err error) (int, error) {
	if err == nil {
		r.opened = append(r.opened, fd)
	}
	return fd, err
}

func (r *Root) mount(opts RootOptions) error {
	lower, at := opts.Lower, nsops.PathAt{Dir: unix.AT_FDCWD, Path: opts.Lower.Path}
	// Before Linux 6.15 overlayfs refuses a detached mount as lowerdir, so this one is attached. Only a writable mount
	// fails if it cannot be id-mapped, and overlayfs never writes to lowerdir.
	bottom, err := r.keep(r.ns.Stack(nsops.Mount{
		Source: lower.Path, Dev: lower.Dev, Ino: lower.Ino, Path: lower.Path, Writable: true, IDMap: lower.IDMap,
	}))
	if err != nil {
		return err
	}
	// The tmpfs covers the image's directory, which is the one directory that is sure to be there.
	r.tmpfs, err = r.keep(r.ns.MountFilesystem("tmpfs", fmt.Sprintf("mode=700,size=%d", opts.Size), at))
	if err != nil {
		return err
	}

	layer, xattrs := r.tmpfs, "userxattr"
	switch {
	case tmpfsTakesUserXattrs(fdPath(r.tmpfs)):
	case os.Geteuid() == 0:
		// Root's overlay can use trusted.*, which every tmpfs stores.
		xattrs = "redirect_dir=nofollow,metacopy=off"
	default:
		if err := os.Mkdir(opts.DiskDir, 0o700); err != nil {
			return err
		}
		layer, err = r.keep(r.ns.Open(nsops.PathAt{Dir: unix.AT_FDCWD, Path: opts.DiskDir}))
		if err != nil {
			return err
		}
	}
	upper, work, merged := fdPath(layer)+"/"+UpperDir, fdPath(layer)+"/"+WorkDir, fdPath(r.tmpfs)+"/"+mergedDir
	// The overlay's root takes its owner and its mode from upperdir.
	err = errors.Join(makeDir(upper), makeDir(work), makeDir(merged), os.Chown(upper, opts.Owner.UID, opts.Owner.GID))
	if err != nil {
		return err
	}
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,%s,index=off,xino=off", fdPath(bottom), upper, work, xattrs)
	r.merged, err = r.keep(r.ns.MountFilesystem("overlay", options, nsops.PathAt{Dir: r.tmpfs, Path: mergedDir}))
	if err != nil {
		return explainRefusal(err, lower, "the state directory")
	}
	// The kernel makes this directory with mode 0, which would keep DiskDir from being removed.
	return os.Chmod(work+"/work", 0o700)
}

// makeDir makes a directory that everybody can search, whatever the umask.
func makeDir(path string) error {
	if err := os.Mkdir(path, 0o755); err != nil {
		return err
	}
	return os.Chmod(path, 0o755)
}

// A program is this program, with the files that start it.
type program struct {
	loader.Files
	running os.FileInfo
	// path is where the program can be bound from. If it is empty, the program has to be copied.
	path string
}

func findProgram(binary string) (p program, err error) {
	p.Files, err = loader.Find()
	if err != nil {
		return p, err
	}
	p.running, err = os.Stat("/proc/self/exe")
	if err != nil {
		return p, err
	}
	// Copying the program takes as long as a whole start. It is needed after an upgrade has replaced the file, and if
	// the uid of root's commands may not run it.
	const othersMayRun = 0o005
	if isFile(binary, p.running) && (os.Geteuid() != 0 || p.running.Mode()&othersMayRun == othersMayRun) {
		p.path = binary
	}
	return p, nil
}

// copiedBytes returns what addProgram writes to the tmpfs, which must not come out of the room for the changes.
func (p program) copiedBytes() int64 {
	if p.path == "" {
		return int64(len(p.Loader)) + p.running.Size()
	}
	return int64(len(p.Loader))
}

// addProgram fills libDir with this program and the files of package loader.
func (r *Root) addProgram(p program) (err error) {
	dir := fdPath(r.tmpfs) + "/" + libDir + "/"
	if err := makeDir(dir); err != nil {
		return err
	}
	if p.Loader != nil {
		if err := reexec.WriteProgram(dir+loader.LoaderName, bytes.NewReader(p.Loader)); err != nil {
			return err
		}
	}

	var binds []nsops.Bind
	bind := func(name, source string) error {
		binds = append(binds, nsops.Bind{
			From: nsops.PathAt{Dir: unix.AT_FDCWD, Path: source},
			Onto: nsops.PathAt{Dir: r.tmpfs, Path: libDir + "/" + name}, ReadOnly: true,
		})
		return os.WriteFile(dir+name, nil, 0)
	}
	for name, source := range p.Libraries {
		err = errors.Join(err, bind(name, source))
	}
	if p.path != "" {
		err = errors.Join(err, bind(loader.ProgramName, p.path))
	} else {
		err = errors.Join(err, reexec.CopySelf(dir+loader.ProgramName))
	}
	if err != nil {
		return err
	}
	if err := r.ns.BindAll(binds); err != nil {
		return err
	}
	if p.path != "" && !isFile(dir+loader.ProgramName, p.running) {
		return fmt.Errorf("%s changed while it was being mounted", p.path)
	}
	return nil
}

// isFile reports whether path is known to lead to the file.
func isFile(path string, file os.FileInfo) bool {
	found, err := os.Stat(path)
	return err == nil && os.SameFile(found, file)
}

// Path returns a path by which this process reaches the overlay, without the mounts that any sandbox has on it.
func (r *Root) Path() string { return fdPath(r.merged) }

// DetachedMount returns a bind mount of the overlay, which is attached nowhere yet.
func (r *Root) DetachedMount() (int, error) { return r.ns.Clone(r.merged) }

// DetachedProgram returns a bind mount of the files for loader.Dir, which is attached nowhere yet.
func (r *Root) DetachedProgram() (int, error) {
	dir, err := r.ns.Open(nsops.PathAt{Dir: r.tmpfs, Path: libDir})
	if err != nil {
		return -1, err
	}
	defer unix.Close(dir)
	return r.ns.Clone(dir)
}

// Close releases the overlay. Its files last for as long as a sandbox has a bind mount of it.
func (r *Root) Close() {
	for _, fd := range r.opened {
		unix.Close(fd)
	}
	r.ns.Close()
}
