//go:build soak

package faults

import (
	"fmt"
	"math/bits"
	"regexp"
	"testing"
)

// TestSoakFaults makes each kind of open, ioctl, mount and fsync fail. With -short it runs a sample of a few trials.
func TestSoakFaults(t *testing.T) {
	if testing.Short() {
		sweep(t, func(p plannedTrial) string { return p.caller.Name + " " + p.fault.family.name })
		return
	}
	sweep(t, longClass())
}

const (
	// burstStride is the distance between the bursts of a family with many calls. A burst hides all but its first
	// failure from most code, so it adds little to the single failure at the same N.
	burstStride = 150
	// crowdStride is the distance between the limits that are tried with many clients.
	crowdStride = 5
	// everyRepeat is how many like calls of a target each fail. The scans make some calls hundreds of times, and of
	// the later ones, one fails for each doubling of their count.
	everyRepeat = 2
)

var (
	scratchPrefix = regexp.MustCompile(`^(/run|/dev/shm|\$DIR)/.*/cordon-[0-9a-f]{16}`)
	// randomPart matches a path component with a digit, such as a pid, a descriptor or a hash, and the id of a record.
	randomPart = regexp.MustCompile(`[^/]*\d[^/]*|(changes|approvals|homes)/[^/]+`)
)

// longClass covers what it can in the time that there is. The scenarios make tens of thousands of calls, a trial takes
// most of a second of CPU, and most calls are the same in each scenario that builds a sandbox, and for each caller.
// So a call that several targets make fails in one of them, which the seed picks.
func longClass() classifier {
	// repeats counts the calls of a target that are alike. Trials are classified in the order of their N.
	repeats := map[string]int{}
	return func(p plannedTrial) string {
		family, n := p.fault.family, p.fault.n
		switch {
		case family == ioctls, family == fsyncs:
			return p.String()
		case p.scenario.crowd > 0:
			return fmt.Sprint(p.scenario.name, n/crowdStride)
		case family == descriptors:
			return fmt.Sprint(p.scenario.name, n)
		case p.fault.burst:
			return fmt.Sprint(p.scenario.name, family.name, n/burstStride)
		}

		phase := p.scenario.name
		if p.scenario.prepare == nil || p.scenario.warm {
			phase = "build"
		}
		object := randomPart.ReplaceAllString(scratchPrefix.ReplaceAllString(p.object(), "SCRATCH"), "*")
		call := fmt.Sprintln(phase, family.name, object)
		if family == opens || family == mounts {
			key := p.target.String() + call
			repeats[key]++
			if repeats[key] <= everyRepeat {
				return fmt.Sprint(call, repeats[key])
			}
			return fmt.Sprint(call, "doubling", bits.Len(uint(repeats[key])))
		}
		// Of the other families, one call for each path that concerns a canary fails.
		if p.concernsCanaries() {
			return call
		}
		return ""
	}
}
