package sandbox

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/opencontainers/cgroups"
	devices "github.com/opencontainers/cgroups/devices/config"
	"github.com/opencontainers/runc/libcontainer"
	"github.com/opencontainers/runc/libcontainer/configs"
	"github.com/opencontainers/runc/libcontainer/exeseal"
	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/pid1"
	"github.com/cordon/cordon/sandbox/internal/visit"
)

// allIDs is the number of valid uids.
const allIDs = 1<<32 - 1

func namespaces() []configs.NamespaceType {
	return []configs.NamespaceType{
		configs.NEWUSER, configs.NEWNS, configs.NEWPID, configs.NEWNET, configs.NEWIPC, configs.NEWUTS, configs.NEWCGROUP,
	}
}

// config describes the layout to libcontainer.
func (l layout) config(group *cgroups.Cgroup, mounts plan) *configs.Config {
	const inert = unix.MS_NOSUID | unix.MS_NOEXEC
	c := &configs.Config{
		Rootfs:     l.root(),
		Readonlyfs: true,
		// A filesystem that the host mounts later would arrive writable.
		RootPropagation: unix.MS_PRIVATE | unix.MS_REC,
		Hostname:        hostname,
		Networks:        []*configs.Network{{Type: "loopback"}},
		UIDMappings:     []configs.IDMap{{HostID: int64(l.owner.UID), Size: 1}},
		GIDMappings:     []configs.IDMap{{HostID: int64(l.owner.GID), Size: 1}},
		Capabilities:    &configs.Capabilities{},
		NoNewPrivileges: true,
		// The filter refuses the keyring calls, and a keyring each would use up the uid's quota.
		NoNewKeyring:    true,
		Umask:           umask(),
		Cgroups:         group,
		RootlessEUID:    !isRoot(),
		RootlessCgroups: group.Rootless,
		// The network is the session's own, so any port will do for its servers.
		Sysctl:        map[string]string{"net.ipv4.ip_unprivileged_port_start": "0"},
		ReadonlyPaths: []string{"/proc/sys"},
		MaskPaths:     []string{"/proc/keys", "/proc/key-users", "/proc/timer_list"},
		Mounts: []*configs.Mount{
			{Source: "proc", Destination: "/proc", Device: "proc", Flags: inert | unix.MS_NODEV},
			{Source: "devpts", Destination: "/dev/pts", Device: "devpts", Flags: inert, Data: "newinstance,ptmxmode=0666,mode=0600,uid=0,gid=0,max=256"},
		},
	}
	for _, kind := range namespaces() {
		c.Namespaces.Add(kind, "")
	}
	// libcontainer needs this one itself. In a user namespace it is bound from the host, so it takes no numbers.
	c.Devices = []*devices.Device{{Path: "/dev/null"}}
	for _, e := range mounts {
		c.Mounts = append(c.Mounts, l.mount(e))
	}
	return c
}

func (l layout) mount(e entry) *configs.Mount {
	if e.kind == tmpEntry {
		return &configs.Mount{
			Source: "tmpfs", Destination: e.Path, Device: "tmpfs",
			Flags: unix.MS_NOSUID | unix.MS_NODEV, Data: "mode=1777,size=" + strconv.FormatInt(l.spec.TmpSize, 10),
		}
	}
	m := &configs.Mount{
		Source: l.source(e), Destination: e.Path, Device: "bind", Flags: unix.MS_BIND | unix.MS_REC,
		// Mount flags would apply to the top mount only, and leave those beneath it writable.
		RecAttr: &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV},
	}
	if !e.Writable {
		m.RecAttr.Attr_set |= unix.MOUNT_ATTR_RDONLY
	}
	if e.AsOwner && isRoot() {
		m.IDMapping = &configs.MountIDMapping{
			Recursive:   true,
			UIDMappings: ownerMapping(int64(e.stat.Uid), int64(l.owner.UID)),
			GIDMappings: ownerMapping(int64(e.stat.Gid), int64(l.owner.GID)),
		}
	}
	return m
}

// ownerMapping shows the owner's files as the sandbox's. Other ids stay as they
// are: a file with no mapping could not even be deleted by the folder's owner.
func ownerMapping(owner, sandbox int64) []configs.IDMap {
	mapping := []configs.IDMap{{ContainerID: owner, HostID: sandbox, Size: 1}}
	keep := func(from, to int64) {
		if from < to {
			mapping = append(mapping, configs.IDMap{ContainerID: from, HostID: from, Size: to - from})
		}
	}
	keep(0, min(owner, sandbox))
	keep(owner+1, sandbox)
	return mapping
}

// lendUserNamespaces gives the id-mapped mounts their namespaces, for each of which libcontainer would start this program again.
func lendUserNamespaces(mounts []*configs.Mount) (giveBack func()) {
	made := map[string]int{}
	for _, m := range mounts {
		if m.IDMapping == nil {
			continue
		}
		key := fmt.Sprint(*m.IDMapping)
		if _, ok := made[key]; !ok {
			fd, err := visit.UserNamespace(processMapping(m.IDMapping.UIDMappings), processMapping(m.IDMapping.GIDMappings))
			if err != nil {
				continue // libcontainer tries too, and its failures have their remedies
			}
			made[key] = fd
		}
		m.IDMapping = &configs.MountIDMapping{Recursive: true, UserNSPath: fmt.Sprint("/proc/self/fd/", made[key])}
	}
	return func() {
		for _, fd := range made {
			unix.Close(fd)
		}
	}
}

// refusedIDMap returns the entry whose filesystem made libcontainer fail with err, or nil.
func (p plan) refusedIDMap(err error) *entry {
	for i, e := range p {
		// The error crosses a process boundary, and only its text survives.
		if e.AsOwner && strings.Contains(err.Error(), "MOUNT_ATTR_IDMAP on "+e.Path+": ") {
			return &p[i]
		}
	}
	return nil
}

// umask reads ours without setting it, which would race with other threads.
func umask() *uint32 {
	status, _ := os.ReadFile("/proc/self/status")
	_, rest, _ := strings.Cut(string(status), "Umask:")
	text, _, _ := strings.Cut(rest, "\n")
	mask, err := strconv.ParseUint(strings.TrimSpace(text), 8, 32)
	if err != nil {
		return nil // libcontainer's default is 022
	}
	return new(uint32(mask))
}

// initProcess describes the resident init. It runs the sealed copy of this program, if there is one. The caller closes its ExtraFiles.
func (l layout) initProcess(control, sealed *os.File, stderr io.Writer) (*libcontainer.Process, error) {
	p := &libcontainer.Process{
		Init:       true,
		Args:       []string{"/proc/self/exe", pid1.Argument},
		Env:        []string{"HOME=/", "GOMAXPROCS=2"},
		Cwd:        "/",
		ExtraFiles: []*os.File{control},
		Stderr:     stderr,
	}
	if sealed != nil {
		p.ExtraFiles, p.Args[0] = append(p.ExtraFiles, sealed), "/proc/self/fd/4"
	}
	if !isRoot() {
		p.Env = append(p.Env, pid1.IdentityEnv(os.Geteuid(), os.Getegid())...)
		need := []string{"CAP_SETFCAP"}
		p.Capabilities = &configs.Capabilities{Bounding: need, Permitted: need, Effective: need}
	}
	if !isRoot() || sealed != nil {
		return p, nil
	}

	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return p, err
	}
	defer self.Close()
	info, err := self.Stat()
	if err != nil || info.Mode()&0o005 == 0o005 {
		return p, err
	}
	// The sandbox's uid may not run a binary that was built under a strict umask.
	clone, err := exeseal.CloneBinary(self, info.Size(), "cordon", l.dir)
	if err != nil {
		return p, fmt.Errorf("copying this program for the sandbox: %w", err)
	}
	p.ExtraFiles = append(p.ExtraFiles, clone)
	p.Args[0] = "/proc/self/fd/4"
	return p, nil
}

// checkNamespaces returns the names of the namespaces, having seen that the process shares none with us.
func checkNamespaces(pid int) ([]string, error) {
	var names []string
	for _, kind := range namespaces() {
		name := configs.NsName(kind)
		theirs, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/%s", pid, name))
		if err != nil {
			return nil, err
		}
		if ours, err := os.Readlink("/proc/thread-self/ns/" + name); err != nil || ours == theirs {
			return nil, fmt.Errorf("the sandbox has no %s namespace of its own", name)
		}
		names = append(names, name)
	}
	return names, nil
}
