package share

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/policy"
)

// hostFacts are what the defaults of a shared server follow from. They are as of its start.
type hostFacts struct {
	// memory is the machine's, and freeDisk that of the state directory's filesystem, in bytes.
	memory, freeDisk int64
	// descriptors is the process's limit.
	descriptors int64
}

// Share turns on the defaults for a server that many callers use. Without it, only what is configured is limited.
func (l *Ledger) Share() error {
	var info unix.Sysinfo_t
	var limit unix.Rlimit
	if err := errors.Join(unix.Sysinfo(&info), unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)); err != nil {
		return fmt.Errorf("reading the machine's memory and the limit on open files: %w", err)
	}
	free, err := freeSpace(l.server().StateDir)
	if err != nil {
		return err
	}
	// A disk that is full now may not stay so, and zero would be no limit.
	const leastDisk = 128 << 20
	l.host.Store(&hostFacts{
		memory: int64(info.Totalram) * int64(info.Unit), freeDisk: max(free, leastDisk),
		descriptors: int64(min(limit.Cur, math.MaxInt32)),
	})
	return nil
}

// freeSpace returns the bytes that are free where dir is, or would be created.
func freeSpace(dir string) (int64, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(dir, &stat)
	if errors.Is(err, fs.ErrNotExist) && dir != "/" {
		return freeSpace(filepath.Dir(dir))
	}
	if err != nil {
		return 0, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	return int64(stat.Bavail) * stat.Bsize, nil
}

// descriptors returns how many one unit of the resource keeps open under a policy. A session's are those of one
// sandbox. The numbers were measured with cgroup v1, which needs most.
func (r Resource) descriptors(p *policy.Policy) int64 {
	// A job has the files of its cgroup. A sandbox that is not ephemeral also has the next job's cgroup with its exec
	// sync socket, and a helper with its three pipes and the counters of its cgroup.
	const sandbox, job, cgroup, spare, helper = 12, 6, 8, 8, 8
	if r == Sessions && !p.IsEphemeral() {
		return sandbox + spare + helper
	}
	return Amounts{Sessions: sandbox, Jobs: job + cgroup, Connections: 1, GateConnections: 2, SpoolFiles: 1}[r]
}

// PreallocatesCgroups reports whether a sandbox keeps a cgroup and a process ready for its next job. Ephemeral ones
// come by the thousand and are mostly idle, so for them that is not worth the descriptors.
func PreallocatesCgroups(p *policy.Policy) bool { return !p.IsEphemeral() }

// KeepsHelper reports whether a sandbox keeps the file tools' helper between calls. An ephemeral one cannot spare the
// memory.
func KeepsHelper(p *policy.Policy) bool { return !p.IsEphemeral() }

// anonymous is how many connections that have shown no token the server keeps open.
func (h *hostFacts) anonymous() int64 { return min(max(h.descriptors/32, 32), h.descriptors/4, 1024) }

// setAside is how many descriptors no token is given: those of anonymous connections, and cordon's own.
func (h *hostFacts) setAside() int64 { return h.anonymous() + min(h.descriptors/4, 192) }

// AnonymousConnections returns how many connections that have shown no token a shared server may keep open.
func (l *Ledger) AnonymousConnections() int { return int(l.host.Load().anonymous()) }

// CheckDescriptors returns an error if a shared server would run out of descriptors before it reached its maximums.
func (l *Ledger) CheckDescriptors() error {
	host := l.host.Load()
	needed := host.setAside()
	for _, r := range []Resource{Sessions, Jobs, Connections} {
		needed += l.total(r).total * r.descriptors(l.server())
	}
	if needed <= host.descriptors {
		return nil
	}
	return fmt.Errorf("limits.max_sessions, max_jobs and max_connections need about %d file descriptors, and cordon may "+
		"open only %d, so callers will be refused sooner; raise that limit with `ulimit -n`, or with LimitNOFILE= in a "+
		"systemd unit", needed, host.descriptors)
}
