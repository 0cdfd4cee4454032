package sandbox

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// hostFacts are the settings that commonly keep a sandbox from starting.
type hostFacts struct {
	root bool
	// Each is the sysctl's value, or "" where the kernel lacks it.
	appArmorRestricts, unprivilegedClone, maxUserNamespaces string
	// appArmorLabel is the profile that this process runs under.
	appArmorLabel string
	// mountInfo is empty when /proc is not mounted.
	mountInfo string
	// filtered says that this process already has a seccomp filter, as in a container.
	filtered bool
	release  string
}

func readHostFacts() hostFacts {
	read := func(path string) string {
		data, _ := os.ReadFile(path) // absence is one of the facts
		return strings.TrimSpace(string(data))
	}
	var name unix.Utsname
	_ = unix.Uname(&name) // it cannot fail on a valid pointer
	return hostFacts{
		root:              isRoot(),
		appArmorRestricts: read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns"),
		unprivilegedClone: read("/proc/sys/kernel/unprivileged_userns_clone"),
		maxUserNamespaces: read("/proc/sys/user/max_user_namespaces"),
		appArmorLabel:     read("/proc/self/attr/apparmor/current"),
		mountInfo:         read("/proc/self/mountinfo"),
		filtered:          strings.Contains(read("/proc/self/status"), "Seccomp:\t2"),
		release:           unix.ByteSliceToString(name.Release[:]),
	}
}

// withRemedy adds to a launch error what would mend the host, if it is the host that is at fault.
func withRemedy(err error) error {
	if remedy := readHostFacts().remedy(err.Error()); remedy != "" {
		return fmt.Errorf("%s (the launch failed with: %w)", remedy, err)
	}
	return err
}

// remedy goes by the failure as well as the facts, so that it blames no setting for an error of another kind.
func (f hostFacts) remedy(failure string) string {
	failure = strings.ToLower(failure)
	refused := strings.Contains(failure, "not permitted") || strings.Contains(failure, "permission denied")
	unsharing := strings.Contains(failure, "unshare") || strings.Contains(failure, "user namespace")

	var major, minor int
	_, _ = fmt.Sscanf(f.release, "%d.%d", &major, &minor) // an odd release reads as 0.0
	switch {
	case major > 0 && (major < 5 || major == 5 && minor < 12):
		return "cordon needs Linux 5.12 or later, and this is " + f.release + ": upgrade the kernel"
	case f.mountInfo == "":
		return "/proc is not mounted: mount it with `mount -t proc proc /proc`"
	case unsharing && strings.Contains(failure, "no space left"):
		return "the limit on user namespaces (user.max_user_namespaces = " + f.maxUserNamespaces +
			") allows no more: raise it with `sudo sysctl user.max_user_namespaces=16384`"
	case f.filtered && (unsharing && refused || strings.Contains(failure, "function not implemented")):
		return "a seccomp filter around cordon refuses calls that it needs: start a container with " +
			"`--security-opt seccomp=unconfined`, or give a systemd unit `RestrictNamespaces=no` and `RestrictSUIDSGID=no`"
	case !refused:
		return ""
	case !f.root && unsharing && f.unprivilegedClone == "0":
		return "this kernel keeps user namespaces for root: run cordon as root, " +
			"or allow them with `sudo sysctl kernel.unprivileged_userns_clone=1`"
	case !f.root && f.appArmorRestricts == "1" && !strings.HasPrefix(f.appArmorLabel, "cordon"):
		return "AppArmor restricts user namespaces: allow them for this binary alone with " +
			"`cordon doctor --apparmor-profile | sudo tee /etc/apparmor.d/cordon && sudo apparmor_parser -r /etc/apparmor.d/cordon`"
	case strings.Contains(failure, `mounting "proc"`) && f.hiddenInProc() != "":
		return "a mount hides " + f.hiddenInProc() + ", and the kernel then refuses a new /proc: start a container with " +
			"`--security-opt systempaths=unconfined` (Docker), `--security-opt unmask=ALL` (Podman) or `procMount: Unmasked` " +
			"(Kubernetes), or give a systemd unit `ProtectKernelTunables=no` and `ProtectKernelLogs=no`"
	}
	return ""
}

// hiddenInProc returns a path in /proc that another mount covers, or "".
func (f hostFacts) hiddenInProc() string {
	for line := range strings.Lines(f.mountInfo) {
		const mountPoint = 4
		fields := strings.Fields(line)
		// The kernel does not count binfmt_misc, whose mount point is always empty.
		if len(fields) > mountPoint && strings.HasPrefix(fields[mountPoint], "/proc/") && !strings.HasSuffix(fields[mountPoint], "/binfmt_misc") {
			return fields[mountPoint]
		}
	}
	return ""
}

func idMapError(path string) error {
	return fmt.Errorf("the filesystem of %s (or one mounted beneath it) does not support id-mapped mounts, which root needs "+
		"in order to write there under an unprivileged uid: run cordon as the folder's owner instead of root, "+
		"or move the folder to ext4, XFS or Btrfs", path)
}
