package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// Limits are tested on the kernel by the black-box tests: v1 on the host, and v2 in the VM lane.

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fakeGroup returns a directory with the given files, which stands in for a cgroup.
func fakeGroup(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	return dir
}

func contents(t *testing.T, dir, file string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(dir, file))
	check(t, err)
	return string(text)
}

func TestOpenFailsIfItCannotNoteItsCgroups(t *testing.T) {
	for _, parent := range []string{"", "/cordon-test/missing"} {
		note := func([]string) error { return unix.ENOSPC }
		tree, err := Open(Options{Name: "cordon-test", Parent: parent, Note: note})
		if !errors.Is(err, unix.ENOSPC) {
			t.Errorf("with the parent %q: %v, %v", parent, tree, err)
		}
	}
}

func TestOnlyAnAnswerFromTheHostTurnsLimitsOff(t *testing.T) {
	for errno, want := range map[unix.Errno]bool{
		unix.EMFILE: true, unix.ENFILE: true, unix.ENOMEM: true, unix.EIO: true,
		unix.EACCES: false, unix.EROFS: false, unix.ENOENT: false, unix.EBUSY: false,
	} {
		err := fmt.Errorf("wrapped: %w", &fs.PathError{Op: "open", Path: "file", Err: errno})
		if got := isInconclusive(err); got != want {
			t.Errorf("%v: got %v", errno, got)
		}
	}
}

func TestTreeWithoutLimitsGivesTheRootlessConfiguration(t *testing.T) {
	var noted []string
	note := func(dirs []string) error {
		noted = append(noted, dirs...)
		return nil
	}
	name := fmt.Sprint("cordon-test-", os.Getpid())
	tree, err := Open(Options{Name: name, Parent: "/cordon-test/missing", Note: note})
	check(t, err)
	defer func() { check(t, tree.Close()) }()
	if err := tree.Unavailable(); err == nil || !strings.Contains(err.Error(), "limits.cgroup_parent") {
		t.Errorf("the reason is %v", err)
	}
	config, err := tree.AddSandbox("sandbox-1", 1<<20)
	check(t, err)
	if !config.Rootless || config.Path != "" || config.Memory != 0 || config.Name != name+"/sandbox-1/init" {
		t.Errorf("%+v", config)
	}
	if _, err := tree.AddJob("sandbox-1", "job-1", Limits{}); err == nil || len(noted) == 0 {
		t.Errorf("AddJob returned %v, and %q was noted", err, noted)
	}
}

func TestLeaveThreadedMode(t *testing.T) {
	const enabled = "cpu pids"
	for _, test := range []struct{ kind, child, want string }{
		{"domain threaded", "", "-cpu -pids"},
		{"domain threaded", "another", enabled},
		{"domain", "", enabled},
	} {
		dir := fakeGroup(t, map[string]string{
			"cgroup.type": test.kind, "cgroup.subtree_control": enabled, "cgroup.procs": "",
		})
		check(t, os.MkdirAll(filepath.Join(dir, test.child), 0o755))
		check(t, leaveThreadedMode(dir))
		if got := contents(t, dir, "cgroup.subtree_control"); got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}

func TestReadLimit(t *testing.T) {
	for text, want := range map[string]uint64{
		"max\n": noLimit, "max 100000\n": noLimit, "4096\n": 4096, "50000 100000\n": 500_000,
	} {
		if got, err := readLimit(fakeGroup(t, map[string]string{"limit": text}) + "/limit"); err != nil || got != want {
			t.Errorf("%q: got %d, %v", text, got, err)
		}
	}
	dir := t.TempDir()
	if got, err := readLimit(dir + "/missing"); err != nil || got != noLimit {
		t.Errorf("a missing file: got %d, %v", got, err)
	}
	if got, err := readLimit(dir); err == nil {
		t.Errorf("a file that cannot be read gave the limit %d", got)
	}
}

func TestConnectGivesUpOnASilentBus(t *testing.T) {
	socket := t.TempDir() + "/bus"
	listener, err := net.Listen("unix", socket)
	check(t, err)
	defer listener.Close()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result := make(chan error, 1)
	go func() {
		_, err := connectAt(ctx, socket)
		result <- err
	}()
	conn, err := listener.Accept()
	check(t, err)
	defer conn.Close()
	cancel()
	select {
	case err := <-result:
		if err == nil {
			t.Error("it connected")
		}
	case <-time.After(time.Minute):
		t.Error("it is still waiting")
	}
}

func FuzzParseCounter(f *testing.F) {
	f.Add("oom_kill_disable 0\nunder_oom 0\n", int64(3))
	f.Add("", int64(0))
	f.Fuzz(func(t *testing.T, before string, value int64) {
		if slices.Contains(strings.Fields(before), "oom_kill") {
			return
		}
		if got, err := parseCounter([]byte(before), "oom_kill"); err == nil {
			t.Errorf("%q has no such count, and gave %d", before, got)
		}
		text := fmt.Appendf(nil, "%s\noom_kill %d\n", before, value)
		if got, err := parseCounter(text, "oom_kill"); err != nil || got != value {
			t.Errorf("%q: got %d, %v", text, got, err)
		}
	})
}

// A listedJob answers each call of Pids with the next of its lists, and then repeats the last.
type listedJob struct {
	Job
	lists [][]int
}

func (j *listedJob) Pids() ([]int, error) {
	list := j.lists[0]
	if len(j.lists) > 1 {
		j.lists = j.lists[1:]
	}
	return list, nil
}

func startSleep(t *testing.T) *exec.Cmd {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sleep", "300")
	check(t, cmd.Start())
	return cmd
}

func fatalSignal(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	err := cmd.Wait()
	if err == nil {
		t.Fatal("it was not signalled")
	}
	return err.Error()
}

func TestSignalSparesAProcessThatIsNoLongerListed(t *testing.T) {
	member, stranger := startSleep(t), startSleep(t)
	job := &listedJob{lists: [][]int{{member.Process.Pid, stranger.Process.Pid}, {member.Process.Pid}}}
	check(t, Signal(job, unix.SIGKILL))
	check(t, stranger.Process.Signal(unix.SIGTERM))
	if got := fatalSignal(t, member) + ", " + fatalSignal(t, stranger); got != "signal: killed, signal: terminated" {
		t.Errorf("got %s", got)
	}
}

func TestKillWithoutCgroupKill(t *testing.T) {
	dir := fakeGroup(t, map[string]string{"pids.max": "", "pids.events": "max 0\n"})
	var counters counterSet
	defer counters.close()
	forks := forkLimit{dir: dir, events: counters.open(dir, "pids.events")}
	check(t, counters.err)
	member := startSleep(t)
	check(t, forks.killAll(&listedJob{lists: [][]int{{member.Process.Pid}}}))
	if got := fatalSignal(t, member); got != "signal: killed" || contents(t, dir, "pids.max") != "0" {
		t.Errorf("got %s, and pids.max is %q", got, contents(t, dir, "pids.max"))
	}

	check(t, write(dir, "pids.events", "max 7\n"))
	if reached, err := forks.wasReached(); reached || err != nil {
		t.Errorf("forks that failed during the kill were counted: %v, %v", reached, err)
	}
	control := forkLimit{dir: dir, events: forks.events}
	if reached, err := control.wasReached(); !reached || err != nil {
		t.Errorf("the control: %v, %v", reached, err)
	}
}

func TestEnclosingSlice(t *testing.T) {
	for _, test := range []struct {
		own  string
		uid  int
		want string
	}{
		{"/user.slice/user-0.slice/session-3.scope", 0, "user-0.slice"},
		{"/system.slice/runner.service/inner.slice", 0, "system.slice"},
		{"/user.slice/user-1000.slice/session-3.scope", 1000, ""},
		{"/user.slice/user-1000.slice/user@1000.service/app.slice/app-term.slice/tab.scope", 1000, "app-term.slice"},
	} {
		if got := enclosingSlice(mountPoint+test.own, test.uid); got != test.want {
			t.Errorf("%s: got %q, want %q", test.own, got, test.want)
		}
	}
}

func TestSweepTakesOnlyCgroups(t *testing.T) {
	dir := t.TempDir() + "/cordon-0123456789abcdef"
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	for _, note := range []string{dir, mountPoint + "/../../.." + dir} {
		if err := Sweep(note); err != nil {
			t.Error(err)
		}
		if _, err := os.Stat(dir); err != nil {
			t.Fatalf("the note %q removed a directory", note)
		}
	}
}
