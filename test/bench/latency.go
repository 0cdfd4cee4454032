package main

import "time"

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
	warm, bare, bwrap := s.calling("cordon, warm shell_exec", "shell_exec"), l.bare("bare exec", truePath),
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
	warm, bare := s.calling("cordon, warm run_bash", "run_bash"), l.bare("bare bash -c", "/bin/bash", "-c", "true")
	if err := l.race(r, bothPaces, warm, bare); err != nil {
		return err
	}
	r.compare(warm, bare)
	return nil
}

func oneShot(l *lab, r *report) error {
	ours, ofRunc, ofCodex, ofSrt := l.running("cordon run", l.workspace), l.enter(r, runc), l.enter(r, codex),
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
	first, warm := &contender{name: "cordon, first call", ours: true, once: s.newSession},
		s.calling("cordon, warm call", "shell_exec")
	if err := l.race(r, []pace{betweenSessions}, first, warm); err != nil {
		return err
	}
	r.compare(first, warm)
	return nil
}
