// Package sandbox runs processes confined: a [Spec] goes in, and jobs come out.
//
// It applies no policy and keeps no record. Most programs want package supervisor, which does both and is built
// on this one.
//
// Call [Init] first in main. Then [Open] a [Host], have it start a [Sandbox] for each caller, and start any number
// of jobs in that. Building a sandbox takes tens of milliseconds. Starting a job in it takes about as long as an
// exec.
//
// A sandbox has its own user, mount, PID, network, IPC, UTS and cgroup namespaces, a read-only root, no
// capabilities, no_new_privs and a seccomp allowlist. None of these can be turned off. Cgroup limits and Landlock
// depend on the host, and [Isolation] says whether they hold. It needs Linux 5.12.
//
// # Stability
//
// Every exported name is stable unless it is marked as deprecated. A deprecated name either has a replacement,
// and keeps working, or is exported only for cordon's own use. The text of errors is not stable: test for
// [ErrGone] with errors.Is.
package sandbox

import (
	"os"

	"github.com/cordon/cordon/sandbox/internal/mountplan"
)

// A Spec describes what exists in a sandbox. Its paths must be absolute and clean, and must go through no symlink.
type Spec struct {
	// Root, if it has an Image, takes the place of the empty root directory.
	//
	// Deprecated: Root is exported for cordon's own use, and is not part of the stable API.
	Root Root
	// Mounts are the host's files that commands can reach, each at its host path. Without an image they must include
	// what this program needs in order to start, such as /usr.
	Mounts []Mount
	// Links are symlinks to create, so that a mount keeps the other names that it has on the host.
	Links []Link
	// Hidden paths can be neither read nor changed, even inside a mount. One that lies in a writable mount must
	// exist, because a command could otherwise create it.
	Hidden []string

	// User is the name that commands run under. The uid and gid that they see are IDs, or the caller's if that is nil.
	// Neither field changes who they are to the host.
	User string
	IDs  *IDs
	// Home is a private directory, unless an IDMapped mount contains it. Its contents are kept in the host
	// directory HomeStore, which is created if need be. If HomeStore is empty, the home is a tmpfs of TmpSize.
	Home, HomeStore string
	// CopyStore, if set, is a host directory for the files that Restriction.Copy names. Commands can write to it.
	//
	// Deprecated: CopyStore is exported for cordon's own use, and is not part of the stable API.
	CopyStore string
	// Binds are mounted over whatever else is at their paths.
	//
	// Deprecated: Binds is exported for cordon's own use, and is not part of the stable API.
	Binds []Bind
	// TmpSize is the capacity in bytes of /tmp, and that of /dev/shm.
	TmpSize int64
	// Memory bounds the whole sandbox, including what its jobs leave in /tmp and in shared memory. Zero means no
	// bound. It holds only where there are cgroups.
	Memory int64
	// Group, if it has a name, bounds the sandbox together with others.
	//
	// Deprecated: Group is exported for cordon's own use, and is not part of the stable API.
	Group Group
	// VisibleLimits, if set, mounts the sandbox's own cgroups read-only at /sys/fs/cgroup, so that a runtime can size
	// itself to the limits of its job. A program that reads only the top of that directory finds the memory and the
	// CPUs given here, so they should be the limits that the jobs will have.
	VisibleLimits *Limits
	// Etc holds the contents of more files for /etc, by name.
	Etc map[string]string
	// SocketDir, if set, is an empty, read-only directory for Listen. It must lie in no mount.
	//
	// Deprecated: SocketDir is exported for cordon's own use, and is not part of the stable API.
	SocketDir string
	// WatchExecs makes each execve and execveat wait for this process, which tells Command.OnExec of it.
	//
	// Deprecated: WatchExecs is exported for cordon's own use, and is not part of the stable API.
	WatchExecs bool

	// OnNamespacesReady is called once the sandbox's namespaces exist, while pid 1 is still starting. It may call
	// Socket and PreallocCgroup, and an error from it fails the start. It is called at most once, on the goroutine
	// that called StartContext.
	OnNamespacesReady func(*Sandbox) error
	// Meanwhile is used when OnNamespacesReady is nil.
	//
	// Deprecated: Use OnNamespacesReady.
	Meanwhile func(*Sandbox) error
}

// IDs are a uid and a gid.
type IDs struct{ UID, GID int }

// ids returns the ids that commands see.
func (s Spec) ids() IDs {
	switch {
	case s.IDs != nil:
		return *s.IDs
	case isRoot():
		return IDs{}
	}
	return IDs{UID: os.Geteuid(), GID: os.Getegid()}
}

// A Mount makes a file or directory of the host visible, with the mounts beneath it.
type Mount struct {
	Path     string `json:"path"`
	Writable bool   `json:"writable"`
	// IDMapped matters when the caller is root, whose commands run under an unprivileged uid. It gives them the
	// access that the path's owner has. Never set it on system directories, whose owner can read /etc/shadow.
	IDMapped bool `json:"-"`
	// AsOwner means the same as IDMapped. Either field turns the mapping on.
	//
	// Deprecated: Use IDMapped.
	AsOwner bool `json:"-"`
	// Layer is the directory that keeps the staged changes to Path, or to a directory above it. Commands then see
	// the host's files through an overlay. What they write goes to the layer, also in every writable mount beneath
	// Path. All sandboxes of a program that name a layer see the same files. Without Writable they can only read.
	//
	// Deprecated: Layer is exported for cordon's own use, and is not part of the stable API.
	Layer string `json:"-"`
}

func (m Mount) forPlan() mountplan.Mount {
	return mountplan.Mount{Path: m.Path, Writable: m.Writable, IDMapped: m.IDMapped || m.AsOwner, Layer: m.Layer}
}

// A Bind shows a file of the host at another path, read-only. With IsStore it shows a directory of cordon's own, which
// commands can write to, and which several sandboxes can share.
//
// Deprecated: Bind is exported for cordon's own use, and is not part of the stable API.
type Bind struct {
	Source, Path string
	IsStore      bool
}

// A Link is a symlink at Path.
type Link struct{ Path, Target string }

// Isolation lists the layers that hold for a sandbox.
type Isolation struct {
	// Namespaces lists the namespaces that were seen to differ from the caller's.
	Namespaces []string `json:"namespaces"`
	// Cgroup is "v1", "hybrid", "v2" or NoCgroup.
	Cgroup  string `json:"cgroup"`
	Seccomp bool   `json:"seccomp"`
	// LandlockABI is 0 where the kernel has no usable Landlock.
	LandlockABI int `json:"landlock_abi"`
}

// NoCgroup is the Isolation.Cgroup of a sandbox whose jobs have no limits.
const NoCgroup = "none"

// Complete reports whether no layer is missing.
func (i Isolation) Complete() bool { return i.Cgroup != NoCgroup && i.LandlockABI > 0 }
