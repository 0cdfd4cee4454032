package cli

import "slices"

// maxWaitingHints is more than one command gets while it runs.
const maxWaitingHints = 32

// liveHints prints hints while a command runs. It has a goroutine of its own, because standard error may block.
type liveHints struct {
	waiting chan string
	// stop asks the goroutine to print what is waiting and end. It then sends the hints that the user has seen.
	stop chan struct{}
	seen chan []string
}

// newLiveHints starts the goroutine. console is nil if the command has no terminal.
func newLiveHints(console *console) *liveHints {
	h := &liveHints{waiting: make(chan string, maxWaitingHints), stop: make(chan struct{}), seen: make(chan []string)}
	go func() {
		var seen []string
		show := func(text string) {
			if console == nil {
				say("hint: " + text)
			} else if !console.say("hint: " + text) {
				return
			}
			seen = append(seen, text)
		}
		for {
			select {
			case text := <-h.waiting:
				show(text)
			case <-h.stop:
				for range len(h.waiting) {
					show(<-h.waiting)
				}
				h.seen <- seen
				return
			}
		}
	}()
	return h
}

// add never blocks. A hint that it drops is printed with the result.
func (h *liveHints) add(text string) {
	select {
	case h.waiting <- text:
	default:
	}
}

// finish ends the printing, and returns those of a result's hints that the user has not seen.
func (h *liveHints) finish(hints []string) []string {
	close(h.stop)
	seen := <-h.seen
	return slices.DeleteFunc(slices.Clone(hints), func(text string) bool { return slices.Contains(seen, text) })
}
