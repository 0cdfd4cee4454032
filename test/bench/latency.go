package main

import (
	"context"
	"os"
	"path/filepath"
	"time"
)

const (
	truePath = "/usr/bin/true"
	// betweenSessions leaves a server time to get the next sandbox ready.
	betweenSessions = pace(200 * time.Millisecond)
)

func (l *lab) bare(name string, argv ...string) *contender {
	return &contender{name: name, once: func() (time.Duration, error) {
		return l.launch(l.command(l.workspace, argv...))
	}}
}

func (l *lab) running(name, workspace string) *contender {
	return &contender{name: name, ours: true, once: func() (time.Duration, error) {
		return l.launch(l.cordonRun(workspace, "--", "true"))
	}}
}

func warmExec(l *lab, r *report) error {
	s, err := l.serve(l.workspace)
	if err != nil {
		return err
	}
	warm, bare, bwrap := s.calling("A warm `shell_exec`", "shell_exec"), l.bare("An unsandboxed exec", truePath),
		l.enter(r, bubblewrap)
	if err := l.race(r, bothPaces, warm, bare, bwrap); err != nil {
		return err
	}
	r.compare(warm, bwrap)
	r.compare(warm, bare)
	return nil
}

func warmBash(l *lab, r *report) error {
	s, err := l.serve(l.workspace)
	if err != nil {
		return err
	}
	warm, bare := s.calling("A warm `run_bash`", "run_bash"),
		l.bare("An unsandboxed `bash -c`", "/bin/bash", "-c", "true")
	if err := l.race(r, bothPaces, warm, bare); err != nil {
		return err
	}
	r.compare(warm, bare)
	return nil
}

// readingSmallFile returns the contender that reads a file, which is in the workspace until the row ends.
func (l *lab) readingSmallFile(s *server) (*contender, error) {
	const name, text = "small.txt", "the text of a small file"
	path := filepath.Join(l.workspace, name)
	if err := os.WriteFile(path, []byte(text+"\n"), 0o644); err != nil {
		return nil, err
	}
	l.stops = append(l.stops, func() error { return os.Remove(path) })
	return s.reading("`read_file` of a small file", name, text), nil
}

func readFile(l *lab, r *report) error {
	s, err := l.serve(l.workspace)
	if err != nil {
		return err
	}
	read, err := l.readingSmallFile(s)
	if err != nil {
		return err
	}
	bare := l.bare("An unsandboxed exec", truePath)
	if err := l.race(r, bothPaces, read, bare); err != nil {
		return err
	}
	r.compare(read, bare)
	return nil
}

// sessionExec times the whole process of "cordon exec", in a session that has its sandbox.
func sessionExec(l *lab, r *report) error {
	id, err := l.output(l.command(l.workspace, l.binary, "session", "start"))
	if err != nil {
		return err
	}
	l.stops = append(l.stops, func() error {
		// The session is no child of the benchmark, so it has to be stopped after an interrupt too.
		uninterrupted := *l
		uninterrupted.ctx = context.WithoutCancel(l.ctx)
		_, err := l.launch(uninterrupted.command(l.workspace, l.binary, "session", "stop", id))
		return err
	})
	ours := &contender{name: "`cordon exec`", ours: true, once: func() (time.Duration, error) {
		l.calls++
		return l.launch(l.command(l.workspace, l.binary, "exec", id, "--", "true"))
	}}
	bwrap := l.enter(r, bubblewrap)
	if err := l.race(r, bothPaces, ours, bwrap); err != nil {
		return err
	}
	r.compare(ours, bwrap)
	return nil
}

func oneShot(l *lab, r *report) error {
	ours, ofRunc, ofCodex, ofSrt := l.running("`cordon run`", l.workspace), l.enter(r, runc), l.enter(r, codex),
		l.enter(r, srt)
	if err := l.race(r, bothPaces, ours, ofRunc, ofCodex, ofSrt); err != nil {
		return err
	}
	r.compare(ours, ofRunc)
	r.compare(ours, ofCodex)
	r.compare(ours, ofSrt)
	return nil
}

func firstCall(l *lab, r *report) error {
	s, err := l.serve(l.workspace)
	if err != nil {
		return err
	}
	first, warm := &contender{name: "A session's first call", ours: true, once: s.newSession},
		s.calling("A warm call", "shell_exec")
	if err := l.race(r, []pace{betweenSessions}, first, warm); err != nil {
		return err
	}
	r.compare(first, warm)
	return nil
}
