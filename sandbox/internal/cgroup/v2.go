package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	runccgroups "github.com/opencontainers/cgroups"
	"golang.org/x/sys/unix"
)

type v2Tree struct {
	dir         string
	controllers []string
	hasSwap     bool
	// release undoes what findParent did.
	release func() error
}

func openV2(opts Options) (Tree, error) {
	t, reason := createV2(opts)
	if reason == nil {
		return t, nil
	}
	if isInconclusive(reason) {
		return nil, reason
	}
	own, err := ownDir()
	if err != nil {
		return nil, fmt.Errorf("finding this process's cgroup: %w", err)
	}
	dir := filepath.Join(own, opts.Name)
	if err := opts.note(dir); err != nil {
		return nil, err
	}
	parent := filepath.Join("/", strings.TrimPrefix(own, mountPoint))
	return &noLimitsTree{reason: reason, name: opts.Name, parent: parent, dirs: []string{dir}}, nil
}

func createV2(opts Options) (*v2Tree, error) {
	parent, release, err := findParent(opts)
	if err != nil {
		return nil, err
	}
	t := &v2Tree{dir: filepath.Join(parent, opts.Name), release: release}
	if err := opts.note(t.dir); err != nil {
		return nil, errors.Join(err, release())
	}
	t.controllers, err = makeInner(t.dir)
	if err == nil {
		t.hasSwap, err = exists(t.dir, "memory.swap.max")
	}
	if err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

// makeInner creates a cgroup that holds other cgroups and no process. It returns the enabled controllers.
func makeInner(dir string) ([]string, error) {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return nil, err
	}
	return enableControllers(dir)
}

// enableControllers enables for dir's children the controllers that jobs need, and returns their names.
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

func (t *v2Tree) Unavailable() error { return nil }

func (t *v2Tree) Version() string { return "v2" }

func (t *v2Tree) CanLimitCPU() bool { return slices.Contains(t.controllers, "cpu") }

func (t *v2Tree) AddSandbox(sandbox string, memory int64) (*runccgroups.Cgroup, error) {
	dir := filepath.Join(t.dir, sandbox)
	if err := os.Mkdir(dir, 0o755); err != nil {
		return nil, err
	}
	if memory > 0 {
		if err := write(dir, "memory.max", strconv.FormatInt(memory, 10)); err != nil {
			return nil, err
		}
	}
	return &runccgroups.Cgroup{
		Path:      strings.TrimPrefix(dir, mountPoint),
		Rootless:  os.Geteuid() != 0,
		Resources: &runccgroups.Resources{},
	}, nil
}

func (t *v2Tree) AddJob(sandbox, name string, limits Limits) (Job, error) {
	var settings []setting
	if limits.Pids > 0 {
		settings = append(settings, setting{"pids.max", limits.Pids})
	}
	if limits.Memory > 0 {
		settings = append(settings, setting{"memory.max", limits.Memory})
		if t.hasSwap {
			settings = append(settings, setting{"memory.swap.max", 0})
		}
	}
	if limits.CPUs > 0 {
		// A new cgroup's period is cpuPeriod.
		settings = append(settings, setting{"cpu.max", *limits.cpuQuota()})
	}
	// PlaceInit has enabled the controllers.
	job := &v2Job{dir: filepath.Join(t.dir, sandbox, name), hasCPULimit: limits.CPUs > 0}
	err := createJob(job.dir, settings)
	if err == nil {
		err = job.openCounters()
	}
	if err != nil {
		return nil, errors.Join(err, job.Remove())
	}
	return job, nil
}

func (t *v2Tree) RemoveSandbox(sandbox string) error { return removeAll(filepath.Join(t.dir, sandbox)) }

func (t *v2Tree) Close() error { return errors.Join(removeAll(t.dir), t.release()) }

type v2Job struct {
	dir         string
	hasCPULimit bool

	counters                      counterSet
	cpuStat, memoryEvents, events counter
	// peak is nil before Linux 5.19.
	peak  *counter
	forks forkLimit
}

func (j *v2Job) openCounters() error {
	j.cpuStat = j.counters.open(j.dir, "cpu.stat")
	j.memoryEvents = j.counters.open(j.dir, "memory.events")
	j.events = j.counters.open(j.dir, "cgroup.events")
	j.forks.dir = j.dir
	j.forks.events = j.counters.open(j.dir, "pids.events")
	hasPeak, err := exists(j.dir, "memory.peak")
	if hasPeak {
		j.peak = new(j.counters.open(j.dir, "memory.peak"))
	}
	return errors.Join(err, j.counters.err)
}

func (j *v2Job) OpenJoinFiles() ([]*os.File, error) {
	// The kernel checks a move against the credentials of whoever opened the file, so the job may use it.
	f, err := open(j.dir, "cgroup.procs", unix.O_WRONLY)
	if err != nil {
		return nil, err
	}
	return []*os.File{f}, nil
}

func (j *v2Job) Pids() ([]int, error) { return readPids(j.dir) }

// Kill never freezes the cgroup, which can wait with no deadline.
func (j *v2Job) Kill() error {
	err := write(j.dir, "cgroup.kill", "1")
	if errors.Is(err, fs.ErrNotExist) {
		err = j.forks.killAll(j)
	}
	if j.hasCPULimit {
		// A process needs CPU time in order to exit.
		err = errors.Join(err, write(j.dir, "cpu.max", "max"))
	}
	return err
}

func (j *v2Job) IsEmpty() bool {
	populated, err := j.events.read("populated")
	return err == nil && populated == 0
}

func (j *v2Job) Usage() (Usage, error) {
	cpu, cpuErr := j.cpuStat.read("usage_usec")
	kills, oomErr := j.memoryEvents.read("oom_kill")
	refused, pidsErr := j.forks.wasReached()
	usage := Usage{CPU: time.Duration(cpu) * time.Microsecond, OOMKilled: kills > 0, PidsRefused: refused}
	var peakErr, throttleErr error
	if j.peak != nil {
		usage.PeakMemory, peakErr = j.peak.read("")
	}
	if j.hasCPULimit {
		var periods int64
		periods, throttleErr = j.cpuStat.read("nr_throttled")
		usage.Throttled = periods > 0
	}
	return usage, errors.Join(cpuErr, oomErr, pidsErr, peakErr, throttleErr)
}

func (j *v2Job) Remove() error {
	j.counters.close()
	return removeAll(j.dir)
}
