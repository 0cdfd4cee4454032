package main

import (
	"math"
	"slices"
	"time"
)

const (
	// maxRounds is how many turns each contender gets. Taking turns spreads a noisy period over all the contenders.
	maxRounds = 10
	// A turn ends after turnTime, or after turnPauses where those take longer, so a slow contender gives fewer samples.
	turnTime   = 400 * time.Millisecond
	turnPauses = 4
)

// A pace is the pause before each sample.
type pace time.Duration

const (
	backToBack pace = 0
	afterIdle       = pace(100 * time.Millisecond)
)

var bothPaces = []pace{backToBack, afterIdle}

// A contender is one way to do a row's work.
type contender struct {
	name string
	once func() (time.Duration, error)
	// ours marks cordon, and peer marks another sandbox. A peer that fails is left out, and the run continues.
	ours, peer bool
	// failure says why a peer does not count.
	failure error
	samples map[pace]samples
}

type samples []time.Duration

// quantile uses the nearest-rank method.
func (s samples) quantile(q float64) time.Duration {
	return slices.Sorted(slices.Values(s))[int(math.Ceil(q*float64(len(s))))-1]
}

func (s samples) median() time.Duration { return s.quantile(0.5) }

func (s samples) mean() time.Duration {
	var sum time.Duration
	for _, d := range s {
		sum += d
	}
	return sum / time.Duration(len(s))
}

// race measures the contenders in turns. A turn has several samples, because otherwise no sample would directly follow
// one of the same contender.
func (l *lab) race(r *report, paces []pace, contenders ...*contender) error {
	rounds := min(maxRounds, (l.samples+maxRounds-1)/maxRounds)
	for round := range rounds {
		for _, c := range rotated(contenders, round) {
			if c.failure != nil {
				continue
			}
			c.failure = c.turn(paces, l.samples/rounds)
			if c.failure != nil && (!c.peer || l.ctx.Err() != nil) {
				return c.failure
			}
		}
	}
	r.addTimings(contenders)
	return nil
}

// alternate takes one sample of each contender in turn. It is for work so long that it needs no warm-up and no pause.
func alternate(r *report, rounds int, contenders ...*contender) error {
	for round := range rounds {
		for _, c := range rotated(contenders, round) {
			if err := c.sample(backToBack); err != nil {
				return err
			}
		}
	}
	r.addTimings(contenders)
	return nil
}

// rotated orders the contenders for a round, so that each of them is sometimes first.
func rotated(contenders []*contender, round int) []*contender {
	first := round % len(contenders)
	return slices.Concat(contenders[first:], contenders[:first])
}

func (c *contender) turn(paces []pace, limit int) error {
	// The first run follows another contender's work, so it is not counted.
	if _, err := c.once(); err != nil {
		return err
	}
	for _, p := range paces {
		end := time.Now().Add(max(turnTime, turnPauses*time.Duration(p)))
		for i := 0; i < limit && time.Now().Before(end); i++ {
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
