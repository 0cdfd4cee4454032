package pid1

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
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

func shell(script string) wire.Program {
	return wire.Program{Dir: "/", Path: "/bin/sh", Args: []string{"sh", "-c", script}}
}

// startSubreaper runs a program under a subreaper, after tamper if that is not nil.
// The program's input ends when the caller closes stdin.
func startSubreaper(
	t *testing.T, program wire.Program, tamper func(*wire.ExecSync),
) (started startResult, reports, stdin *os.File) {
	t.Helper()
	execSync, err := wire.NewExecSync()
	check(t, err)
	defer execSync.Close()
	reports, reportsEnd, err := os.Pipe()
	check(t, err)
	defer reportsEnd.Close()
	stdinEnd, stdin, err := os.Pipe()
	check(t, err)
	defer stdinEnd.Close()
	message, err := program.Encode()
	check(t, err)
	_, err = execSync.Send(message, []int{int(stdinEnd.Fd()), 2, 2})
	check(t, err)
	if tamper != nil {
		tamper(execSync)
	}

	subreaper := spawnSubreaper(spawnSpec{execSync: execSync.ChildFD(), terminal: noFD}, int(reportsEnd.Fd()))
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
	_, reports, _ := startSubreaper(t, shell("exit 3"), nil)
	if report := wantReport(t, reports, reportExited); unix.WaitStatus(report.Exit.Status).ExitStatus() != 3 {
		t.Errorf("%+v", report)
	}
	wantReport(t, reports, reportEmpty)
}

func TestSubreaperReportsOrphans(t *testing.T) {
	_, reports, stdin := startSubreaper(t, shell("exec 3<&0; (read line <&3) &"), nil)
	wantReport(t, reports, reportExited)
	wantReport(t, reports, reportOrphans)
	check(t, stdin.Close())
	wantReport(t, reports, reportEmpty)
}

func TestProgramIsNotExecutedAfterCancel(t *testing.T) {
	started, _, _ := startSubreaper(t, shell("true"), func(e *wire.ExecSync) { e.Cancel() })
	if started.Step != wire.StepExecSync || unix.Errno(started.Errno) != unix.ECANCELED {
		t.Errorf("%+v", started)
	}
}

func TestLookPath(t *testing.T) {
	dir := t.TempDir()
	for path, mode := range map[string]os.FileMode{"a/tool": 0o644, "b/tool": 0o755, "c/tool/file": 0o755, "here": 0o755} {
		path = filepath.Join(dir, path)
		check(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte("#!/bin/sh\n"), mode)))
	}
	for _, test := range []struct {
		name, search string
		want         unix.Errno
	}{
		{"tool", "missing:c:a:b", 0},
		{"tool", strings.Repeat("x", 5000) + ":" + dir + "/b", 0},
		{"tool", "a:c", unix.EACCES},
		{"tool", "c", unix.ENOENT},
		{"./tool", "b", unix.ENOENT},
		{"here", "b:", 0},
		{"here", "", unix.ENOENT},
		{strings.Repeat("x", 5000), "b", unix.ENOENT},
	} {
		started, _, _ := startSubreaper(t, wire.Program{
			Dir: dir, Path: test.name, Args: []string{"name"}, Env: []string{"PATH=" + dir + "/b", "PATH=" + test.search},
		}, nil)
		if (started.Step == 0) != (test.want == 0) || test.want != 0 && unix.Errno(started.Errno) != test.want {
			t.Errorf("%.20s in %.20s: got %+v", test.name, test.search, started)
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
