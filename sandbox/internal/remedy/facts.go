package remedy

import (
	"errors"
	"os"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/rootfs"
)

// readFacts ignores errors: the start has failed already, and a fact that is missing only means no remedy.
func readFacts() facts {
	read := func(path string) string {
		data, _ := os.ReadFile(path)
		return strings.TrimSpace(string(data))
	}
	var name unix.Utsname
	_ = unix.Uname(&name)
	var openFiles unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &openFiles)
	seccompMode, _ := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)
	return facts{
		root:              os.Geteuid() == 0,
		release:           unix.ByteSliceToString(name.Release[:]),
		noProc:            procIsMissing(),
		openFiles:         openFiles.Cur,
		appArmorRestricts: read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns"),
		unprivilegedClone: read("/proc/sys/kernel/unprivileged_userns_clone"),
		maxUserNamespaces: read("/proc/sys/user/max_user_namespaces"),
		appArmorLabel:     read("/proc/self/attr/apparmor/current"),
		filtered:          seccompMode == unix.SECCOMP_MODE_FILTER,
		nested:            unix.Access(rootfs.PlaceholderFile, unix.F_OK) == nil,
		hiddenInProc:      hiddenInProc(),
	}
}

// procIsMissing uses statfs, which needs no descriptor.
func procIsMissing() bool {
	var fs unix.Statfs_t
	err := unix.Statfs("/proc", &fs)
	return errors.Is(err, unix.ENOENT) || err == nil && fs.Type != unix.PROC_SUPER_MAGIC
}

func hiddenInProc() string {
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		// The kernel does not count binfmt_misc, whose mount point is always an empty directory.
		hides := strings.HasPrefix(m.Mountpoint, "/proc/") && !strings.HasSuffix(m.Mountpoint, "/binfmt_misc")
		return !hides, hides
	})
	if err != nil || len(mounts) == 0 {
		return ""
	}
	return mounts[0].Mountpoint
}
