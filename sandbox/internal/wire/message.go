// Package wire is the protocol between a sandbox's owner and its resident init.
//
// Requests flow in and may be large. Events flow out from a process that shares
// a uid with hostile code, so they are of one fixed size and hold only numbers.
package wire

import (
	"bytes"
	"errors"
	"strings"
)

// Op says what a Request asks for.
type Op uint32

const (
	// OpSetup is the first request. Its body is a Setup as JSON.
	OpSetup Op = iota + 1
	// OpSpawn starts a job. Its body is an encoded Program and Arg is the number
	// of arguments. Its descriptors are the three standard streams, then the
	// cgroup files to join; with none of those, the job gets a keeper.
	OpSpawn
	// OpSignalGroup sends signal Arg to the process group of the job's first process.
	OpSignalGroup
	// OpSignalAll sends signal Arg to every process under the job's keeper.
	OpSignalAll
	// OpAccess replaces the Landlock rules of later jobs. Its body is an Access as JSON.
	OpAccess
)

// A Request is a message to the init.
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
	// Latched puts a pipe first in FDs. The program is executed once a byte comes, and never if it closes first.
	Latched bool
}

// Setup is what the init checks and applies before it takes a job.
type Setup struct {
	Filters [][]byte
	// Mounts must each be found to be the file that the owner opened.
	Mounts []Identity
	Access
	// Sized lists the filesystems that Event.Filled reports on.
	Sized []string
	// Links are made by the init, because they lie in folders that commands can write to.
	Links []Link
}

// Access is what Landlock allows jobs besides reading.
type Access struct {
	Writable []string
	// Sockets lists where a job may connect to another job's socket.
	Sockets []string
}

// A Link is a symbolic link.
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
	// Started says that the job's program is running.
	Started
	// Failed says that it could not be started. Code is the errno of Step.
	Failed
	// Exited says that the job's first process ended. Code is its wait status.
	Exited
	// Gone says that a job with a keeper has no process left.
	Gone
	// Stopped says that the first process of a job with a terminal was suspended.
	Stopped
)

// Step is a step between fork and exec.
type Step uint32

// These match enum cordon_step in the init's C code.
const (
	StepFork Step = iota + 1
	StepCgroup
	StepStreams
	StepChdir
	StepLatch
	StepExec
)

// An Event is a message from the init.
type Event struct {
	Kind Kind
	Job  uint64
	Code int32
	Step Step
	// Filled says that this is the first job to end since one of Setup.Sized ran out of room.
	Filled bool
	// CPUMicros and MaxRSS cover the first process and the children it waited for.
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
