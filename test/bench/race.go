package main

import (
	"fmt"
	"math"
	"slices"
	"time"
)

const (
	// maxRounds of turns spread a noisy spell over all the contenders.
	maxRounds = 10
	// A turn ends after turnTime, or after turnPauses where those take longer, so a slow contender gives fewer samples.
	turnTime   = 500 * time.Millisecond
	turnPauses = 5
)

// A pace is the pause before each sample.
type pace time.Duration

const (
	backToBack pace = 0
	afterIdle       = pace(100 * time.Millisecond)
)

var bothPaces = []pace{backToBack, afterIdle}

func (p pace) String() string {
	if p == backToBack {
		return "back to back"
	}
	return fmt.Sprint("after ", time.Duration(p))
}

// A contender is one way to do a row's work.
type contender struct {
	name string
	once func() (time.Duration, error)
	// ours is cordon. A peer is another sandbox, whose failure takes it out of the race instead of ending the run.
	ours, peer bool
	// failure says why a peer does not count.
	failure error
	samples map[pace]samples
}

type samples []time.Duration

// quantile is by nearest rank.
func (s samples) quantile(q float64) time.Duration {
	return slices.Sorted(slices.Values(s))[int(math.Ceil(q*float64(len(s))))-1]
}

func (s samples) median() time.Duration { return s.quantile(0.5) }

// race gives the contenders turns of several samples. With single ones, a slow neighbour would leave nothing back to back.
func (l *lab) race(r *report, paces []pace, contenders ...*contender) error {
	rounds := min(maxRounds, (l.samples+maxRounds-1)/maxRounds)
	for round := range rounds {
		for _, c := range rotated(contenders, round) {
			if c.failure != nil {
				continue
			}
			if c.failure = c.turn(paces, l.samples/rounds); c.failure != nil && (!c.peer || l.ctx.Err() != nil) {
				return c.failure
			}
		}
	}
	r.addTimings(paces, contenders)
	return nil
}

// alternate is for work so long that it needs no warming and no pause.
func alternate(r *report, rounds int, contenders ...*contender) error {
	for round := range rounds {
		for _, c := range rotated(contenders, round) {
			if err := c.sample(backToBack); err != nil {
				return err
			}
		}
	}
	r.addTimings([]pace{backToBack}, contenders)
	return nil
}

// rotated lets each contender be first in its turn.
func rotated(contenders []*contender, round int) []*contender {
	first := round % len(contenders)
	return slices.Concat(contenders[first:], contenders[:first])
}

func (c *contender) turn(paces []pace, most int) error {
	// The first follows somebody else's work, so it is not kept.
	if _, err := c.once(); err != nil {
		return err
	}
	for _, p := range paces {
		end := time.Now().Add(max(turnTime, turnPauses*time.Duration(p)))
		for i := 0; i < most && time.Now().Before(end); i++ {
			if err := c.sample(p); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *contender) sample(p pace) error {
	time.Sleep(time.Duration(p))
	took, err := c.once()
	if err != nil {
		return err
	}
	if c.samples == nil {
		c.samples = map[pace]samples{}
	}
	c.samples[p] = append(c.samples[p], took)
	return nil
}
