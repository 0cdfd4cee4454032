package pid1

import (
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/seccomp"
	"github.com/cordon/cordon/sandbox/internal/wire"
)

// A job is one that has a subreaper, because it has a terminal or no cgroup. children.c keeps the others.
type job struct {
	id uint64
	// main is the pid of the job's main process, which leads its process group. It is 0 once that has exited.
	main int
	// subreaper is the pid of the job's subreaper.
	subreaper int
	hasCgroup bool
	dropped   wire.Dropped
}

// A jobTable starts and signals the sandbox's jobs.
type jobTable struct {
	conn    *wire.Conn
	spawner spawner
	// filter is loaded by each new spawner.
	filter seccomp.JobFilter
	// relay is nil unless cordon holds the filter's listeners.
	relay *seccomp.Relay
	// landlockABI is the version that pid 1 reported when it became ready.
	landlockABI int
	// helperForks leads to the thread that starts helpers.
	helperForks *wire.ForkSocket

	// mu is held across a spawn, so that a job's first event is the answer to it.
	mu   sync.Mutex
	byID map[uint64]*job
}

func newJobTable(conn *wire.Conn, rules ruleset, setup wire.Setup, relayFDs []int) (_ *jobTable, err error) {
	watchFilesystems(setup.Sized)
	t := &jobTable{conn: conn, filter: setup.Filters.Jobs, landlockABI: rules.abi, byID: map[uint64]*job{}}
	if setup.IgnoreChown && unix.Geteuid() == 0 {
		t.filter = setup.Filters.RootJobs
	}
	if setup.RelayCalls {
		err = t.openRelay(relayFDs)
	}
	if err != nil {
		return nil, err
	}
	return t, t.startSpawner(rules)
}

// startSpawner sets t.spawner, and answers the system calls of its jobs for as long as it or any of them lives.
// It closes the ruleset's descriptor.
func (t *jobTable) startSpawner(rules ruleset) (err error) {
	defer rules.close()
	t.spawner, err = newSpawner(rules)
	if err != nil {
		return err
	}
	var listener *seccomp.Listener
	t.spawner.do(func() { listener, err = t.filter.LoadOnThread() })
	if err == nil {
		t.spawner.do(func() { t.helperForks, err = splitOffHelpers(rules) })
	}
	if err == nil && t.relay != nil {
		return t.relay.HandOver(listener)
	}
	if listener == nil || err != nil {
		return err
	}
	go func() {
		// Without a listener, the calls would fail with ENOSYS for the rest of the session.
		err := listener.Serve(t.answer)
		if err != nil {
			fatal(fmt.Errorf("answering a job's system call: %w", err))
		}
	}()
	return nil
}

// serve handles requests until one fails.
//
// The spawner's thread reads the requests, which saves a switch of threads for every job. It hands back
// all but OpSpawn, because Landlock would keep it from signalling older jobs or widening the rules.
func (t *jobTable) serve() error {
	for {
		var request wire.Request
		var err error
		t.spawner.do(func() { request, err = t.serveSpawns() })
		if err != nil {
			return err
		}
		if err := t.handle(request); err != nil {
			return err
		}
	}
}

// serveSpawns handles OpSpawn requests, and returns the first request of another kind.
func (t *jobTable) serveSpawns() (wire.Request, error) {
	for {
		// poll lets the kernel wake this thread directly. If it fails, Receive waits in Go's poller instead.
		_, _ = unix.Poll([]unix.PollFd{{Fd: controlFD, Events: unix.POLLIN}}, -1)
		request, err := t.conn.Receive()
		if err != nil || request.Op != wire.OpSpawn {
			return request, err
		}
		if err := t.handle(request); err != nil {
			return request, err
		}
	}
}

func (t *jobTable) handle(r wire.Request) error {
	defer func() {
		for _, fd := range r.FDs {
			unix.Close(fd)
		}
	}()
	t.mu.Lock()
	defer t.mu.Unlock()

	j := t.byID[r.Job]
	switch r.Op {
	case wire.OpSpawn:
		return t.start(r)
	case wire.OpForkHelper:
		t.forkHelper(r)
	case wire.OpAccess:
		if err := t.setAccess(r.Body); err != nil {
			return err
		}
		return t.takeForkSocket(r)
	case wire.OpSignalGroup, wire.OpSignalAll:
		switch sig := unix.Signal(r.Arg); {
		case j == nil:
			signalChild(r.Job, sig)
		case r.Op == wire.OpSignalAll:
			j.signalAll(sig)
		case j.main != 0:
			_ = unix.Kill(-j.main, sig) // ESRCH means that the group has just exited
		}
	default:
		return fmt.Errorf("unknown request %d", r.Op)
	}
	return nil
}

// setAccess replaces the spawner with one that has new Landlock rules. t.mu must be held.
func (t *jobTable) setAccess(body []byte) error {
	var access wire.Access
	if err := json.Unmarshal(body, &access); err != nil {
		return err
	}
	rules, err := newRuleset(access)
	if err != nil {
		return err
	}
	// go-landlock takes any failure of its version query for a kernel without Landlock.
	if rules.abi != t.landlockABI {
		return fmt.Errorf("the Landlock ABI changed from %d to %d", t.landlockABI, rules.abi)
	}
	close(t.spawner)
	t.helperForks.Close()
	return t.startSpawner(rules)
}

// takeForkSocket serves the socket that is the last descriptor of an OpSetup or an OpAccess.
func (t *jobTable) takeForkSocket(r wire.Request) (err error) {
	if r.LostFDs || len(r.FDs) == 0 {
		return fmt.Errorf("receiving the socket for forks: %w", unix.EMFILE)
	}
	t.spawner.do(func() { err = serveForks(r.FDs[len(r.FDs)-1], false) })
	return err
}

// forkHelper handles OpForkHelper.
func (t *jobTable) forkHelper(r wire.Request) {
	var err error = unix.EMFILE
	if !r.LostFDs {
		err = t.helperForks.Fork(r.Job, r.FDs)
	}
	if err != nil {
		errno := unix.EIO
		errors.As(err, &errno)
		t.report(wire.Event{Kind: wire.Failed, Job: r.Job, Step: wire.StepFork, Code: int32(errno)})
	}
}

// start handles OpSpawn. It must run on the spawner's thread, and t.mu must be held.
func (t *jobTable) start(r wire.Request) error {
	if r.LostFDs {
		// The cgroup files come last. Without them the job would run with no limits.
		t.report(wire.Event{Kind: wire.Failed, Job: r.Job, Step: wire.StepStreams, Code: int32(unix.EMFILE)})
		return nil
	}
	spec, err := parseSpawn(r)
	if err != nil {
		return err
	}
	// The main process does the same, but only to the subreaper's copy of this memory.
	noteRoom()

	j := &job{id: r.Job, hasCgroup: len(spec.cgroups) > 0}
	started := t.spawnUnderSubreaper(j, spec)
	if started.Step != 0 {
		t.report(wire.Event{Kind: wire.Failed, Job: j.id, Step: started.Step, Code: started.Errno})
		return nil
	}
	j.main = int(started.PID)
	t.byID[j.id] = j
	t.report(wire.Event{Kind: wire.Started, Job: j.id, Code: started.PID})
	return nil
}

func parseSpawn(r wire.Request) (spawnSpec, error) {
	switch {
	case r.Terminal && len(r.FDs) >= 2:
		return spawnSpec{execSync: r.FDs[0], terminal: r.FDs[1], cgroups: r.FDs[2:]}, nil
	case !r.Terminal && len(r.FDs) >= 1:
		return spawnSpec{execSync: r.FDs[0], terminal: noFD, cgroups: r.FDs[1:]}, nil
	}
	return spawnSpec{}, errors.New("a job came without its descriptors")
}

// reportExit reports the exit of j's main process. t.mu must be held.
func (t *jobTable) reportExit(j *job, exit exitStatus) {
	j.main = 0
	t.report(wire.Event{
		Kind: wire.Exited, Job: j.id, Code: int32(exit.Status), Filled: hasFilled(), Dropped: j.dropped,
		CPUMicros: exit.CPUMicros, MaxRSS: exit.MaxRSSKiB << 10,
	})
}

// report sends an event. If that fails, pid 1 exits, since cordon would otherwise wait for the event.
func (t *jobTable) report(e wire.Event) {
	if err := t.conn.Report(e); err != nil {
		fatal(fmt.Errorf("reporting to cordon: %w", err))
	}
}
