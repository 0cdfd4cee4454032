// Package wire is the protocol between cordon and the pid 1 of a sandbox, over a Unix socket pair.
//
// Requests go to pid 1, and may be large. Events come from pid 1. It shares a uid with hostile
// code and is not trusted, so every event has the same size and holds only numbers.
package wire

import (
	"encoding/binary"
	"errors"
	"strings"
	"time"

	"github.com/cordon/cordon/sandbox/internal/seccomp"
)

// Op says what a Request asks for.
type Op uint32

const (
	// OpSetup is the first request. Its body is a Setup as JSON, and its last descriptor is a ForkSocket.
	OpSetup Op = iota + 1
	// OpSpawn creates a job's main process under a subreaper. Its descriptors are the child end of an ExecSync, the
	// terminal if there is one, and the cgroup files to join. pid 1 reads no other request until that process has
	// called execve or failed. A job that needs no subreaper is asked for on a ForkSocket instead.
	OpSpawn
	// OpSignalGroup sends signal Arg to the process group of the job's main process.
	OpSignalGroup
	// OpSignalAll sends signal Arg to every process under the job's subreaper. Without one it is OpSignalGroup.
	OpSignalAll
	// OpAccess replaces the Landlock rules of later jobs. Its body is an Access as JSON.
	// Its descriptor is the ForkSocket for those jobs.
	OpAccess
	// OpForkHelper is ForkSocket.Fork for a helper: a job with the access of any other, which no other can signal,
	// trace or limit. A helper without a cgroup is reported as Empty when its main process has exited.
	OpForkHelper
)

// A Request is a message to pid 1.
type Request struct {
	Op   Op
	Job  uint64
	Arg  int32
	Body []byte
	FDs  []int
	// Terminal says that FDs has the job's controlling terminal.
	Terminal bool
	// LostFDs is set by Receive if some descriptors did not arrive, as when the receiver is at RLIMIT_NOFILE.
	LostFDs bool
}

// Setup is what pid 1 checks and applies before it accepts a job.
type Setup struct {
	Filters seccomp.Programs
	// IgnoreChown makes a chown to another user or group succeed and change nothing, if jobs run as root.
	IgnoreChown bool
	// RelayCalls says that cordon is to hold the jobs' seccomp listeners. The request has a seccomp.Relay's descriptors.
	RelayCalls bool
	// Mounts must each show the file that cordon opened on the host.
	Mounts []Identity
	Access
	// Sized lists the filesystems that Event.Filled reports on.
	Sized []string
	// Links are created by pid 1, because they lie in directories that commands can write to.
	Links []Link
}

// Access is what Landlock allows jobs besides reading.
type Access struct {
	Writable []string
	// Sockets lists where a job may connect to another job's socket.
	Sockets []string
}

// A Link is a symlink.
type Link struct{ Path, Target string }

// Identity names the file that must be mounted at Path.
type Identity struct {
	Path     string
	Dev, Ino uint64
	ReadOnly bool
}

// Kind says what an Event reports. The values match enum event_kind in package pid1.
type Kind uint32

const (
	// Ready answers OpSetup. Code is the Landlock ABI in force.
	Ready Kind = iota + 1
	// Started answers a request for a process, and says that the job's program is running. Code is its pid.
	Started
	// Failed is the other answer, and says that the program was not executed. Code is the errno of Step.
	// No other event follows for that job.
	Failed
	// Exited says that the job's main process ended. Code is its wait status.
	Exited
	// Empty says that a job with a subreaper has no process left. It follows Exited, and is the job's last event.
	Empty
	// Stopped says that the main process of a job with a terminal was stopped by a signal.
	Stopped
	// Orphans says that the job's subreaper still had children OrphanGrace after the main process exited.
	// It comes between Exited and Empty, or not at all.
	Orphans
)

// OrphanGrace is how long other processes may outlive a job's main process before they count as orphans.
// It lets a process substitution or a last child finish writing.
const OrphanGrace = 100 * time.Millisecond

// Step is a step between fork and exec.
type Step uint32

// These match enum cordon_step in package pid1.
const (
	StepFork Step = iota + 1
	StepCgroup
	StepStreams
	StepChdir
	StepExecSync
	StepExec
)

// Dropped is a set of things that a sandbox does not store on a file.
type Dropped uint32

const (
	// DroppedOwner says that a chown succeeded without effect.
	DroppedOwner Dropped = 1 << iota
	// DroppedACL says that an ACL's entries for other users or groups were not written.
	DroppedACL
	// DroppedSetID says that a chmod was refused for its setuid or setgid bit.
	DroppedSetID
)

// An Event is a message from pid 1. It matches struct event in package pid1.
type Event struct {
	Kind Kind
	Job  uint64
	Code int32
	Step Step
	// Filled says that this is the first job to end since one of Setup.Sized ran out of room.
	Filled bool
	// Dropped says what the job had asked for, and not got, by the time that it exited.
	Dropped Dropped
	// CPUMicros and MaxRSS cover the main process and the children it waited for.
	CPUMicros, MaxRSS int64
}

// A Program is what a job runs. Its strings are bytes, not text, and hold no NUL.
type Program struct {
	Dir, Path string
	Args, Env []string
}

// programHeaderSize is that of struct program_header in package pid1.
const programHeaderSize = 16

// Encode returns the message for ExecSync.Send: a header, and then the strings in order, each ended by a NUL.
func (p Program) Encode() ([]byte, error) {
	message := make([]byte, programHeaderSize, 1024)
	for _, list := range [][]string{{p.Dir, p.Path}, p.Args, p.Env} {
		for _, s := range list {
			if strings.IndexByte(s, 0) >= 0 {
				return nil, errors.New("an argument or variable contains a NUL byte")
			}
			message = append(append(message, s...), 0)
		}
	}
	for i, count := range []int{len(message) - programHeaderSize, len(p.Args), len(p.Env)} {
		binary.NativeEndian.PutUint32(message[4*i:], uint32(count))
	}
	return message, nil
}
