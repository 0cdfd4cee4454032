package ci

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// pollInterval is how often a session looks whether its job is over.
const pollInterval = 100 * time.Millisecond

// A process is named by its pid and its start time, since a pid alone is used again.
type process struct {
	pid     int
	started string
}

// procStat is what findRunner needs of /proc/PID/stat.
type procStat struct {
	parent  int
	started string
	// isFork says that the process has not called execve since it was forked.
	isFork bool
}

func readStat(pid int) (procStat, error) {
	// These count from the field after the program's name, which may itself hold spaces and brackets.
	const parentField, flagsField, startField, forkNoExec = 1, 6, 19, 0x40
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return procStat{}, err
	}
	fields := bytes.Fields(text[bytes.LastIndexByte(text, ')')+1:])
	if len(fields) <= startField {
		return procStat{}, fmt.Errorf("/proc/%d/stat is too short", pid)
	}
	parent, errParent := strconv.Atoi(string(fields[parentField]))
	flags, errFlags := strconv.ParseUint(string(fields[flagsField]), 10, 64)
	return procStat{parent, string(fields[startField]), flags&forkNoExec != 0}, errors.Join(errParent, errFlags)
}

// findRunner returns the process that runs this job: the nearest ancestor that was not itself started with the job's
// variable. A step cannot choose its ancestors, so it cannot pass for another runner's job by setting variables.
//
// It passes over a subshell, which ends before its script does, and over another user's process, such as sudo, whose
// environment cannot be read. If that leaves none, it returns pid 1, which never ends.
func findRunner(variable string) process {
	marker := []byte(variable + "=" + os.Getenv(variable))
	for pid := os.Getppid(); pid > 1; {
		stat, err := readStat(pid)
		if err != nil {
			// /proc hides other users' processes, or this one has just ended.
			break
		}
		environ, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
		isStep := err != nil || slices.ContainsFunc(bytes.Split(environ, []byte{0}), func(entry []byte) bool {
			return bytes.Equal(entry, marker)
		})
		if !isStep && (!stat.isFork || !haveSameArguments(pid, stat.parent)) {
			return process{pid, stat.started}
		}
		pid = stat.parent
	}
	return process{pid: 1}
}

func haveSameArguments(a, b int) bool {
	first, errFirst := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", a))
	second, errSecond := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", b))
	return errFirst == nil && errSecond == nil && bytes.Equal(first, second)
}

func (p process) isRunning() bool {
	stat, err := readStat(p.pid)
	return err == nil && stat.started == p.started
}

// wait returns true when the process has ended. It returns false when ctx has, or when stop returns true.
func (p process) wait(ctx context.Context, stop func() bool) (hasEnded bool) {
	pidfd, err := unix.PidfdOpen(p.pid, 0)
	if err != nil {
		// Only ESRCH is likely. After any other error nothing can be watched, and the job must not last for ever.
		return true
	}
	defer unix.Close(pidfd)
	if p.pid != 1 && !p.isRunning() {
		return true
	}
	for ctx.Err() == nil && !stop() {
		// The only failure is EINTR, after which the loop polls again.
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, int(pollInterval.Milliseconds()))
		if ready > 0 {
			return true
		}
	}
	return false
}
