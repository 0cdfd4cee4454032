package main

import (
	"fmt"
	"runtime"
	"syscall"
)

// busyExec is warmExec beside one spinning process for each core, at the same priority.
func busyExec(l *lab, r *report) error {
	s, err := l.serve(l.workspace)
	if err != nil {
		return err
	}
	for range runtime.NumCPU() {
		if err := l.spin(); err != nil {
			return err
		}
	}
	warm := s.calling("A warm `shell_exec`, with every core busy", "shell_exec")
	bare := l.bare("An unsandboxed exec, with every core busy", truePath)
	if err := l.race(r, []pace{backToBack}, warm, bare); err != nil {
		return err
	}
	r.compare(warm, bare)
	return nil
}

// spin keeps a core busy until the row ends.
func (l *lab) spin() error {
	cmd := l.command(l.workspace, "sh", "-c", "while :; do :; done")
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	if err := cmd.Start(); err != nil {
		return err
	}
	l.stops = append(l.stops, func() error {
		_ = cmd.Process.Kill() // It fails only if the process has ended, which the status shows.
		err := cmd.Wait()
		if cmd.ProcessState.Exited() {
			return fmt.Errorf("a process that was to keep a core busy ended early: %w", err)
		}
		return nil
	})
	return nil
}
