package main

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// burst is the number of calls over which switches are counted at a time. The median of many short bursts leaves
	// out what else the machine did now and then.
	burst = 20
	// afterBurst is the time allowed for what the server does after its last reply, which counts too.
	afterBurst = 5 * time.Millisecond
)

// contextSwitches counts on the whole machine, so it includes the benchmark's own switches and the kernel's threads.
func contextSwitches(l *lab, r *report) error {
	s, err := l.serve(l.workspace)
	if err != nil {
		return err
	}
	contenders := []*contender{s.calling("a warm `shell_exec`", "shell_exec"), l.bare("an unsandboxed exec", truePath)}
	counts := map[*contender][]int64{}
	for round := range max(1, l.samples/burst) {
		for _, c := range rotated(contenders, round) {
			count, err := c.switchesInBurst()
			if err != nil {
				return err
			}
			counts[c] = append(counts[c], count)
		}
	}
	for _, c := range contenders {
		slices.Sort(counts[c])
		r.figure("Context switches on the whole machine, for "+c.name, "%.0f", float64(counts[c][len(counts[c])/2])/burst)
	}
	return nil
}

func (c *contender) switchesInBurst() (int64, error) {
	// The first run follows another contender's work, so it is not counted.
	if _, err := c.once(); err != nil {
		return 0, err
	}
	time.Sleep(afterBurst)
	before, err := machineSwitches()
	for i := 0; i < burst && err == nil; i++ {
		_, err = c.once()
	}
	time.Sleep(afterBurst)
	after, errAfter := machineSwitches()
	return after - before, errors.Join(err, errAfter)
}

// machineSwitches returns the number of context switches since the machine started.
func machineSwitches() (int64, error) {
	text, err := os.ReadFile("/proc/stat")
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(string(text)) {
		if count, ok := strings.CutPrefix(line, "ctxt "); ok {
			return strconv.ParseInt(strings.TrimSpace(count), 10, 64)
		}
	}
	return 0, errors.New("/proc/stat has no count of context switches")
}
