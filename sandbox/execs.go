package sandbox

import (
	"errors"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/cordon/cordon/sandbox/internal/cgroup"
	"github.com/cordon/cordon/sandbox/internal/execwatch"
	"github.com/cordon/cordon/sandbox/internal/seccomp"
	"github.com/cordon/cordon/sandbox/internal/wire"
)

// This file finds the job of each exec in a sandbox with Spec.WatchExecs. It asks the kernel, and not pid 1.

// An Exec is a program that a job is about to execute. Its strings are bytes that the job chose.
//
// Deprecated: Exec is exported for cordon's own use, and is not part of the stable API.
type Exec struct {
	// Path is the program as the caller named it, made absolute. Symlinks in it are not resolved.
	Path string
	// Args are whole arguments. IsCut says that more followed.
	Args  []string
	IsCut bool
	Dir   string
	// Doubt is empty if all of this was read, and the program is an executable file. Otherwise it says what is unknown.
	Doubt string
}

// ExecsUnwatched returns the reason why Command.OnExec is not called in spite of Spec.WatchExecs, or nil.
//
// Deprecated: ExecsUnwatched is exported for cordon's own use, and is not part of the stable API.
func (s *Sandbox) ExecsUnwatched() error { return s.execsUnwatched }

// sendSetup sends pid 1 its first request. With Spec.WatchExecs, it also takes pid 1's first listener.
func (l *launch) sendSetup(body []byte) error {
	request := wire.Request{Op: wire.OpSetup, Body: body}
	if !l.spec.WatchExecs {
		return l.forks.sendFirst(l.conn, request)
	}
	initPID, err := l.process.Load().Pid()
	if err != nil {
		return err
	}
	relay, fds, err := seccomp.NewRelay()
	if err != nil {
		return err
	}
	request.FDs = fds
	err = l.forks.sendFirst(l.conn, request)
	for _, fd := range fds {
		syscall.Close(fd)
	}
	if err != nil {
		relay.Close()
		return err
	}
	s := l.Sandbox
	err = execwatch.Start(relay, execwatch.Options{
		ReporterFor: func(tid int) func(execwatch.Exec) { return s.execReporter(initPID, tid) },
		Fail: func(err error) {
			s.logger.Error("a sandbox's execs can no longer be recorded; killing it", "error", err)
			s.kill()
		},
	})
	if errors.Is(err, seccomp.ErrNoListener) {
		s.execsUnwatched = err
		return nil
	}
	s.watchesExecs = err == nil
	return err
}

// An execTarget has what is needed to tell a job's processes from others, and to report their execs.
type execTarget struct {
	onExec func(Exec)
	group  cgroup.Job
	// A job without a cgroup is all that descends from its subreaper. That is 0 until the job's first exec, which is
	// known by its standard output being one of streams.
	subreaper atomic.Int64
	streams   []os.FileInfo
}

// watchExecs must be called when the job has its cgroup, and before its process gets the streams.
func (j *Job) watchExecs(onExec func(Exec), streams []*os.File) error {
	if !j.sandbox.watchesExecs {
		return nil
	}
	target := &execTarget{onExec: onExec, group: j.group}
	for _, stream := range streams {
		info, err := stream.Stat()
		if err != nil {
			return err
		}
		target.streams = append(target.streams, info)
	}
	j.execTarget.Store(target)
	return nil
}

func (t *jobTable) execTargets() (targets []*execTarget) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, j := range t.byID {
		if target := j.execTarget.Load(); target != nil {
			targets = append(targets, target)
		}
	}
	return targets
}

// execReporter is execwatch.Options.ReporterFor. If the thread's job cannot be found, as when a job without a cgroup
// has killed its subreaper, every job gets the exec.
func (s *Sandbox) execReporter(initPID, tid int) func(execwatch.Exec) {
	targets := s.jobs.execTargets()
	if owner := findExecTarget(targets, initPID, tid); owner != nil {
		targets = []*execTarget{owner}
	}
	isShared := len(targets) > 1
	targets = slices.DeleteFunc(targets, func(t *execTarget) bool { return t.onExec == nil })
	if len(targets) == 0 {
		return nil
	}
	return func(exec execwatch.Exec) {
		if isShared {
			exec.Doubt = strings.TrimPrefix(exec.Doubt+"; the caller may belong to another job of the session", "; ")
		}
		for _, target := range targets {
			target.onExec(Exec(exec))
		}
	}
}

// findExecTarget returns nil if it cannot tell. Either all the jobs of a host have cgroups, or none has.
func findExecTarget(targets []*execTarget, initPID, tid int) *execTarget {
	switch {
	case len(targets) == 0:
		return nil
	case len(targets) == 1 && (targets[0].group != nil || targets[0].subreaper.Load() != 0):
		// A job stays in the table for as long as it has a process.
		return targets[0]
	case targets[0].group == nil:
		return findBySubreaper(targets, initPID, tid)
	}
	membership, err := cgroup.MembershipOf(tid)
	i := slices.IndexFunc(targets, func(t *execTarget) bool { return membership.Includes(t.group) })
	if err != nil || i < 0 {
		return nil
	}
	return targets[i]
}

func findBySubreaper(targets []*execTarget, initPID, tid int) *execTarget {
	subreaper, err := execwatch.AncestorBelow(initPID, tid)
	if err != nil {
		return nil
	}
	for _, target := range targets {
		if target.subreaper.Load() == int64(subreaper) {
			return target
		}
	}
	// Only a first exec is worth a stat, which for a job's own file could hang.
	if !slices.ContainsFunc(targets, func(t *execTarget) bool { return t.subreaper.Load() == 0 }) {
		return nil
	}
	stdout, err := execwatch.Stdout(tid)
	if err != nil {
		return nil
	}
	for _, target := range targets {
		hasStdout := slices.ContainsFunc(target.streams, func(s os.FileInfo) bool { return os.SameFile(s, stdout) })
		if hasStdout && target.subreaper.Load() == 0 {
			target.subreaper.Store(int64(subreaper))
			return target
		}
	}
	return nil
}
