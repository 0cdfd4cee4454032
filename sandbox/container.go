package sandbox

import (
	"fmt"
	"os"
	"strconv"

	"github.com/opencontainers/cgroups"
	devices "github.com/opencontainers/cgroups/devices/config"
	"github.com/opencontainers/runc/libcontainer"
	"github.com/opencontainers/runc/libcontainer/configs"
	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/mountplan"
	"github.com/cordon/cordon/sandbox/internal/nsops"
	"github.com/cordon/cordon/sandbox/internal/pid1"
	"github.com/cordon/cordon/sandbox/internal/rootfs"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// This file describes a sandbox to libcontainer.

func namespaceTypes() []configs.NamespaceType {
	return []configs.NamespaceType{
		configs.NEWUSER, configs.NEWNS, configs.NEWPID, configs.NEWNET,
		configs.NEWIPC, configs.NEWUTS, configs.NEWCGROUP,
	}
}

// containerConfig returns the configuration for these mounts. It refers to the user namespaces by descriptor, so
// the caller closes them once libcontainer has mounted.
func (l layout) containerConfig(plan mountplan.Plan, group *cgroups.Cgroup) (*configs.Config, userNamespaces, error) {
	umask, err := commandUmask()
	if err != nil {
		return nil, nil, err
	}
	c := l.baseConfig(group, umask)
	opened := userNamespaces{}
	for _, e := range plan {
		m := l.containerMount(e)
		if idMap := l.idMap(e); idMap != nil {
			path, err := opened.pathFor(*idMap)
			if err != nil {
				opened.close()
				return nil, nil, err
			}
			m.IDMapping = &configs.MountIDMapping{Recursive: true, UserNSPath: path}
		}
		c.Mounts = append(c.Mounts, m)
	}
	return c, opened, nil
}

// baseConfig returns what every sandbox has.
func (l layout) baseConfig(group *cgroups.Cgroup, umask uint32) *configs.Config {
	const inert = unix.MS_NOSUID | unix.MS_NOEXEC
	c := &configs.Config{
		Rootfs:     l.rootPath(),
		Readonlyfs: true,
		// With any other propagation, a filesystem that the host mounts later would arrive writable.
		RootPropagation: unix.MS_PRIVATE | unix.MS_REC,
		Hostname:        rootfs.Hostname,
		Networks:        []*configs.Network{{Type: "loopback"}},
		UIDMappings:     []configs.IDMap{{HostID: int64(l.owner.UID), Size: 1}},
		GIDMappings:     []configs.IDMap{{HostID: int64(l.owner.GID), Size: 1}},
		Capabilities:    &configs.Capabilities{},
		NoNewPrivileges: true,
		// The seccomp filter refuses the keyring calls, and a keyring for each sandbox would use up the uid's quota.
		NoNewKeyring:    true,
		Umask:           &umask,
		Cgroups:         group,
		RootlessEUID:    !isRoot(),
		RootlessCgroups: group.Rootless,
		// The network namespace is the sandbox's own, so its servers may use any port.
		Sysctl:        map[string]string{"net.ipv4.ip_unprivileged_port_start": "0"},
		ReadonlyPaths: []string{"/proc/sys"},
		MaskPaths:     []string{"/proc/keys", "/proc/key-users", "/proc/timer_list"},
		Mounts: []*configs.Mount{
			{Source: "proc", Destination: "/proc", Device: "proc", Flags: inert | unix.MS_NODEV},
			{
				Source: "devpts", Destination: "/dev/pts", Device: "devpts", Flags: inert,
				Data: "newinstance,ptmxmode=0666,mode=0600,uid=0,gid=0,max=256",
			},
		},
	}
	for _, kind := range namespaceTypes() {
		c.Namespaces.Add(kind, "")
	}
	// In a user namespace libcontainer binds each device from the host, so it needs no device numbers.
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty"} {
		c.Devices = append(c.Devices, &devices.Device{Path: "/dev/" + name})
	}
	return c
}

func (l layout) containerMount(e mountplan.Entry) *configs.Mount {
	if e.Kind == mountplan.Tmpfs {
		// Programs such as ssh distrust a home that everyone can write to.
		mode := "755"
		if e.Path == "/tmp" || e.Path == "/dev/shm" {
			mode = "1777"
		}
		return &configs.Mount{
			Source: "tmpfs", Destination: e.Path, Device: "tmpfs",
			Flags: unix.MS_NOSUID | unix.MS_NODEV, Data: "mode=" + mode + ",size=" + strconv.FormatInt(l.tmpSize, 10),
		}
	}
	return &configs.Mount{
		Source: l.source(e), Destination: e.Path, Device: "bind", Flags: unix.MS_BIND | unix.MS_REC,
		// MS_RDONLY in Flags would apply to the top mount only, and leave the mounts beneath it writable.
		RecAttr: &unix.MountAttr{Attr_set: nsops.Attributes(e.Writable)},
	}
}

// userNamespaces holds one user namespace for each id mapping in use.
type userNamespaces map[nsops.IDMap]*os.File

func (u userNamespaces) pathFor(idMap nsops.IDMap) (string, error) {
	if u[idMap] == nil {
		userns, err := idMap.UserNamespace()
		if err != nil {
			return "", err
		}
		u[idMap] = userns
	}
	return safefile.FDPath(u[idMap].Fd()), nil
}

func (u userNamespaces) close() {
	for _, userns := range u {
		userns.Close()
	}
}

// describeInit returns the process that libcontainer is to execute as pid 1. The caller closes its ExtraFiles.
func (l *launch) describeInit() (*libcontainer.Process, error) {
	p := &libcontainer.Process{
		Init:       true,
		Args:       []string{"/proc/self/exe", pid1.Argument},
		Env:        []string{"HOME=/", "GOMAXPROCS=2"},
		Cwd:        "/",
		ExtraFiles: []*os.File{l.control},
		Stderr:     &l.initStderr,
	}
	// libcontainer's user namespace has only the ids 0. Any others need a second one.
	if ids := l.layout.ids; ids != (IDs{}) {
		p.Env = append(p.Env, pid1.IdentityEnv(ids.UID, ids.GID)...)
		needed := []string{"CAP_SETFCAP"}
		p.Capabilities = &configs.Capabilities{Bounding: needed, Permitted: needed, Effective: needed}
	}
	binary, err := l.host.binaryForInit(l.layout.dir)
	if err != nil {
		return nil, fmt.Errorf("copying this program for the sandbox: %w", err)
	}
	if binary != nil {
		// ExtraFiles start at descriptor 3.
		p.ExtraFiles, p.Args[0] = append(p.ExtraFiles, binary), "/proc/self/fd/4"
	}
	return p, nil
}

// checkNamespaces verifies that the process shares no namespace with us, and returns the names of its namespaces.
func checkNamespaces(pid int) ([]string, error) {
	var names []string
	for _, kind := range namespaceTypes() {
		name := configs.NsName(kind)
		child, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/%s", pid, name))
		if err != nil {
			return nil, err
		}
		parent, err := os.Readlink("/proc/thread-self/ns/" + name)
		if err != nil {
			return nil, err
		}
		if parent == child {
			return nil, fmt.Errorf("the sandbox has no %s namespace of its own", name)
		}
		names = append(names, name)
	}
	return names, nil
}
