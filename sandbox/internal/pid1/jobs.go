package pid1

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/wire"
)

const standardStreams = 3

type job struct {
	id uint64
	// first is the job's first process, which leads its process group; 0 once it has ended.
	first int
	// A job has a keeper if it has a terminal, or no cgroup.
	keeper            int
	terminal, grouped bool
}

// jobs starts, signals and reaps the sandbox's jobs.
type jobs struct {
	conn    *wire.Conn
	spawner spawner
	null    int
	sized   []string
	// spawned wakes the reaper, which has nothing to wait for while there is no child.
	spawned chan struct{}

	// mu is held across a spawn, so that the reaper knows a child by the time it has its status.
	mu   sync.Mutex
	byID map[uint64]*job
	// knownFull has a bit for each sized filesystem that a job was already told of.
	knownFull uint32
}

func newJobs(conn *wire.Conn, rules ruleset, sized []string) (*jobs, error) {
	spawner, err := newSpawner(rules)
	if err != nil {
		return nil, err
	}
	null, err := unix.Open("/dev/null", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("opening /dev/null: %w", err)
	}
	return &jobs{
		conn: conn, spawner: spawner, null: null, sized: sized,
		spawned: make(chan struct{}, 1), byID: map[uint64]*job{},
	}, nil
}

// serve handles requests until one fails. The spawner reads them itself, since each change of thread
// would add to every job, and hands back those that its Landlock domain would get in the way of.
func (t *jobs) serve() (err error) {
	for err == nil {
		var request wire.Request
		t.spawner.do(func() {
			for err == nil {
				// Waiting here wakes this thread directly, and not by way of Go's poller.
				_, _ = unix.Poll([]unix.PollFd{{Fd: controlFD, Events: unix.POLLIN}}, -1)
				if request, err = t.conn.Receive(); err != nil || request.Op != wire.OpSpawn {
					return
				}
				err = t.handle(request)
			}
		})
		if err == nil {
			err = t.handle(request)
		}
	}
	return err
}

func (t *jobs) handle(r wire.Request) error {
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
		if j != nil && j.first != 0 {
			_ = unix.Kill(-j.first, unix.Signal(r.Arg)) // it may have just ended
		}
	case wire.OpSignalAll:
		if j != nil && j.keeper != 0 {
			j.signalAll(unix.Signal(r.Arg))
		}
	default:
		return fmt.Errorf("unknown request %d", r.Op)
	}
	return nil
}

// setAccess needs t.mu.
func (t *jobs) setAccess(body []byte) error {
	var access wire.Access
	if err := json.Unmarshal(body, &access); err != nil {
		return err
	}
	rules, err := newRuleset(access)
	if err != nil {
		return err
	}
	close(t.spawner)
	t.spawner, err = newSpawner(rules)
	return err
}

// start needs t.mu, and the spawner's thread.
func (t *jobs) start(r wire.Request) error {
	program, err := wire.DecodeProgram(r.Body, int(r.Arg))
	if err != nil {
		return err
	}
	fds, latch := r.FDs, noFD
	if r.Latched && len(fds) > 0 {
		latch, fds = fds[0], fds[1:]
	}
	if r.NoInput {
		fds = append([]int{t.null}, fds...)
	}
	if len(fds) < standardStreams {
		return errors.New("a job came without its streams")
	}
	program.Path = lookPath(program)
	t.knownFull &= t.full()

	j := &job{id: r.Job, terminal: r.Terminal, grouped: len(fds) > standardStreams}
	var started start
	if j.grouped && !j.terminal {
		started = spawn(program, fds, latch, false, noFD)
	} else {
		started = t.spawnKept(j, program, fds, latch)
	}
	select {
	case t.spawned <- struct{}{}:
	default:
	}

	if started.Step != 0 {
		t.report(wire.Event{Kind: wire.Failed, Job: j.id, Step: started.Step, Code: started.Errno})
		return nil
	}
	j.first = int(started.PID)
	t.byID[j.id] = j
	t.report(wire.Event{Kind: wire.Started, Job: j.id})
	return nil
}

// lookPath searches the job's PATH as a shell does. With no match it returns
// a path on which exec fails with the error that a shell would report.
func lookPath(p wire.Program) string {
	if strings.Contains(p.Path, "/") {
		return p.Path
	}
	var search, notExecutable string
	for _, variable := range p.Env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			search = value
		}
	}
	for _, dir := range filepath.SplitList(search) {
		if !filepath.IsAbs(dir) {
			dir = p.Dir + "/" + dir
		}
		path := dir + "/" + p.Path
		var stat unix.Stat_t
		if unix.Stat(path, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		if unix.Access(path, unix.X_OK) == nil {
			return path
		}
		notExecutable = path
	}
	return notExecutable
}

// reap collects every child: first processes, keepers and orphans.
func (t *jobs) reap() {
	for {
		var status unix.WaitStatus
		var usage unix.Rusage
		pid, err := unix.Wait4(-1, &status, unix.WALL, &usage)
		if errors.Is(err, unix.ECHILD) {
			<-t.spawned
		}
		if err != nil {
			continue
		}
		t.mu.Lock()
		for _, j := range t.byID {
			if j.first == pid && j.keeper == 0 {
				delete(t.byID, j.id)
				t.exited(j, exit{int64(status), (usage.Utime.Nano() + usage.Stime.Nano()) / 1000, usage.Maxrss})
			}
		}
		t.mu.Unlock()
	}
}

// exited needs t.mu.
func (t *jobs) exited(j *job, e exit) {
	j.first = 0
	full := t.full()
	filled := full &^ t.knownFull
	t.knownFull = full
	t.report(wire.Event{
		Kind: wire.Exited, Job: j.id, Code: int32(e.Status), Filled: filled != 0,
		CPUMicros: e.CPUMicros, MaxRSS: e.MaxRSSKiB << 10,
	})
}

func (t *jobs) full() (bits uint32) {
	for i, path := range t.sized {
		var stat unix.Statfs_t
		if unix.Statfs(path, &stat) == nil && (stat.Bavail == 0 || stat.Ffree == 0) {
			bits |= 1 << i
		}
	}
	return bits
}

func (t *jobs) report(e wire.Event) {
	// This fails only when the owner is gone, and then ExitWithOwner ends us.
	_ = t.conn.Report(e)
}
