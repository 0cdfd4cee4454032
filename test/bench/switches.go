package main

import (
	"errors"
	"slices"
	"time"
)

const (
	// burst is the number of calls over which events are counted at a time. The median of many short bursts leaves
	// out what else the machine did now and then.
	burst = 20
	// afterBurst is the time allowed for what the server does after its last reply, which counts too.
	afterBurst = 5 * time.Millisecond
)

// contextSwitches counts on the whole machine, so it includes the benchmark's own switches and the kernel's threads.
func contextSwitches(l *lab, r *report) error { return l.countEvents(r, switchCounter) }

func systemCalls(l *lab, r *report) error {
	calls, err := l.syscallCounter()
	if err != nil {
		r.note("**System calls are not counted**, which needs root and tracefs: %v.", err)
		return nil
	}
	return l.countEvents(r, calls)
}

// countEvents reports how many events each kind of call takes.
func (l *lab) countEvents(r *report, events counter) error {
	s, err := l.serve(l.workspace)
	if err != nil {
		return err
	}
	read, err := l.readingSmallFile(s)
	if err != nil {
		return err
	}
	warm, bare := s.calling("a warm `shell_exec`", "shell_exec"), l.bare("an unsandboxed exec", truePath)
	contenders := []*contender{warm, read, bare}
	counts := map[*contender][]int64{}
	for round := range max(1, l.samples/burst) {
		for _, c := range rotated(contenders, round) {
			count, err := c.countInBurst(events)
			if err != nil {
				return err
			}
			counts[c] = append(counts[c], count)
		}
	}
	for _, c := range contenders {
		slices.Sort(counts[c])
		median := counts[c][len(counts[c])/2]
		r.figure(events.name+" on the whole machine, for "+c.name, "%.0f", float64(median)/burst)
	}
	return nil
}

func (c *contender) countInBurst(events counter) (int64, error) {
	// The first run follows another contender's work, so it is not counted.
	if _, err := c.once(); err != nil {
		return 0, err
	}
	time.Sleep(afterBurst)
	before, err := events.read()
	for i := 0; i < burst && err == nil; i++ {
		_, err = c.once()
	}
	time.Sleep(afterBurst)
	after, errAfter := events.read()
	return after - before, errors.Join(err, errAfter)
}
