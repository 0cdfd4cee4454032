// Package sandbox runs processes confined: a [Spec] goes in, and jobs come out.
//
// It applies no policy and keeps no record. Most programs want package
// supervisor, which does both and is built on this one.
//
// Call [Init] first in main. Then [Open] a [Host], have it start a [Sandbox] for
// each caller, and start any number of jobs in that. Building a sandbox takes
// tens of milliseconds; starting a job in it takes about as long as an exec.
//
// A sandbox has its own user, mount, PID, network, IPC, UTS and cgroup
// namespaces, a read-only root, no capabilities, no_new_privs and a seccomp
// allow-list. None of these can be turned off. Cgroup limits and Landlock depend
// on the host, and [Isolation] says whether they hold. It needs Linux 5.12.
package sandbox

// A Spec describes what exists in a sandbox. Its paths are absolute and clean,
// and go through no symbolic link; starting fails otherwise.
type Spec struct {
	// Mounts are the host's files that commands can reach, each at its host path.
	// They must include what this program needs in order to start, such as /usr.
	Mounts []Mount
	// Links are recreated, so that a mount keeps the names that it has on the host.
	Links []Link
	// Hidden paths can be neither read nor changed, even inside a mount. Where a
	// command could create one, it must exist.
	Hidden []string

	// User is the name that commands run under. Their uid and gid are the caller's.
	User string
	// Home is a private folder, unless a mount with AsOwner covers it. Its
	// contents are kept in the host folder HomeStore, which is created if need be.
	// With none, it is like /tmp.
	Home, HomeStore string
	// TmpSize is the capacity in bytes of /tmp, and that of /dev/shm.
	TmpSize int64
	// Memory bounds the whole sandbox, with what its jobs leave in /tmp and in
	// shared memory. Zero means no bound. It holds only where there are cgroups.
	Memory int64
	// Etc holds more files for /etc, by name.
	Etc map[string]string

	// OnNamespacesReady is called once the sandbox's namespaces exist, while pid 1 is still starting. It may
	// call Socket and PreallocCgroup, and an error from it fails the start. It runs on the goroutine that called
	// StartContext, and runs again if the start is retried with a new sandbox.
	OnNamespacesReady func(*Sandbox) error
	// Meanwhile is used when OnNamespacesReady is nil.
	//
	// Deprecated: Use OnNamespacesReady.
	Meanwhile func(*Sandbox) error
}

// A Mount makes a file or folder of the host visible, with the mounts beneath it.
type Mount struct {
	Path     string `json:"path"`
	Writable bool   `json:"writable"`
	// IDMapped matters when the caller is root, whose commands run under an
	// unprivileged uid: it gives them the access that the path's owner has.
	// Never set it on system directories, whose owner can read /etc/shadow.
	IDMapped bool `json:"-"`
	// AsOwner means the same as IDMapped. Either field turns the mapping on.
	//
	// Deprecated: Use IDMapped.
	AsOwner bool `json:"-"`
	// Layer is the folder of a staged set's layer for Path, or for a folder above it.
	// Commands then see the host's files through an overlay, and what they write goes
	// to the layer, as it does in every writable mount beneath Path. All sandboxes of
	// a program that name a layer see the same files. Without Writable they only read.
	//
	// Deprecated: Layer is exported for cordon's own use, and is not part of the stable API.
	Layer string `json:"-"`
}

// A Link is a symbolic link at Path.
type Link struct{ Path, Target string }

// Isolation lists the layers that hold for a sandbox.
type Isolation struct {
	// Namespaces lists those that were seen to differ from the caller's.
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
