package pid1

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/wire"
)

// What needs a real pid 1 is tested in package sandbox. A subreaper works under any parent.

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startSubreaper runs a shell script under a subreaper. The script's input ends when the caller closes stdin.
func startSubreaper(t *testing.T, script string, allow bool) (started startResult, reports, stdin *os.File) {
	t.Helper()
	execSync, err := wire.NewExecSync()
	check(t, err)
	defer execSync.Close()
	if allow {
		check(t, execSync.Allow())
	} else {
		execSync.Cancel()
	}
	reports, reportsEnd, err := os.Pipe()
	check(t, err)
	defer reportsEnd.Close()
	stdinEnd, stdin, err := os.Pipe()
	check(t, err)
	defer stdinEnd.Close()

	subreaper := spawn(spawnSpec{
		program:  wire.Program{Dir: "/", Path: "/bin/sh", Args: []string{"sh", "-c", script}},
		fds:      []int{int(stdinEnd.Fd()), 2, 2},
		execSync: execSync.ChildFD(),
	}, int(reportsEnd.Fd()))
	if subreaper.Step != 0 {
		t.Fatalf("%+v", subreaper)
	}
	t.Cleanup(func() {
		stdin.Close()
		_, err := unix.Wait4(int(subreaper.PID), nil, 0, nil)
		check(t, errors.Join(err, reports.Close()))
	})
	check(t, binary.Read(reports, binary.NativeEndian, &started))
	return started, reports, stdin
}

func wantReport(t *testing.T, reports io.Reader, kind int64) subreaperReport {
	t.Helper()
	var report subreaperReport
	check(t, binary.Read(reports, binary.NativeEndian, &report))
	if report.Kind != kind {
		t.Fatalf("got %+v, not the kind %d", report, kind)
	}
	return report
}

func TestSubreaperReportsAJobWithoutOrphans(t *testing.T) {
	_, reports, _ := startSubreaper(t, "exit 3", true)
	if report := wantReport(t, reports, reportExited); unix.WaitStatus(report.Exit.Status).ExitStatus() != 3 {
		t.Errorf("%+v", report)
	}
	wantReport(t, reports, reportEmpty)
}

func TestSubreaperReportsOrphans(t *testing.T) {
	_, reports, stdin := startSubreaper(t, "exec 3<&0; (read line <&3) &", true)
	wantReport(t, reports, reportExited)
	wantReport(t, reports, reportOrphans)
	check(t, stdin.Close())
	wantReport(t, reports, reportEmpty)
}

func TestProgramIsNotExecutedWithoutPermission(t *testing.T) {
	started, _, _ := startSubreaper(t, "true", false)
	if started.Step != wire.StepExecSync || unix.Errno(started.Errno) != unix.ECANCELED {
		t.Errorf("%+v", started)
	}
}

func TestLookPath(t *testing.T) {
	dir := t.TempDir()
	for path, mode := range map[string]os.FileMode{"a/tool": 0o644, "b/tool": 0o755, "c/tool/file": 0o755} {
		path = filepath.Join(dir, path)
		check(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, nil, mode)))
	}
	for _, test := range []struct{ name, search, want string }{
		{"tool", "missing:c:a:b", dir + "/b/tool"},
		{"tool", dir + "/b", dir + "/b/tool"},
		{"tool", "a:c", dir + "/a/tool"}, // execve then fails with EACCES
		{"tool", "c", ""},                // and here with ENOENT
		{"./tool", "b", "./tool"},
	} {
		got := lookPath(wire.Program{Dir: dir, Path: test.name, Env: []string{"PATH=/ignored", "PATH=" + test.search}})
		if got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}

func TestReadProcessTree(t *testing.T) {
	proc := t.TempDir()
	for pid, parent := range map[int]int{1: 0, 2: 1, 3: 2, 4: 3, 5: 1} {
		dir := fmt.Sprint(proc, "/", pid)
		stat := fmt.Appendf(nil, "%d (a) S 9 (b) S %d 0", pid, parent)
		check(t, errors.Join(os.Mkdir(dir, 0o755), os.WriteFile(dir+"/stat", stat, 0o644)))
	}
	// Process 6 has just been reaped.
	check(t, errors.Join(os.Mkdir(proc+"/6", 0o755), os.Mkdir(proc+"/sys", 0o755)))
	tree, err := readProcessTree(proc)
	if got := tree.descendants(2); err != nil || !slices.Equal(got, []int{3, 4}) {
		t.Errorf("got %v, %v", got, err)
	}

	check(t, os.Mkdir(proc+"/6/stat", 0o755))
	if tree, err := readProcessTree(proc); err == nil || len(tree.descendants(1)) != 4 {
		t.Errorf("with a process that cannot be read: %v, %v", tree, err)
	}
}

func TestDescendantsSurvivesACycle(t *testing.T) {
	if got := (processTree{2: {3}, 3: {4}, 4: {2, 3}}).descendants(2); !slices.Equal(got, []int{3, 4}) {
		t.Errorf("got %v", got)
	}
}

func FuzzParseParent(f *testing.F) {
	f.Add("sh", uint16(1))
	f.Add(") S 7 (\n", uint16(2))
	f.Fuzz(func(t *testing.T, name string, parent uint16) {
		got, err := parseParent(fmt.Appendf(nil, "9 (%s) S %d 9 9 0", name, parent))
		if err != nil || got != int(parent) {
			t.Errorf("the name %q made the parent %d (%v)", name, got, err)
		}
	})
}
