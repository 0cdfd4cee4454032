// Package wire is the protocol between cordon and the pid 1 of a sandbox, over a Unix socket pair.
//
// Requests go to pid 1, and may be large. Events come from pid 1. It shares a uid with hostile
// code and is not trusted, so every event has the same size and holds only numbers.
package wire

import (
	"bytes"
	"errors"
	"strings"
	"time"

	"github.com/cordon/cordon/sandbox/internal/seccomp"
)

// Op says what a Request asks for.
type Op uint32

const (
	// OpSetup is the first request. Its body is a Setup as JSON.
	OpSetup Op = iota + 1
	// OpSpawn starts a job. Its body is an encoded Program, and Arg is the number of arguments.
	// Its descriptors are the exec sync socket, the three standard streams, and the cgroup files to join.
	// A job with no cgroup file, or with a terminal, runs under a subreaper.
	//
	// The job's process calls execve only after it has read a byte from the exec sync socket.
	// If it reads the end of the stream instead, it fails at StepExecSync.
	OpSpawn
	// OpSignalGroup sends signal Arg to the process group of the job's main process.
	OpSignalGroup
	// OpSignalAll sends signal Arg to every process under the job's subreaper.
	OpSignalAll
	// OpAccess replaces the Landlock rules of later jobs. Its body is an Access as JSON.
	OpAccess
)

// A Request is a message to pid 1.
type Request struct {
	Op   Op
	Job  uint64
	Arg  int32
	Body []byte
	FDs  []int
	// NoInput leaves standard input out of FDs. The job reads the sandbox's /dev/null.
	NoInput bool
	// Terminal makes standard input the job's controlling terminal.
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

// Kind says what an Event reports.
type Kind uint32

const (
	// Ready answers OpSetup. Code is the Landlock ABI in force.
	Ready Kind = iota + 1
	// Started answers OpSpawn, and says that the job's program is running. Code is its pid.
	Started
	// Failed answers OpSpawn, and says that the job could not be started. Code is the errno of Step.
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

// An Event is a message from pid 1.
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

// Encode returns the strings in order, each ended by a NUL as exec wants them.
func (p Program) Encode() ([]byte, error) {
	var body []byte
	for _, list := range [][]string{{p.Dir, p.Path}, p.Args, p.Env} {
		for _, s := range list {
			if strings.IndexByte(s, 0) >= 0 {
				return nil, errors.New("an argument or variable contains a NUL byte")
			}
			body = append(append(body, s...), 0)
		}
	}
	return body, nil
}

// DecodeProgram is the inverse of Encode for a program with argc arguments.
func DecodeProgram(body []byte, argc int) (Program, error) {
	body, ended := bytes.CutSuffix(body, []byte{0})
	fields := strings.Split(string(body), "\x00")
	if !ended || argc < 1 || len(fields)-2 < argc {
		return Program{}, errors.New("malformed program")
	}
	return Program{Dir: fields[0], Path: fields[1], Args: fields[2 : 2+argc], Env: fields[2+argc:]}, nil
}
