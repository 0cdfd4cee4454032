package execwatch

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
)

func procPath(tid int, name string) string { return "/proc/" + strconv.Itoa(tid) + "/" + name }

// statusField returns the last number on a line of /proc/TID/status. The kernel escapes newlines in the one line that
// a process can set.
func statusField(tid int, name string) (int, error) {
	status, err := os.ReadFile(procPath(tid, "status"))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "\n"+name+":")
	line, _, _ := strings.Cut(rest, "\n")
	number, err := strconv.Atoi(line[strings.LastIndexByte(line, '\t')+1:])
	if err != nil {
		return 0, fmt.Errorf("reading %s of thread %d: %w", name, tid, err)
	}
	return number, nil
}

// innerID returns the id that a thread has in the sandbox. Jobs cannot make PID namespaces, so that is the innermost.
func innerID(tid int) (int, error) { return statusField(tid, "NSpid") }

// AncestorBelow returns the child of the process root from which a thread descends.
func AncestorBelow(root, tid int) (int, error) {
	// An ancestor may exit during the walk, which then starts again. A reused pid can make a cycle.
	const maxSteps = 1024
	for pid, step := tid, 0; step < maxSteps; step++ {
		parent, err := statusField(pid, "PPid")
		switch {
		case err != nil && pid == tid:
			return 0, err
		case err != nil || parent == 0:
			pid = tid
		case parent == root:
			return pid, nil
		default:
			pid = parent
		}
	}
	return 0, errors.New("the thread has too many ancestors")
}

// Stdout describes the file behind a thread's standard output.
func Stdout(tid int) (os.FileInfo, error) { return os.Stat(procPath(tid, "fd/1")) }
