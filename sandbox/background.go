package sandbox

import (
	"sync"
	"time"
)

// background runs goroutines and can wait for them with a deadline. Unlike a sync.WaitGroup, it allows a new
// goroutine to start while someone waits. Its zero value is ready for use.
type background struct {
	mu      sync.Mutex
	running int
	// idle is closed when running falls to zero.
	idle chan struct{}
}

func (b *background) start(work func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.running == 0 {
		b.idle = make(chan struct{})
	}
	b.running++
	go func() {
		defer b.finish()
		work()
	}()
}

func (b *background) finish() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.running--
	if b.running == 0 {
		close(b.idle)
	}
}

// wait reports whether all the goroutines ended within the timeout.
func (b *background) wait(timeout time.Duration) bool {
	b.mu.Lock()
	idle := b.idle
	b.mu.Unlock()
	if idle == nil {
		return true
	}
	select {
	case <-idle:
		return true
	case <-time.After(timeout):
		return false
	}
}
