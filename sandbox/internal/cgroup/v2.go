package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/containerd/cgroups/v3/cgroup2"
	runccgroups "github.com/opencontainers/cgroups"
)

type v2Tree struct {
	dir         string
	controllers []string
	hasSwap     bool
	release     func() error
}

func openV2(opts Options) (Tree, error) {
	parent, release, err := findParent(opts)
	if err != nil {
		return nil, err
	}
	t := &v2Tree{dir: filepath.Join(parent, opts.Name), release: release}
	if err := opts.Note([]string{t.dir}); err != nil {
		return nil, errors.Join(err, release())
	}
	if t.controllers, err = makeInner(t.dir); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	t.hasSwap = exists(t.dir, "memory.swap.max")
	return t, nil
}

// makeInner makes a group that holds other groups and no process.
func makeInner(dir string) ([]string, error) {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return nil, err
	}
	return enableControllers(dir)
}

// enableControllers passes on to dir's children the controllers that jobs need.
func enableControllers(dir string) ([]string, error) {
	available, err := readWords(filepath.Join(dir, "cgroup.controllers"))
	if err != nil {
		return nil, err
	}
	wanted := []string{"memory", "pids"}
	for _, controller := range wanted {
		if !slices.Contains(available, controller) {
			return nil, fmt.Errorf("the %s controller is not delegated to %s", controller, dir)
		}
	}
	if slices.Contains(available, "cpu") {
		wanted = append(wanted, "cpu")
	}
	return wanted, write(dir, "cgroup.subtree_control", "+"+strings.Join(wanted, " +"))
}

func (t *v2Tree) Version() string { return "v2" }

func (t *v2Tree) CanLimitCPU() bool { return slices.Contains(t.controllers, "cpu") }

func (t *v2Tree) AddSandbox(sandbox string, memory int64) (*runccgroups.Cgroup, error) {
	dir := filepath.Join(t.dir, sandbox)
	if _, err := makeInner(dir); err != nil {
		return nil, err
	}
	if memory > 0 {
		if err := write(dir, "memory.max", strconv.FormatInt(memory, 10)); err != nil {
			return nil, err
		}
	}
	return &runccgroups.Cgroup{
		Path:      filepath.Join(strings.TrimPrefix(dir, mountPoint), initGroup),
		Rootless:  os.Geteuid() != 0,
		Resources: &runccgroups.Resources{},
	}, nil
}

func (t *v2Tree) Launch(_ string, start func() error) error { return start() }

func (t *v2Tree) AddJob(sandbox, name string, limits Limits) (Job, error) {
	resources := &cgroup2.Resources{Pids: &cgroup2.Pids{Max: limits.Pids}}
	if limits.Memory > 0 {
		resources.Memory = &cgroup2.Memory{Max: &limits.Memory}
		if t.hasSwap {
			resources.Memory.Swap = new(int64(0))
		}
	}
	if limits.CPUs > 0 {
		resources.CPU = &cgroup2.CPU{Max: cgroup2.NewCPUMax(limits.cpuQuota(), new(uint64(cpuPeriod)))}
	}
	// The library enables controllers in every group from the mount point down.
	// Passing the sandbox's group as that keeps it from touching the host's.
	parent := filepath.Join(t.dir, sandbox)
	job := &v2Job{dir: filepath.Join(parent, name), throttled: limits.CPUs > 0}
	var err error
	if job.group, err = cgroup2.NewManager(parent, "/"+name, resources); err != nil {
		return nil, err
	}
	job.gauges = gauges{
		cpu: openGauge(job.dir, "cpu.stat"), peak: openGauge(job.dir, "memory.peak"), oom: openGauge(job.dir, "memory.events"),
		refusals: openGauge(job.dir, "pids.events"), members: openGauge(job.dir, "cgroup.events"),
	}
	return job, nil
}

func (t *v2Tree) RemoveSandbox(sandbox string) error { return removeAll(filepath.Join(t.dir, sandbox)) }

func (t *v2Tree) Close() error { return errors.Join(removeAll(t.dir), t.release()) }

type v2Job struct {
	dir       string
	group     *cgroup2.Manager
	throttled bool
	gauges
}

func (j *v2Job) Entries() ([]*os.File, error) {
	// The kernel checks a move against whoever opened the file, and so lets the job use this one.
	f, err := openEntry(j.dir, "cgroup.procs")
	if err != nil {
		return nil, err
	}
	return []*os.File{f}, nil
}

func (j *v2Job) Pids() ([]int, error) {
	procs, err := j.group.Procs(false)
	pids := make([]int, len(procs))
	for i, pid := range procs {
		pids[i] = int(pid)
	}
	return pids, err
}

func (j *v2Job) Kill() error {
	if j.throttled {
		// Dying takes CPU time too.
		_ = write(j.dir, "cpu.max", "max")
	}
	return j.group.Kill()
}

func (j *v2Job) IsEmpty() bool {
	populated, err := j.members.read("populated")
	return err == nil && populated == 0
}

func (j *v2Job) Usage() (Usage, error) {
	var errs [4]error
	var cpu, kills, refused, throttled int64
	peak, _ := j.peak.read("") // older kernels lack it
	cpu, errs[0] = j.cpu.read("usage_usec")
	kills, errs[1] = j.oom.read("oom_kill")
	refused, errs[2] = j.refusals.read("max")
	if j.throttled {
		throttled, errs[3] = j.cpu.read("nr_throttled")
	}
	return Usage{time.Duration(cpu) * time.Microsecond, peak, kills > 0, refused > 0, throttled > 0}, errors.Join(errs[:]...)
}

func (j *v2Job) Remove() error {
	j.close()
	return removeAll(j.dir)
}
