package pid1

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// A processTree maps each process of the sandbox to its children.
type processTree map[int][]int

// readProcessTree reads the procfs at dir. After an error it still returns the processes that it could read.
func readProcessTree(dir string) (processTree, error) {
	tree := processTree{}
	entries, failure := os.ReadDir(dir)
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue // not a process
		}
		stat, err := os.ReadFile(filepath.Join(dir, entry.Name(), "stat"))
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) {
			continue // it has just been reaped
		}
		if err != nil {
			failure = err
			continue
		}
		parent, err := parseParent(stat)
		if err != nil {
			failure = err
			continue
		}
		tree[parent] = append(tree[parent], pid)
	}
	return tree, failure
}

// parentOf returns the parent of a process or thread, or 0 if that cannot be read.
func parentOf(pid int) int {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0
	}
	parent, _ := parseParent(stat) // it is 0 after an error
	return parent
}

// parseParent returns the ppid field of /proc/PID/stat.
func parseParent(stat []byte) (int, error) {
	// The state and the ppid follow the name in parentheses, which may itself contain any character.
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) < 2 {
		return 0, fmt.Errorf("no parent in %q", stat)
	}
	return strconv.Atoi(string(fields[1]))
}

// descendants returns the processes beneath pid, parents before their children.
func (tree processTree) descendants(pid int) []int {
	// A pid that was reused while /proc was being read can make a cycle.
	seen := map[int]bool{pid: true}
	found := []int{pid}
	for i := 0; i < len(found); i++ {
		for _, child := range tree[found[i]] {
			if !seen[child] {
				seen[child] = true
				found = append(found, child)
			}
		}
	}
	return found[1:]
}
