// Package cgroup gives each job a cgroup of its own, on v1, hybrid and v2 hosts.
//
// The cgroups of one cordon process form a tree:
//
//	cordon-ID/          the Tree
//	    sandbox-N/      one for each sandbox, with the limit on its total memory
//	        init/       pid 1 on v2; on v1 it stays in sandbox-N
//	        job-N/      one for each job, with the job's limits
//
// A sandbox may also lie one level down, in group-NAME/, which has the limits of several sandboxes together.
//
// The tree lies beneath the process's own cgroup, unless the operator names another parent
// or systemd moves the process into a new scope. pid 1 starts in sandbox-N, which
// makes that the root of the sandbox's cgroup namespace.
package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/containerd/cgroups/v3"
	runccgroups "github.com/opencontainers/cgroups"
	"golang.org/x/sys/unix"
)

const (
	mountPoint = "/sys/fs/cgroup"
	// cpuPeriod is the kernel's default accounting period, in microseconds.
	cpuPeriod = 100_000
	// initGroup is the name of pid 1's cgroup within its sandbox's cgroup.
	initGroup = "init"
)

// Limits bound a job. Zero means no limit.
type Limits struct {
	Memory int64
	Pids   int64
	CPUs   float64
}

// cpuQuota returns the microseconds that the job may run in each cpuPeriod.
func (l Limits) cpuQuota() *int64 {
	// The kernel refuses a quota of less than a millisecond.
	return new(max(int64(l.CPUs*cpuPeriod), 1000))
}

// Usage is what a job consumed, and which limits it reached.
type Usage struct {
	CPU time.Duration
	// PeakMemory includes the page cache. It is 0 on v2 before Linux 5.19.
	PeakMemory                        int64
	OOMKilled, PidsRefused, Throttled bool
}

// A Job is the cgroup of one command. Its methods may be called concurrently, except that
// IsEmpty, Kill and Usage must have returned before Remove is called.
type Job interface {
	// OpenJoinFiles opens the files to which a process writes "0" in order to join the cgroup.
	OpenJoinFiles() ([]*os.File, error)
	// Pids lists the processes in the cgroup.
	Pids() ([]int, error)
	// IsEmpty reports whether the cgroup is known to have no process. It is false after an error.
	IsEmpty() bool
	// Kill sends SIGKILL to every process. Repeat it until IsEmpty is true.
	Kill() error
	Usage() (Usage, error)
	Remove() error
}

// A Tree holds the cgroups of one cordon process. Group and job names are single path components. So is
// the name of a sandbox, or else it is GROUP/SANDBOX.
type Tree interface {
	// Unavailable returns nil if jobs can have cgroups. Otherwise the error says why they cannot
	// and how to fix that, and AddJob fails.
	Unavailable() error
	// Version is "v1", "hybrid" or "v2", or "none" if Unavailable returns an error.
	Version() string
	// CanLimitCPU is false where the cpu controller was not delegated.
	CanLimitCPU() bool
	// SetGroup creates a group if need be, and sets its limits. The group "" is the whole tree. RemoveSandbox
	// removes a group too.
	SetGroup(group string, limits Limits) error
	GroupUsage(group string) (GroupUsage, error)
	// AddSandbox creates a sandbox's cgroup, with a limit on memory unless that is 0.
	// It returns the configuration that tells libcontainer where to put pid 1.
	AddSandbox(sandbox string, memory int64) (*runccgroups.Cgroup, error)
	// Views returns what to mount in a sandbox so that its jobs can read their limits, which are expected to be these.
	Views(sandbox string, limits Limits) ([]View, error)
	// PlaceInit must be called once the sandbox's cgroup namespace exists, and before AddJob.
	PlaceInit(sandbox string, pid int) error
	AddJob(sandbox, job string, limits Limits) (Job, error)
	RemoveSandbox(sandbox string) error
	Close() error
}

// Options say where a Tree goes.
type Options struct {
	// Name is unique to this tree, and starts with "cordon-".
	Name string
	// Parent is a delegated v2 cgroup, as /proc/self/cgroup would show it. If Parent is empty,
	// the tree goes beneath the process's own cgroup, or into a scope from systemd.
	Parent string
	// Note is called with directories before they are created, so that they can be passed to Sweep after a crash.
	Note func(dirs []string) error
}

// errNotNoted marks a failure of Options.Note.
var errNotNoted = errors.New("recording the cgroups for a later sweep")

func (o Options) note(dirs ...string) error {
	if err := o.Note(dirs); err != nil {
		return fmt.Errorf("%w: %w", errNotNoted, err)
	}
	return nil
}

// Open creates a tree. A host that gives this process no cgroups is not an error: see Tree.Unavailable.
// Open fails if it could not find out what the host gives, for example for lack of descriptors.
func Open(opts Options) (Tree, error) {
	switch cgroups.Mode() {
	case cgroups.Unified:
		return openV2(opts)
	case cgroups.Hybrid:
		return openV1(opts, "hybrid")
	case cgroups.Legacy:
		return openV1(opts, "v1")
	}
	reason := errors.New("no cgroup filesystem is mounted at " + mountPoint + "; mount cgroup2 there")
	return &noLimitsTree{reason: reason, name: opts.Name}, nil
}

// isInconclusive reports whether err says nothing about the host's cgroups, so that a later attempt
// may succeed. Such an error must not lead to jobs that run without limits.
func isInconclusive(err error) bool {
	for _, cause := range []error{unix.EMFILE, unix.ENFILE, unix.ENOMEM, unix.EIO, errNotNoted} {
		if errors.Is(err, cause) {
			return true
		}
	}
	return false
}

// Sweep removes a directory that a dead process passed to Options.Note. It need not kill anything,
// because jobs die with their pid 1, and pid 1 exits when cordon's end of its socket closes.
func Sweep(dir string) error {
	if !strings.HasPrefix(filepath.Clean(dir), mountPoint+"/") || !strings.HasPrefix(filepath.Base(dir), "cordon-") {
		return nil
	}
	if err := removeAll(dir); err != nil {
		return err
	}
	if strings.HasSuffix(dir, leafSuffix) {
		return disableControllers(filepath.Dir(dir))
	}
	return leaveThreadedMode(filepath.Dir(dir))
}
