// Package cgroup gives each job a control group of its own, on v1, hybrid and v2 hosts.
//
// The groups of one cordon process form a tree: the process, its sandboxes, and
// in each sandbox the init (which libcontainer manages) beside the jobs.
package cgroup

import (
	"errors"
	"io/fs"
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
	// initGroup is the init's place in its sandbox's group.
	initGroup = "init"
)

// Limits bound a job. Zero means no limit.
type Limits struct {
	Memory int64
	Pids   int64
	CPUs   float64
}

func (l Limits) cpuQuota() *int64 {
	// The kernel takes no quota under a millisecond.
	return new(max(int64(l.CPUs*cpuPeriod), 1000))
}

// Usage is what a job consumed, and which limits it met.
type Usage struct {
	CPU time.Duration
	// PeakMemory includes the page cache. It is 0 on v2 before Linux 5.19.
	PeakMemory                        int64
	OOMKilled, PidsRefused, Throttled bool
}

// A Job is the group of one command.
type Job interface {
	// Entries opens the files to which a process writes "0" in order to join.
	Entries() ([]*os.File, error)
	Pids() ([]int, error)
	// IsEmpty is quicker than Pids.
	IsEmpty() bool
	// Kill sends SIGKILL to every process. Repeat it until Pids is empty.
	Kill() error
	// Usage must not be called during a Kill.
	Usage() (Usage, error)
	Remove() error
}

// A Tree holds the groups of one cordon process. Sandbox and job names are single path components.
type Tree interface {
	// Version is "v1", "hybrid" or "v2".
	Version() string
	// CanLimitCPU is false where the cpu controller was not delegated.
	CanLimitCPU() bool
	// AddSandbox makes a sandbox's group, with a bound on memory unless that is 0,
	// and says where libcontainer is to put the init.
	AddSandbox(sandbox string, memory int64) (*runccgroups.Cgroup, error)
	// Launch calls start, which has libcontainer start that init.
	Launch(sandbox string, start func() error) error
	AddJob(sandbox, job string, limits Limits) (Job, error)
	RemoveSandbox(sandbox string) error
	Close() error
}

// Options say where a Tree goes.
type Options struct {
	// Name is unique to this tree, and starts with "cordon-".
	Name string
	// Parent is a delegated v2 group, as /proc/self/cgroup would show it. With
	// none, the tree goes beneath our own group, or in a scope from systemd.
	Parent string
	// Note is told of directories before they are made, so that Sweep can be given them after a crash.
	Note func(dirs []string) error
}

// Open makes a tree. Its error says why this process can have none, and what would mend that.
func Open(opts Options) (Tree, error) {
	switch cgroups.Mode() {
	case cgroups.Unified:
		return openV2(opts)
	case cgroups.Hybrid:
		return openV1(opts, "hybrid")
	case cgroups.Legacy:
		return openV1(opts, "v1")
	}
	return nil, errors.New("no cgroup filesystem is mounted at " + mountPoint + "; mount cgroup2 there")
}

// None is the configuration with which libcontainer starts a sandbox that has no tree.
// It cannot be told to leave cgroups alone, but a rootless one carries on when
// it fails to make its group, and no group can have a newline in its name.
func None() *runccgroups.Cgroup {
	return &runccgroups.Cgroup{Parent: "/", Name: "cordon\nnone", Rootless: true, Resources: &runccgroups.Resources{}}
}

// Sweep removes a directory that a dead process gave to Options.Note. It kills
// nothing: jobs die with their init, and the init with its owner.
func Sweep(dir string) error {
	if !strings.HasPrefix(filepath.Clean(dir), mountPoint+"/") || !strings.HasPrefix(filepath.Base(dir), "cordon-") {
		return nil
	}
	if err := removeAll(dir); err != nil {
		return err
	}
	if strings.HasSuffix(dir, leafSuffix) {
		reopen(filepath.Dir(dir))
	}
	return nil
}

// removeAll removes a group and those beneath it.
func removeAll(dir string) error {
	// The kernel may take a moment to let go of a group whose last process has ended.
	const attempts, pause = 50, 2 * time.Millisecond
	err := unix.Rmdir(dir)
	for i := 0; i < attempts && errors.Is(err, unix.EBUSY); i++ {
		children := subgroups(dir)
		for _, child := range children {
			if err := removeAll(child); err != nil {
				return err
			}
		}
		if len(children) == 0 {
			time.Sleep(pause)
		}
		err = unix.Rmdir(dir)
	}
	if err == nil {
		return nil
	}
	// A read-only mount answers EROFS even for a name that is not there.
	if _, statErr := os.Lstat(dir); errors.Is(statErr, fs.ErrNotExist) {
		return nil
	}
	return &fs.PathError{Op: "remove cgroup", Path: dir, Err: err}
}

func subgroups(dir string) []string {
	var dirs []string
	entries, _ := os.ReadDir(dir) // a group that is gone has none
	for _, entry := range entries {
		if entry.IsDir() {
			dirs = append(dirs, filepath.Join(dir, entry.Name()))
		}
	}
	return dirs
}

// Signal sends sig to every process that is in the job now.
func Signal(job Job, sig unix.Signal) error {
	listed, err := job.Pids()
	if err != nil || len(listed) == 0 {
		return err
	}
	// A listed process may end and its pid go to a stranger. A handle opened
	// before the pid is seen in the group once more cannot be the stranger's.
	handles := make(map[int]int, len(listed))
	for _, pid := range listed {
		if fd, err := unix.PidfdOpen(pid, 0); err == nil {
			handles[pid] = fd
			defer unix.Close(fd)
		}
	}
	still, err := job.Pids()
	for _, pid := range still {
		if fd, ok := handles[pid]; ok {
			_ = unix.PidfdSendSignal(fd, sig, nil, 0) // it may have just ended
		}
	}
	return err
}

func readWords(path string) ([]string, error) {
	data, err := os.ReadFile(path)
	return strings.Fields(string(data)), err
}

func write(dir, file, value string) error {
	f, err := os.OpenFile(filepath.Join(dir, file), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

func exists(dir, file string) bool {
	_, err := os.Stat(filepath.Join(dir, file))
	return err == nil
}
