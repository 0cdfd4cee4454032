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

const standardStreams = 3

type job struct {
	id uint64
	// main is the pid of the job's main process, which leads its process group. It is 0 once that has exited.
	main int
	// subreaper is the pid of the job's subreaper, or 0. A job has one if it has a terminal or has no cgroup.
	subreaper int
	hasCgroup bool
	dropped   wire.Dropped
}

// A jobTable starts, signals and reaps the sandbox's jobs.
type jobTable struct {
	conn    *wire.Conn
	spawner spawner
	// filter is loaded by each new spawner.
	filter seccomp.JobFilter
	// relay is nil unless cordon holds the filter's listeners.
	relay *seccomp.Relay
	// landlockABI is the version that pid 1 reported when it became ready.
	landlockABI int
	devNull     int
	// sized lists the filesystems that wire.Event.Filled reports on.
	sized []string
	// spawned wakes reap, which cannot block in wait4 while there is no child.
	spawned chan struct{}

	// mu is held across a spawn, so that a child is in byID by the time that reap looks it up.
	mu   sync.Mutex
	byID map[uint64]*job
	// knownFull has a bit for each filesystem in sized that has already been reported as full.
	knownFull uint32
}

func newJobTable(conn *wire.Conn, rules ruleset, setup wire.Setup, relayFDs []int) (*jobTable, error) {
	devNull, err := unix.Open("/dev/null", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("opening /dev/null: %w", err)
	}
	t := &jobTable{
		conn: conn, filter: setup.Filters.Jobs, landlockABI: rules.abi, devNull: devNull, sized: setup.Sized,
		spawned: make(chan struct{}, 1), byID: map[uint64]*job{},
	}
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
func (t *jobTable) startSpawner(rules ruleset) (err error) {
	t.spawner, err = newSpawner(rules)
	if err != nil {
		return err
	}
	var listener *seccomp.Listener
	t.spawner.do(func() { listener, err = t.filter.LoadOnThread() })
	if err == nil && t.relay != nil {
		return t.relay.HandOver(listener)
	}
	if listener == nil {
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
	case wire.OpAccess:
		return t.setAccess(r.Body)
	case wire.OpSignalGroup:
		if j != nil && j.main != 0 {
			_ = unix.Kill(-j.main, unix.Signal(r.Arg)) // ESRCH means that the group has just exited
		}
	case wire.OpSignalAll:
		if j != nil && j.subreaper != 0 {
			j.signalAll(unix.Signal(r.Arg))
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
	return t.startSpawner(rules)
}

// start handles OpSpawn. It must run on the spawner's thread, and t.mu must be held.
func (t *jobTable) start(r wire.Request) error {
	if r.LostFDs {
		// The cgroup files come last. Without them the job would run with no limits.
		t.report(wire.Event{Kind: wire.Failed, Job: r.Job, Step: wire.StepStreams, Code: int32(unix.EMFILE)})
		return nil
	}
	spec, err := t.parseSpawn(r)
	if err != nil {
		return err
	}
	t.knownFull &= t.fullFilesystems()

	j := &job{id: r.Job, hasCgroup: len(spec.fds) > standardStreams}
	var started startResult
	if j.hasCgroup && !spec.terminal {
		started = spawn(spec, noFD)
	} else {
		started = t.spawnUnderSubreaper(j, spec)
	}
	select {
	case t.spawned <- struct{}{}:
	default:
	}

	if started.Step != 0 {
		t.report(wire.Event{Kind: wire.Failed, Job: j.id, Step: started.Step, Code: started.Errno})
		return nil
	}
	j.main = int(started.PID)
	t.byID[j.id] = j
	t.report(wire.Event{Kind: wire.Started, Job: j.id, Code: started.PID})
	return nil
}

func (t *jobTable) parseSpawn(r wire.Request) (spawnSpec, error) {
	program, err := wire.DecodeProgram(r.Body, int(r.Arg))
	if err != nil {
		return spawnSpec{}, err
	}
	if len(r.FDs) == 0 {
		return spawnSpec{}, errors.New("a job came without descriptors")
	}
	program.Path = lookPath(program)
	spec := spawnSpec{program: program, execSync: r.FDs[0], fds: r.FDs[1:], terminal: r.Terminal}
	if r.NoInput {
		spec.fds = append([]int{t.devNull}, spec.fds...)
	}
	if len(spec.fds) < standardStreams {
		return spawnSpec{}, errors.New("a job came without its streams")
	}
	return spec, nil
}

// reap collects every child of pid 1: main processes, subreapers and orphans. It does not return.
func (t *jobTable) reap() {
	for {
		var status unix.WaitStatus
		var usage unix.Rusage
		pid, err := unix.Wait4(-1, &status, unix.WALL, &usage)
		if errors.Is(err, unix.ECHILD) {
			<-t.spawned
		}
		if err != nil {
			continue // the only other error is EINTR
		}
		cpuMicros := (usage.Utime.Nano() + usage.Stime.Nano()) / 1000
		t.mu.Lock()
		for _, j := range t.byID {
			if j.main == pid && j.subreaper == 0 {
				delete(t.byID, j.id)
				t.reportExit(j, exitStatus{int64(status), cpuMicros, usage.Maxrss})
			}
		}
		t.mu.Unlock()
	}
}

// reportExit reports the exit of j's main process. t.mu must be held.
func (t *jobTable) reportExit(j *job, exit exitStatus) {
	j.main = 0
	full := t.fullFilesystems()
	filled := full &^ t.knownFull
	t.knownFull = full
	t.report(wire.Event{
		Kind: wire.Exited, Job: j.id, Code: int32(exit.Status), Filled: filled != 0, Dropped: j.dropped,
		CPUMicros: exit.CPUMicros, MaxRSS: exit.MaxRSSKiB << 10,
	})
}

// fullFilesystems returns a bit for each filesystem in t.sized that has no free block or inode.
// A failure of statfs costs only the hint that explains a job's ENOSPC.
func (t *jobTable) fullFilesystems() (bits uint32) {
	for i, path := range t.sized {
		var stat unix.Statfs_t
		err := unix.Statfs(path, &stat)
		if err == nil && (stat.Bavail == 0 || stat.Ffree == 0) {
			bits |= 1 << i
		}
	}
	return bits
}

// report sends an event. If that fails, pid 1 exits, since cordon would otherwise wait for the event.
func (t *jobTable) report(e wire.Event) {
	if err := t.conn.Report(e); err != nil {
		fatal(fmt.Errorf("reporting to cordon: %w", err))
	}
}
