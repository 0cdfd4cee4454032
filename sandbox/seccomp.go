package sandbox

import (
	"fmt"
	"sync"

	"github.com/cordon/cordon/profiles"
	"github.com/cordon/cordon/sandbox/internal/seccomp"
)

// A filterCache holds the compiled seccomp filters, which are the same for every sandbox.
type filterCache struct {
	mu       sync.Mutex
	programs seccomp.Programs
}

// get compiles the filters if no earlier call has. A failure is not remembered, because compiling needs a
// descriptor, and a shortage of descriptors passes.
func (c *filterCache) get() (seccomp.Programs, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.programs.All != nil {
		return c.programs, nil
	}
	programs, err := seccomp.Compile(profiles.Seccomp())
	if err != nil {
		return seccomp.Programs{}, fmt.Errorf("compiling the seccomp filter: %w", err)
	}
	c.programs = programs
	return programs, nil
}
