package pid1

import (
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/wire"
)

// spawnKept starts a job under a keeper, a subreaper that
// all its processes stay beneath. It needs t.mu.
func (t *jobs) spawnKept(j *job, program wire.Program, fds []int, latch int) start {
	reports, keepersEnd, err := os.Pipe()
	if err != nil {
		return start{Step: wire.StepFork, Errno: int32(unix.EMFILE)}
	}
	keeper := spawn(program, fds, latch, j.terminal, int(keepersEnd.Fd()))
	keepersEnd.Close()
	if keeper.Step != 0 {
		reports.Close()
		return keeper
	}
	j.keeper = int(keeper.PID)

	// A job can stop or kill its keeper before the first report is written. It
	// has then started, and follow deals with the rest.
	var started start
	resume := time.AfterFunc(100*time.Millisecond, func() { _ = unix.Kill(j.keeper, unix.SIGCONT) })
	defer resume.Stop()
	if binary.Read(reports, binary.NativeEndian, &started) == nil && started.Step != 0 {
		reports.Close()
	} else {
		go t.follow(j, reports)
	}
	return started
}

// follow relays a keeper's reports until it ends.
func (t *jobs) follow(j *job, reports *os.File) {
	defer reports.Close()
	var ended exit
	for {
		ended = exit{Status: int64(unix.SIGKILL)} // what it comes to if the keeper is killed first
		if binary.Read(reports, binary.NativeEndian, &ended) != nil || !unix.WaitStatus(ended.Status).Stopped() {
			break
		}
		t.report(wire.Event{Kind: wire.Stopped, Job: j.id})
	}
	t.mu.Lock()
	t.exited(j, ended)
	t.mu.Unlock()

	_, _ = io.Copy(io.Discard, reports)
	t.mu.Lock()
	delete(t.byID, j.id)
	t.mu.Unlock()
	for !j.grouped && t.killStrays() {
		time.Sleep(100 * time.Microsecond)
	}
	t.report(wire.Event{Kind: wire.Gone, Job: j.id})
}

// killStrays kills what has fallen to the init because its keeper was killed.
// It reports whether it found any.
// The keeper that just closed its pipe counts until it has been reaped, since
// its children pass to the init only after that closing.
func (t *jobs) killStrays() (found bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	tree := processTree()
	for _, child := range tree[os.Getpid()] {
		if t.isKeeper(child) {
			continue
		}
		found = true
		_ = unix.Kill(child, unix.SIGKILL)
		tree.signalBelow(child, unix.SIGKILL)
	}
	return found
}

// isKeeper needs t.mu.
func (t *jobs) isKeeper(pid int) bool {
	for _, j := range t.byID {
		if j.keeper == pid {
			return true
		}
	}
	return false
}

func (j *job) signalAll(sig unix.Signal) {
	processTree().signalBelow(j.keeper, sig)
	// A stopped keeper would reap nothing.
	_ = unix.Kill(j.keeper, unix.SIGCONT)
}

// children maps each process of the sandbox to its children.
type children map[int][]int

func processTree() children {
	tree := children{}
	entries, _ := os.ReadDir("/proc") // a partial list serves: callers look again
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, err := os.ReadFile("/proc/" + entry.Name() + "/stat")
		if err != nil {
			continue
		}
		// The state and the parent follow the name, which may itself contain brackets.
		fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
		if len(fields) < 2 {
			continue
		}
		if parent, err := strconv.Atoi(string(fields[1])); err == nil {
			tree[parent] = append(tree[parent], pid)
		}
	}
	return tree
}

func (tree children) signalBelow(pid int, sig unix.Signal) {
	below := tree[pid]
	// Pids reused during the scan could otherwise form a loop.
	delete(tree, pid)
	for _, child := range below {
		_ = unix.Kill(child, sig)
		tree.signalBelow(child, sig)
	}
}
