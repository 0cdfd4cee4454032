package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/containerd/cgroups/v3"
	"github.com/containerd/cgroups/v3/cgroup1"
	runccgroups "github.com/opencontainers/cgroups"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

type v1Tree struct {
	name, version string
	// own is the tree's path within the hierarchy of each controller.
	own map[cgroup1.Name]string
	// dirs is the tree's directory in every hierarchy, since libcontainer may join them all.
	dirs            []string
	hasSwap, hasCPU bool
}

func openV1(opts Options, version string) (Tree, error) {
	if opts.Parent != "" {
		return nil, errors.New("limits.cgroup_parent needs cgroup v2, and this host has v1; remove the key")
	}
	t := &v1Tree{name: opts.Name, version: version, own: map[cgroup1.Name]string{}}
	if err := t.locate(); err != nil {
		return nil, err
	}
	if err := opts.Note(t.dirs); err != nil {
		return nil, err
	}
	if _, err := t.create("", []cgroup1.Name{cgroup1.Memory, cgroup1.Pids, cgroup1.Cpuacct}, &specs.LinuxResources{}); err != nil {
		remedy := "mount " + mountPoint + " writable, with the memory, pids and cpuacct controllers"
		if os.Geteuid() != 0 {
			remedy = "this host has cgroup v1, which is not delegated to users: run cordon as root, " +
				"or boot with systemd.unified_cgroup_hierarchy=1"
		}
		return nil, errors.Join(fmt.Errorf("%w; %s", err, remedy), t.Close())
	}
	t.hasSwap = exists(t.dir(cgroup1.Memory, ""), "memory.memsw.limit_in_bytes")
	t.hasCPU = t.own[cgroup1.Cpu] != "" && exists(t.dir(cgroup1.Cpu, ".."), "cpu.cfs_quota_us")
	return t, nil
}

func (t *v1Tree) locate() error {
	groups, unified, err := cgroups.ParseCgroupFileUnified("/proc/self/cgroup")
	if err != nil {
		return err
	}
	mounts, err := runccgroups.GetCgroupMounts(false)
	if err != nil {
		return err
	}
	for _, mount := range mounts {
		if len(mount.Subsystems) == 0 {
			continue
		}
		group, ok := groups[mount.Subsystems[0]]
		if !ok {
			group = groups["name="+mount.Subsystems[0]]
		}
		// In a container, the mount may show only a part of the hierarchy.
		rel, err := filepath.Rel(mount.Root, group)
		if err != nil {
			return fmt.Errorf("finding our group in %s: %w", mount.Mountpoint, err)
		}
		for _, controller := range mount.Subsystems {
			t.own[cgroup1.Name(controller)] = filepath.Join("/", rel, t.name)
		}
		t.dirs = append(t.dirs, filepath.Join(mount.Mountpoint, rel, t.name))
	}
	if t.version == "hybrid" {
		t.dirs = append(t.dirs, filepath.Join(mountPoint, "unified", unified, t.name))
	}
	return nil
}

func (t *v1Tree) dir(controller cgroup1.Name, sub string) string {
	return filepath.Join(mountPoint, string(controller), t.own[controller], sub)
}

func (t *v1Tree) create(sub string, controllers []cgroup1.Name, resources *specs.LinuxResources) (cgroup1.Cgroup, error) {
	subsystems := slices.DeleteFunc([]cgroup1.Subsystem{
		cgroup1.NewMemory(mountPoint, cgroup1.IgnoreModules("memsw", "kmem", "kmem.tcp")),
		cgroup1.NewPids(mountPoint),
		cgroup1.NewCpuacct(mountPoint),
		cgroup1.NewCpu(mountPoint),
	}, func(s cgroup1.Subsystem) bool { return !slices.Contains(controllers, s.Name()) })

	path := func(controller cgroup1.Name) (string, error) {
		own, ok := t.own[controller]
		if !ok {
			return "", fmt.Errorf("the %s controller is not mounted", controller)
		}
		return filepath.Join(own, sub), nil
	}
	return cgroup1.New(path, resources, cgroup1.WithHierarchy(func() ([]cgroup1.Subsystem, error) { return subsystems, nil }))
}

func (t *v1Tree) Version() string { return t.version }

func (t *v1Tree) CanLimitCPU() bool { return t.hasCPU }

func (t *v1Tree) AddSandbox(sandbox string, memory int64) (*runccgroups.Cgroup, error) {
	if memory > 0 {
		resources := &specs.LinuxResources{Memory: &specs.LinuxMemory{Limit: &memory}}
		if _, err := t.create(sandbox, []cgroup1.Name{cgroup1.Memory}, resources); err != nil {
			return nil, err
		}
	}
	// A relative name goes beneath our own group in each hierarchy. Given as a
	// name and not as a path, it lets libcontainer skip the hierarchies that are closed to it.
	return &runccgroups.Cgroup{
		Name:      filepath.Join(t.name, sandbox, initGroup),
		Rootless:  true,
		Resources: &runccgroups.Resources{},
	}, nil
}

// Launch has the init born in the sandbox's group. libcontainer would move it into every hierarchy, and the
// first move waits for an RCU grace period, which takes as long as all the rest of its work.
func (t *v1Tree) Launch(sandbox string, start func() error) error {
	dir := t.dir(cgroup1.Memory, sandbox)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	result := make(chan error)
	go func() {
		// The thread is changed for good, and so ends with this goroutine.
		runtime.LockOSThread()
		// A thread moves itself with no wait, and its children inherit the group. Seeing
		// the hierarchies read-only, libcontainer leaves them alone; if any of this fails, it does the move.
		if write(dir, "tasks", "0") == nil && unix.Unshare(unix.CLONE_NEWNS) == nil {
			_ = unix.MountSetattr(unix.AT_FDCWD, mountPoint, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
		}
		result <- start()
	}()
	return <-result
}

func (t *v1Tree) AddJob(sandbox, name string, limits Limits) (Job, error) {
	job := &v1Job{
		tree: t, sub: filepath.Join(sandbox, name),
		controllers: []cgroup1.Name{cgroup1.Memory, cgroup1.Pids, cgroup1.Cpuacct},
	}
	resources := &specs.LinuxResources{Pids: &specs.LinuxPids{Limit: &limits.Pids}}
	if limits.Memory > 0 {
		resources.Memory = &specs.LinuxMemory{Limit: &limits.Memory, Swappiness: new(uint64(0))}
		if t.hasSwap {
			resources.Memory.Swap = &limits.Memory // v1 counts memory and swap together
		}
	}
	if limits.CPUs > 0 {
		job.controllers = append(job.controllers, cgroup1.Cpu)
		resources.CPU = &specs.LinuxCPU{Quota: limits.cpuQuota(), Period: new(uint64(cpuPeriod))}
	}
	var err error
	if job.group, err = t.create(job.sub, job.controllers, resources); err != nil {
		return nil, errors.Join(err, job.Remove())
	}
	memory, pids := t.dir(cgroup1.Memory, job.sub), t.dir(cgroup1.Pids, job.sub)
	job.gauges = gauges{
		cpu: openGauge(t.dir(cgroup1.Cpuacct, job.sub), "cpuacct.usage"), peak: openGauge(memory, "memory.max_usage_in_bytes"),
		oom: openGauge(memory, "memory.oom_control"), refusals: openGauge(pids, "pids.events"), members: openGauge(pids, "pids.current"),
	}
	if limits.CPUs > 0 {
		job.throttling = openGauge(t.dir(cgroup1.Cpu, job.sub), "cpu.stat")
	}
	return job, nil
}

func (t *v1Tree) RemoveSandbox(sandbox string) (err error) {
	for _, dir := range t.dirs {
		err = errors.Join(err, removeAll(filepath.Join(dir, sandbox)))
	}
	return err
}

func (t *v1Tree) Close() error { return t.RemoveSandbox("") }

type v1Job struct {
	tree        *v1Tree
	sub         string
	controllers []cgroup1.Name
	group       cgroup1.Cgroup
	gauges
	// refused is settled by the first Kill, whose own refusals are not the job's.
	refused *bool
}

func (j *v1Job) Entries() ([]*os.File, error) {
	var files []*os.File
	for _, controller := range j.controllers {
		// Unlike cgroup.procs, tasks moves the writer without a lock on all processes.
		f, err := openEntry(j.tree.dir(controller, j.sub), "tasks")
		if err != nil {
			for _, opened := range files {
				opened.Close()
			}
			return nil, err
		}
		files = append(files, f)
	}
	return files, nil
}

func (j *v1Job) Pids() ([]int, error) {
	processes, err := j.group.Processes(cgroup1.Pids, false)
	pids := make([]int, len(processes))
	for i, p := range processes {
		pids[i] = p.Pid
	}
	return pids, err
}

func (j *v1Job) Kill() error {
	refused, _ := j.pidsRefused()
	j.refused = &refused
	// v1 has no cgroup.kill. Once nothing can fork, killing the listed processes is as good.
	if err := write(j.tree.dir(cgroup1.Pids, j.sub), "pids.max", "0"); err != nil {
		return err
	}
	if slices.Contains(j.controllers, cgroup1.Cpu) {
		// Dying takes CPU time too.
		_ = write(j.tree.dir(cgroup1.Cpu, j.sub), "cpu.cfs_quota_us", "-1")
	}
	return Signal(j, unix.SIGKILL)
}

func (j *v1Job) pidsRefused() (bool, error) {
	if j.refused != nil {
		return *j.refused, nil
	}
	count, err := j.refusals.read("max")
	return count > 0, err
}

func (j *v1Job) IsEmpty() bool {
	// The count includes those that have ended and await their parent.
	if count, err := j.members.read(""); err == nil && count == 0 {
		return true
	}
	pids, err := j.Pids()
	return err == nil && len(pids) == 0
}

func (j *v1Job) Usage() (Usage, error) {
	var errs [5]error
	var cpu, peak, kills, throttled int64
	var refused bool
	cpu, errs[0] = j.cpu.read("")
	peak, errs[1] = j.peak.read("")
	kills, errs[2] = j.oom.read("oom_kill")
	refused, errs[3] = j.pidsRefused()
	if slices.Contains(j.controllers, cgroup1.Cpu) {
		throttled, errs[4] = j.throttling.read("nr_throttled")
	}
	return Usage{time.Duration(cpu), peak, kills > 0, refused, throttled > 0}, errors.Join(errs[:]...)
}

func (j *v1Job) Remove() (err error) {
	j.close()
	for _, controller := range j.controllers {
		err = errors.Join(err, removeAll(j.tree.dir(controller, j.sub)))
	}
	return err
}
