package pipeline

import (
	"strings"

	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor/internal/execlog"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
)

// This file says what a command did: the programs that it executed, and the hosts that it tried to reach.

// recordsExecs is false for a file tool, which is cordon's own program, and for an agent itself.
func (e *execution) recordsExecs() bool {
	return e.session.Principal.Policy.Config.Audit.Execs && !e.program.hasPrivateOutput
}

// watchExecs returns the job's sandbox.Command.OnExec.
func (e *execution) watchExecs() func(sandbox.Exec) {
	if !e.recordsExecs() {
		return nil
	}
	p := e.pipeline
	e.execs = execlog.New(execlog.Options{
		Start: e.record, Recorder: p.stores.Recorder, Shares: &p.execShares, Logger: p.stores.Logger, Now: p.stores.Now,
	})
	return e.execs.Add
}

// setActivity puts the programs and the hosts so far into the result. The execs' records are in the log by then.
func (e *execution) setActivity(res *result.Result) {
	if e.refusals != nil {
		res.Hosts, res.HostsLeftOut = e.refusals.Traffic.Hosts()
	}
	for i, host := range res.Hosts {
		res.Hosts[i].Host = e.pipeline.stores.Recorder.RedactHost(host.Host)
	}
	if e.execs == nil {
		return
	}
	if reason := e.lease.Sandbox.ExecsUnwatched(); reason != nil {
		res.Execs = &audit.Execs{Unavailable: reason.Error()}
		res.Note("The programs that the command executed were not recorded (audit.execs), because %v.", reason)
		return
	}
	execs, programs := e.execs.Summary()
	res.Execs, res.Programs = &execs, programs
	e.explainInterruptedExec(res)
}

// explainInterruptedExec adds a hint if a failed command has printed the text of EINTR. The kernel does not tell cordon
// of an exec that a signal has interrupted.
func (e *execution) explainInterruptedExec(res *result.Result) {
	if res.ExitCode == 0 {
		return
	}
	stdout, _, _ := e.stdout.Text()
	stderr, _, _ := e.stderr.Text()
	if strings.Contains(stdout+stderr, "Interrupted system call") {
		res.Note("Under audit.execs, a signal can make an exec fail with \"Interrupted system call\". " +
			"If that is what happened, run the script with bash, or set audit.execs to false.")
	}
}
