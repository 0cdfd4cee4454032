package main

import (
	"fmt"
	"time"
)

const (
	idleSessions = 200
	// settling is the time allowed for work that the server does after a reply.
	settling = 500 * time.Millisecond
)

func idleMemory(l *lab, r *report) error {
	s, err := l.serve(l.workspace)
	if err != nil {
		return err
	}
	time.Sleep(settling)
	before, err := footprintOf(s.cmd.Process.Pid)
	if err != nil {
		return err
	}
	sessions := min(idleSessions, l.samples)
	for range sessions {
		if _, err := s.newSession(); err != nil {
			return err
		}
	}
	time.Sleep(settling)
	after, err := footprintOf(s.cmd.Process.Pid)
	if err != nil {
		return err
	}
	if after.processes <= sessions {
		return fmt.Errorf("%d sessions have only %d processes beneath the server, so some memory is not counted",
			sessions, after.processes-1)
	}
	r.size(fmt.Sprintf("PSS for each of %d idle sessions", sessions), (after.bytes-before.bytes)/int64(sessions))
	return nil
}
