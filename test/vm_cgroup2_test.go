//go:build vm

package test

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// These change settings of the whole machine, so they run in the VM lane only, and not in parallel.

func setSysctl(t *testing.T, name, value string) {
	t.Helper()
	need(t, os.Getenv("CORDON_TEST_CGROUP") != "", "the VM lane")
	path := "/proc/sys/" + name
	before, err := os.ReadFile(path)
	check(t, errors.Join(err, os.WriteFile(path, []byte(value), 0)))
	t.Cleanup(func() { check(t, os.WriteFile(path, before, 0)) })
}

func TestDoctorWhereUserNamespacesAreOff(t *testing.T) {
	for sysctl, remedy := range map[string]string{
		"user/max_user_namespaces":         "sysctl user.max_user_namespaces=",
		"kernel/unprivileged_userns_clone": "sysctl kernel.unprivileged_userns_clone=1",
	} {
		t.Run(filepath.Base(sysctl), func(t *testing.T) {
			setSysctl(t, sysctl, "0")
			f := newFixture(t, ordinaryUser())
			f.wantRemedy(f.cordon, remedy)
		})
	}
}

// cgroupOf returns the v2 directory of the stubborn child.
func (f *fixture) cgroupOf() string {
	f.t.Helper()
	p, _ := f.find("stubborn")
	data, err := os.ReadFile("/proc/" + strconv.Itoa(p.pid) + "/cgroup")
	check(f.t, err)
	return "/sys/fs/cgroup" + strings.TrimSpace(strings.TrimPrefix(string(data), "0::"))
}

func delegatedFixture(t *testing.T) *fixture {
	t.Helper()
	need(t, os.Getenv("CORDON_TEST_CGROUP") != "", "the VM lane")
	return newFixture(t, callers()[2])
}

func TestCgroup2StaysBeneathItsOwnGroup(t *testing.T) {
	t.Parallel()
	f := delegatedFixture(t)
	h := f.hold("")
	job := f.cgroupOf()
	unit, rest, _ := strings.Cut(job, "/"+h.name)
	if filepath.Dir(unit) != f.delegated || rest != "/sandbox-1/job-1" {
		t.Errorf("the job is in %s", job)
	}
	h.input.Close()
	h.outcome().want(t, 0)
	// With controllers still passed on, the group could never hold a process again.
	if enabled, err := os.ReadFile(unit + "/cgroup.subtree_control"); err != nil || strings.TrimSpace(string(enabled)) != "" {
		t.Errorf("the group was left with %q (%v)", enabled, err)
	}
}

func TestCgroup2SharedWithAShell(t *testing.T) {
	t.Parallel()
	f := delegatedFixture(t)
	unit := f.delegate()
	shell, jobs := unit+"/shell", unit+"/jobs"
	f.finish(f.plain("sh", "-ec", "mkdir "+shell+" "+jobs+"; echo +memory +pids > "+unit+"/cgroup.subtree_control")).want(t, 0)
	group, err := os.Open(shell)
	check(t, err)
	defer func() { check(t, errors.Join(group.Close(), os.Remove(shell), os.Remove(jobs))) }()
	fromShell := func(command string) outcome {
		cmd := f.plain("sh", "-c", command+"; exit $?")
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: cmd.SysProcAttr.Credential, UseCgroupFD: true, CgroupFD: int(group.Fd())}
		return f.finish(cmd)
	}

	const hog = "cordon run --ro /lane --memory 48M -- probe allocate 96"
	fromShell(hog).want(t, 103, "shares "+shell+" with other processes", "limits.cgroup_parent")
	f.configure("limits:\n  cgroup_parent: " + strings.TrimPrefix(jobs, "/sys/fs/cgroup"))
	fromShell("cordon run --cpus 1 -- true").want(t, 103, "cpu controller is not delegated", "Delegate=cpu")
	fromShell(hog).want(t, 137, "lack of memory")
}
