package supervisor

import (
	"io"
	"os"
	"time"

	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/supervisor/internal/authz"
	"github.com/cordon/cordon/sandbox/supervisor/internal/pipeline"
)

// A Request is a command to run.
type Request struct {
	// Argv is a program with its arguments, which no shell reads. When it is nil, Script is run by bash.
	Argv   []string
	Script string
	// Dir is the working directory, absolute or relative to the workspace.
	Dir string
	// Env has NAME=value for each variable to add to those of the policy. It is checked, approved and logged as a
	// part of the command: "export NAME=value; " before a script, and "env NAME=value " before a program.
	Env []string
	// KeepState starts a script with the directory and the exported variables that the session's last script with
	// KeepState ended with. They are checked as Dir and Env are, and those override them. A background script starts
	// from that state, and leaves it as it is. Check does not look at it.
	KeepState bool
	// Token is the caller's secret, for Supervisor.Run and Supervisor.Check. A Caller refuses a request that has one.
	//
	// Deprecated: Use Supervisor.As with a Principal.
	Token string
	// Session, unless it is empty, names the session in place of the Caller's.
	Session string
	// ReadOnly refuses what is classed as write or system, and runs the rest on read-only mounts.
	ReadOnly bool
	// Timeout counts from the command's start, and may be at most limits.max_timeout. Zero means limits.timeout.
	Timeout time.Duration

	// Input is standard input that is known beforehand. It is vetted where the command
	// would run it, and is part of what a person approves; Stdin can be neither.
	// With no Input and a nil Stdin, the command reads /dev/null.
	Input string
	Stdin io.Reader
	// Stdout and Stderr get the output whole, as it comes. If one is nil, that
	// stream is returned in the Result instead, up to output.max_size.
	Stdout, Stderr io.Writer
	// MergeOutput sends standard error to standard output, in the order written.
	MergeOutput bool
	// Signals are passed on to the command's process group.
	Signals <-chan os.Signal
	// Terminal gives the command a private pseudo-terminal. With MergeOutput it takes standard error too.
	Terminal *Terminal

	// Background returns as soon as the command runs, with a JobID. If the command was given no
	// input, it reads what FeedJob sends. A Timeout of zero then means limits.max_timeout.
	Background bool
	// KillOrphans is for a caller that will not ask again. Processes that the command leaves
	// running are ended, instead of going on as a job, and no output is kept for JobOutput.
	KillOrphans bool
	// NoJob means the same as KillOrphans.
	//
	// Deprecated: Use KillOrphans.
	NoJob bool

	// Approved is the operator's yes to whatever the policy would ask. It changes no denial. It
	// counts only for the operator's own Caller, and for one from Supervisor.WithPreapproval.
	// Never set it on the word of the program that chose the command.
	Approved bool
}

func (r Request) command() pipeline.Command {
	return pipeline.Command{
		Command: authz.Command{
			Argv: r.Argv, Script: r.Script, Input: r.Input, Dir: r.Dir, ReadOnly: r.ReadOnly, Timeout: r.Timeout,
			Env: r.Env,
		},
		Stdio: pipeline.Stdio{
			Stdin: r.Stdin, Stdout: r.Stdout, Stderr: r.Stderr,
			MergeOutput: r.MergeOutput, Signals: r.Signals, Terminal: r.Terminal,
		},
		Background: r.Background, KillOrphans: r.KillOrphans || r.NoJob, KeepState: r.KeepState, Approved: r.Approved,
	}
}

// A Terminal describes a command's private pseudo-terminal.
type Terminal = sandbox.Terminal

// A WindowSize is the size of a terminal, in characters.
type WindowSize = sandbox.WindowSize
