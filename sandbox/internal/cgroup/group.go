package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/containerd/cgroups/v3/cgroup1"
)

// This file has the cgroups above the sandboxes': a group, and the tree's own, whose name as a group is "".

// GroupUsage is what the sandboxes of a group use together.
type GroupUsage struct {
	// Memory includes the page cache.
	Memory int64
	CPU    time.Duration
}

// limitText returns a limit as a cgroup's file takes it. none is that file's word for no limit.
func limitText(limit int64, none string) string {
	if limit == 0 {
		return none
	}
	return strconv.FormatInt(limit, 10)
}

// groupQuota is cpuQuota, or 0 for no limit.
func (l Limits) groupQuota() int64 {
	if l.CPUs == 0 {
		return 0
	}
	return *l.cpuQuota()
}

func readCounter(dir, file, name string) (int64, error) {
	text, err := os.ReadFile(filepath.Join(dir, file))
	if err != nil {
		return 0, err
	}
	return parseCounter(text, name)
}

func (t *noLimitsTree) SetGroup(string, Limits) error { return nil }

func (t *noLimitsTree) GroupUsage(string) (GroupUsage, error) { return GroupUsage{}, t.reason }

func (t *v2Tree) SetGroup(group string, limits Limits) error {
	dir := filepath.Join(t.dir, group)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if _, err := enableControllers(dir); err != nil {
		return err
	}
	err := errors.Join(
		write(dir, "memory.max", limitText(limits.Memory, "max")), write(dir, "pids.max", limitText(limits.Pids, "max")))
	if err != nil || !t.CanLimitCPU() {
		return err
	}
	return write(dir, "cpu.max", fmt.Sprint(limitText(limits.groupQuota(), "max"), " ", cpuPeriod))
}

func (t *v2Tree) GroupUsage(group string) (GroupUsage, error) {
	dir := filepath.Join(t.dir, group)
	memory, memoryErr := readCounter(dir, "memory.current", "")
	cpu, cpuErr := readCounter(dir, "cpu.stat", "usage_usec")
	return GroupUsage{memory, time.Duration(cpu) * time.Microsecond}, errors.Join(memoryErr, cpuErr)
}

func (t *v1Tree) SetGroup(group string, limits Limits) error {
	for _, controller := range requiredControllers() {
		if err := os.MkdirAll(t.dir(controller, group), 0o755); err != nil {
			return err
		}
	}
	err := errors.Join(
		write(t.dir(cgroup1.Memory, group), "memory.limit_in_bytes", limitText(limits.Memory, "-1")),
		write(t.dir(cgroup1.Pids, group), "pids.max", limitText(limits.Pids, "max")))
	if err != nil || !t.hasCPU {
		return err
	}
	dir := t.dir(cgroup1.Cpu, group)
	if limits.CPUs == 0 {
		// The hierarchy may be read-only, as in some containers. Then it has no such cgroup, and no quota to lift.
		if isThere, err := exists(dir, cpuQuotaFile); err != nil || !isThere {
			return err
		}
		return write(dir, cpuQuotaFile, "-1")
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	quota := limitText(limits.groupQuota(), "-1")
	return cmp.Or(lowerQuotasBeneath(dir, limits.groupQuota()), write(dir, cpuQuotaFile, quota))
}

const cpuQuotaFile = "cpu.cfs_quota_us"

// lowerQuotasBeneath makes room for a lower quota in dir. On v1, no cgroup may have a higher quota than its parent.
func lowerQuotasBeneath(dir string, quota int64) error {
	children, err := subgroups(dir)
	for _, child := range children {
		err = errors.Join(err, lowerQuotasBeneath(child, quota))
		// A job's cgroup may be removed at any moment. If any other error leaves a high quota, writing dir's fails.
		if own, _ := readCounter(child, cpuQuotaFile, ""); own > quota {
			_ = write(child, cpuQuotaFile, strconv.FormatInt(quota, 10))
		}
	}
	return err
}

func (t *v1Tree) GroupUsage(group string) (GroupUsage, error) {
	memory, memoryErr := readCounter(t.dir(cgroup1.Memory, group), "memory.usage_in_bytes", "")
	cpu, cpuErr := readCounter(t.dir(cgroup1.Cpuacct, group), "cpuacct.usage", "")
	return GroupUsage{memory, time.Duration(cpu)}, errors.Join(memoryErr, cpuErr)
}
