package graft

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/graft/errand"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

func init() {
	overlay := -1
	errand.Serve(keeperRole, func(request keeperRequest, _ []int) (answer errand.Answer, err error) {
		if overlay < 0 {
			overlay, err = mountOverlay(request.Lower, request.Layer)
			return answer, err
		}
		how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_BENEATH}
		part, err := unix.Openat2(overlay, request.Inside, &how)
		if err != nil {
			return answer, fmt.Errorf("the staged changes have removed or replaced it (%w): apply or discard them", err)
		}
		defer unix.Close(part)
		tree, err := clone(part)
		if err == nil {
			answer.FDs = []int{tree}
		}
		return answer, err
	})
}

// mountOverlay runs in the keeper, whose exit closes the descriptors.
func mountOverlay(lower Mount, layer string) (int, error) {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return -1, os.NewSyscallError("unshare", err)
	}
	// As a slave, this namespace keeps no filesystem busy that the host unmounts.
	if err := unix.Mount("", "/", "", unix.MS_SLAVE|unix.MS_REC, ""); err != nil {
		return -1, os.NewSyscallError("mount", err)
	}
	if err := CheckLower(lower.Source); err != nil {
		return -1, err
	}
	// These come first, since they may lie inside the folder that is about to be covered.
	upper, err := safefile.Open(filepath.Join(layer, UpperDir))
	if err != nil {
		return -1, err
	}
	work, err := safefile.Open(filepath.Join(layer, WorkDir))
	if err != nil {
		return -1, err
	}
	// Before Linux 6.15 a layer has to be attached. Only this one is id-mapped: the
	// upper one keeps the sandbox's ids, so the state folder needs no support for that.
	bottom, err := detach(lower)
	if err == nil {
		err = move(bottom, lower.Source)
	}
	if err == nil {
		err = matchOwner(upper, bottom)
	}
	if err != nil {
		return -1, err
	}

	// With these off, the upper layer is plain files, whiteouts and opaque folders, and
	// the lower one may change between mounts. userxattr turns off redirects and metacopy.
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,userxattr,index=off,xino=off", fdPath(bottom), fdPath(upper), fdPath(work))
	if err := unix.Mount("cordon", fdPath(bottom), "overlay", unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		return -1, overlayError(err, lower, layer)
	}
	overlay, err := safefile.Open(lower.Source)
	if err != nil {
		return -1, err
	}
	var fs unix.Statfs_t
	switch err := unix.Fstatfs(overlay, &fs); {
	case err != nil || fs.Type != unix.OVERLAYFS_SUPER_MAGIC:
		return -1, fmt.Errorf("%s changed while it was being mounted", lower.Source)
	case fs.Flags&unix.ST_RDONLY != 0:
		return -1, fmt.Errorf("the kernel could not write to %s: free some space there, or set CORDON_STATE_DIR to another folder", layer)
	}
	// The kernel makes it with mode 0, and whoever measures the layer has to look inside.
	return overlay, os.NewSyscallError("chmod", unix.Fchmodat(work, "work", 0o700, 0))
}

func fdPath(fd int) string { return fmt.Sprintf("/proc/self/fd/%d", fd) }

// matchOwner is needed because the overlay's root takes its owner from the upper layer.
func matchOwner(upper, lower int) error {
	var stat unix.Stat_t
	if err := unix.Fstat(lower, &stat); err != nil {
		return os.NewSyscallError("fstat", err)
	}
	err := unix.Fchownat(upper, "", int(stat.Uid), int(stat.Gid), unix.AT_EMPTY_PATH)
	if errors.Is(err, unix.EINVAL) {
		return nil // an ordinary user's namespace has no other id to give
	}
	return os.NewSyscallError("chown", err)
}

func overlayError(err error, lower Mount, layer string) error {
	var why string
	switch {
	case errors.Is(err, unix.ENODEV):
		why = "this kernel has no overlayfs: load it with `sudo modprobe overlay`"
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.EACCES):
		why = "a security module or a container's profile forbids overlays: allow cordon to mount them"
	default:
		why = "either " + layer + " cannot be an upper layer (set CORDON_STATE_DIR to a folder on ext4, XFS or Btrfs), " +
			"or the folder's own filesystem cannot be a lower one (FAT, one that ignores case, or two overlays deep)"
		if lower.UIDs != nil {
			why += ", or the kernel is older than 5.19, which root needs (run cordon as the folder's owner)"
		}
		why += "; `dmesg` says which"
	}
	return fmt.Errorf("the kernel refused the overlay (%w): %s", err, why)
}

// mountBeneath returns a mount point that lies inside dir, or "".
func mountBeneath(dir string) (string, error) {
	table, err := os.ReadFile("/proc/thread-self/mountinfo")
	if err != nil {
		return "", err
	}
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for line := range strings.Lines(string(table)) {
		const mountPoint = 4
		if fields := strings.Split(line, " "); len(fields) > mountPoint {
			if path := unescape.Replace(fields[mountPoint]); path != dir && safefile.Within(path, dir) {
				return path, nil
			}
		}
	}
	return "", nil
}
