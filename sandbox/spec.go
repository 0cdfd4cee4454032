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

import (
	"io"
	"syscall"
	"time"
)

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

	// Meanwhile is called while the init starts, and may call Socket and Expect. Its error fails the start.
	Meanwhile func(*Sandbox) error
}

// A Mount makes a file or folder of the host visible, with the mounts beneath it.
type Mount struct {
	Path     string `json:"path"`
	Writable bool   `json:"writable"`
	// AsOwner matters when the caller is root, whose commands run under an
	// unprivileged uid: it gives them the access that the path's owner has.
	// Never set it on system directories, whose owner can read /etc/shadow.
	AsOwner bool `json:"-"`
	// Layer is the folder of a staged set's layer for Path, or for a folder above it.
	// Commands then see the host's files through an overlay, and what they write goes
	// to the layer, as it does in every writable mount beneath Path. All sandboxes of
	// a program that name a layer see the same files. Without Writable they only read.
	Layer string `json:"-"`
}

// A Link is a symbolic link at Path.
type Link struct{ Path, Target string }

// Limits bound one job with all its descendants. Zero means no limit.
type Limits struct {
	// Memory is in bytes. A job gets no swap.
	Memory int64 `json:"memory_bytes"`
	// Pids counts processes and threads.
	Pids int64   `json:"pids"`
	CPUs float64 `json:"cpus"`
}

// A Command describes a job.
type Command struct {
	// Path is the program. A name without a slash is sought in the PATH of Env.
	Path string
	// Args starts with the name that the program sees as its own.
	Args []string
	// Env is the whole environment.
	Env []string
	// Dir is resolved inside the sandbox.
	Dir string

	// The job gets pipes and never the caller's descriptors, through which it
	// could reach the files behind them. With a nil Stdin it reads /dev/null. A
	// Read on Stdin may still be pending when the job has ended.
	Stdin io.Reader
	// With a nil Stderr, both streams go to Stdout, in the order written.
	Stdout, Stderr io.Writer
	// Terminal takes the place of the pipes. Stdin is typed into it, and then Ctrl-D.
	Terminal *Terminal
	// KeepLeftovers lets the job go on until its last process has ended. See Job.Outlived.
	KeepLeftovers bool
	// Meanwhile, if set, may be called while the first process is being made. The program is executed
	// only after it has returned nil. Otherwise Start returns its error.
	Meanwhile func() error

	// Limits hold only as far as Host.CanEnforce says.
	Limits Limits
}

// A Limit names a bound that a job ran into.
type Limit string

// The limits that Exit reports, in the order that it lists them.
const (
	LimitMemory Limit = "memory"
	LimitPids   Limit = "pids"
	// LimitTmp says that /tmp or /dev/shm filled up while the job ran.
	LimitTmp Limit = "tmp"
	// LimitCPU says that the job was slowed down, which is no failure.
	LimitCPU Limit = "cpu"
)

// An Exit says how a job ended.
type Exit struct {
	// Code is the first process's exit status, or 128 plus Signal. It is -1 if unknown.
	Code   int
	Signal syscall.Signal
	// Interrupted says that the job's context ended first.
	Interrupted bool
	// Leftovers says that processes outlived the first one. Where Wait says so, they were ended.
	Leftovers bool
	LimitsHit []Limit
	// Without a cgroup, CPU covers only processes that were waited for, and
	// PeakMemory is that of the largest one.
	CPU        time.Duration
	PeakMemory int64
}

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
