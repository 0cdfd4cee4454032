package harness

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// ProcBytes returns a size from one of a process's files of "name: number kB" lines, such as VmHWM from status.
func ProcBytes(t testing.TB, pid int, file, name string) int64 {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("/proc", strconv.Itoa(pid), file))
	Check(t, err)
	_, rest, _ := strings.Cut(string(text), "\n"+name+":")
	number, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
	kib, err := strconv.ParseInt(number, 10, 64)
	Check(t, err)
	return kib << 10
}

// Children returns the pids of a process's children. Those of a server are its sandboxes' pid 1.
func Children(pid int) (children []int) {
	// The errors are ignored because any process may end at any moment. Callers check the number that they get.
	files, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, file := range files {
		status, _ := os.ReadFile(file)
		if strings.Contains(string(status), "\nPPid:\t"+strconv.Itoa(pid)+"\n") {
			child, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
			children = append(children, child)
		}
	}
	return children
}
