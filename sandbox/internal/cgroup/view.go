package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/containerd/cgroups/v3/cgroup1"
	"golang.org/x/sys/unix"
)

// MountPoint is where programs look for cgroups, on the host and in a sandbox.
const MountPoint = mountPoint

// A View is a directory of a sandbox's cgroup, to be mounted read-only in that sandbox. The cgroup is the root of the
// sandbox's cgroup namespace, so a runtime finds its job's limits at Path plus the path in /proc/self/cgroup.
type View struct {
	// Source is on the host, and Path is in the sandbox.
	Source, Path string
	// Files holds the text to mount over files of the directory, by name. Many programs read only the top of the
	// hierarchy, as is right in a container. They must find a job's limits there, and not the whole sandbox's.
	Files map[string]string
}

// makeReadable undoes the umask on a cgroup's directory. Root's commands do not own it.
func makeReadable(dir string) error { return os.Chmod(dir, 0o755) }

func (t *noLimitsTree) Views(string, Limits) ([]View, error) { return nil, nil }

func (t *v2Tree) Views(sandbox string, limits Limits) ([]View, error) {
	view := View{Source: filepath.Join(t.dir, sandbox), Path: mountPoint, Files: map[string]string{}}
	if limits.Memory > 0 {
		view.Files["memory.max"] = fmt.Sprintln(limits.Memory)
	}
	if limits.CPUs > 0 && t.CanLimitCPU() {
		view.Files["cpu.max"] = fmt.Sprintln(*limits.cpuQuota(), cpuPeriod)
	}
	return []View{view}, makeReadable(view.Source)
}

// Views includes cpuacct and cpuset, which hold no limit, because a JVM ignores every limit if either is missing.
func (t *v1Tree) Views(sandbox string, limits Limits) ([]View, error) {
	var views []View
	for _, controller := range append(requiredControllers(), cgroup1.Cpu, cgroup1.Cpuset) {
		if t.own[controller] == "" {
			continue
		}
		view := View{Source: t.dir(controller, sandbox), Path: filepath.Join(mountPoint, string(controller))}
		err := os.MkdirAll(view.Source, 0o755)
		if errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EROFS) {
			continue // libcontainer skips this hierarchy too, so the sandbox has no cgroup in it.
		}
		if err == nil {
			err = makeReadable(view.Source)
		}
		if err != nil {
			return nil, err
		}
		switch {
		case controller == cgroup1.Memory && limits.Memory > 0:
			view.Files = map[string]string{"memory.limit_in_bytes": fmt.Sprintln(limits.Memory)}
		case controller == cgroup1.Cpu && limits.CPUs > 0 && t.hasCPU:
			view.Files = map[string]string{"cpu.cfs_quota_us": fmt.Sprintln(*limits.cpuQuota())}
		}
		views = append(views, view)
	}
	return views, nil
}

func (t *noLimitsTree) PlaceInit(string, int) error { return nil }

// PlaceInit does nothing, because a v1 cgroup can hold both processes and other cgroups.
func (t *v1Tree) PlaceInit(string, int) error { return nil }

// PlaceInit moves pid 1 into a leaf, because a v2 cgroup that holds a process cannot give its children controllers.
func (t *v2Tree) PlaceInit(sandbox string, pid int) error {
	dir := filepath.Join(t.dir, sandbox)
	leaf := filepath.Join(dir, initGroup)
	if err := os.Mkdir(leaf, 0o755); err != nil {
		return err
	}
	if err := write(leaf, "cgroup.procs", strconv.Itoa(pid)); err != nil {
		return err
	}
	_, err := enableControllers(dir)
	return err
}
