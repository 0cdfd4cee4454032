package pid1

import (
	"fmt"

	"github.com/cordon/cordon/sandbox/internal/seccomp"
)

// openRelay makes the jobs' filter hand execs over too, and answers the calls that cordon passes back. From then on,
// startSpawner gives each listener to cordon.
func (t *jobTable) openRelay(fds []int) (err error) {
	t.filter, err = t.filter.WithExecs()
	if err != nil {
		return err
	}
	t.relay, err = seccomp.OpenRelay(fds)
	if err != nil {
		return err
	}
	go func() {
		err := t.relay.Serve(t.answer)
		if err != nil {
			fatal(fmt.Errorf("answering a job's system call: %w", err))
		}
	}()
	return nil
}
