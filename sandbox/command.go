package sandbox

import (
	"io"
	"syscall"
	"time"
)

// Limits bound one job with all its descendants. Zero means no limit.
type Limits struct {
	// Memory is in bytes. A job gets no swap.
	Memory int64 `json:"memory_bytes"`
	// Pids counts processes and threads.
	Pids int64   `json:"pids"`
	CPUs float64 `json:"cpus"`
}

// A Command describes a job.
type Command struct {
	// Path is the program. A name without a slash is sought in the PATH of Env.
	Path string
	// Args starts with the name that the program sees as its own.
	Args []string
	// Env is the whole environment.
	Env []string
	// Dir is resolved inside the sandbox.
	Dir string

	// The job gets pipes and never the caller's descriptors, through which it
	// could reach the files behind them. With a nil Stdin it reads /dev/null. A
	// Read on Stdin may still be pending when the job has ended.
	Stdin io.Reader
	// With a nil Stderr, both streams go to Stdout, in the order written.
	Stdout, Stderr io.Writer
	// Terminal takes the place of the pipes. Stdin is typed into it, and then Ctrl-D.
	Terminal *Terminal
	// KeepLeftovers lets the job go on until its last process has ended. See Job.Outlived.
	KeepLeftovers bool
	// Meanwhile, if set, may be called while the first process is being made. The program is executed
	// only after it has returned nil. Otherwise Start returns its error.
	Meanwhile func() error

	// Limits hold only as far as Host.CanEnforce says.
	Limits Limits
}

// A Limit names a bound that a job ran into.
type Limit string

// The limits that Exit reports, in the order that it lists them.
const (
	LimitMemory Limit = "memory"
	LimitPids   Limit = "pids"
	// LimitTmp says that /tmp or /dev/shm filled up while the job ran.
	LimitTmp Limit = "tmp"
	// LimitCPU says that the job was slowed down, which is no failure.
	LimitCPU Limit = "cpu"
)

// An Exit says how a job ended.
type Exit struct {
	// Code is the first process's exit status, or 128 plus Signal. It is -1 if unknown.
	Code   int
	Signal syscall.Signal
	// Interrupted says that the job's context ended first.
	Interrupted bool
	// Leftovers says that processes outlived the first one. Where Wait says so, they were ended.
	Leftovers bool
	LimitsHit []Limit
	// Without a cgroup, CPU covers only processes that were waited for, and
	// PeakMemory is that of the largest one.
	CPU        time.Duration
	PeakMemory int64
}
