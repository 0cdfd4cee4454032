package cli

import (
	"crypto/rand"
	"errors"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordon/cordon/cmd/cordon/internal/ci"
	"github.com/cordon/cordon/cmd/cordon/internal/display"
	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// beginStep fits the policy to the CI runner, under the ci profile. The caller must end f.step.
func (f *commandFlags) beginStep(p *policy.Policy, opts policy.Options) (_ *policy.Policy, err error) {
	if p.Config.Profile != ci.Profile {
		return p, nil
	}
	if f.step, err = ci.Begin(p, opts); err != nil {
		return nil, err
	}
	if f.step.Dir != "" && !filepath.IsAbs(f.cwd) {
		f.cwd = filepath.Join(f.step.Dir, f.cwd)
	}
	return f.step.Policy, nil
}

// discardStep ends a step that did not run, and so has nothing to pass on.
func (f *commandFlags) discardStep() {
	if _, err := f.step.End(); err != nil {
		say("warning: " + err.Error())
	}
}

// A delivery hands the outcome of "cordon run" to a CI runner: the step's files, and --result.
type delivery struct {
	cmd   *cobra.Command
	flags *commandFlags
	file  ci.ResultFile
}

func newDelivery(cmd *cobra.Command, flags *commandFlags) *delivery {
	d := &delivery{cmd: cmd, flags: flags}
	cmd.Flags().StringVar(&d.file.Path, "result", "", "also write the JSON result to `FILE`; output still streams")
	return d
}

func (d *delivery) wantsFile() bool { return d.cmd.Flags().Changed("result") }

// open is commandFlags.open, with a result for a mistake too.
func (d *delivery) open(args []string) (*supervisor.Supervisor, supervisor.Request, error) {
	s, request, err := d.flags.open(d.cmd, args)
	if !d.wantsFile() {
		return s, request, err
	}
	d.file.Policy = d.flags.loaded
	if err != nil {
		failure, ok := errors.AsType[*supervisor.Error](err)
		if !ok {
			failure = &supervisor.Error{Code: supervisor.CodeConfig, Message: err.Error()}
		}
		return nil, request, errors.Join(err, d.write(supervisor.Result{
			ID: strings.ToLower(rand.Text()[:12]), Status: supervisor.StatusError, ExitCode: -1, Error: failure,
			Command: policy.Request{Argv: request.Argv, Script: request.Script}.Command(),
		}))
	}
	if err := d.file.Clear(); err != nil {
		closeSupervisor(s)
		d.flags.discardStep()
		return nil, request, err
	}
	return s, request, nil
}

// finish returns the result to report. Call it once the supervisor is closed.
func (d *delivery) finish(result supervisor.Result) supervisor.Result {
	notes, err := d.flags.step.End()
	for _, note := range notes {
		say(note)
	}
	result = withFailure(result, err)
	if d.wantsFile() {
		result = withFailure(result, d.write(result))
	}
	return result
}

func (d *delivery) write(result supervisor.Result) error {
	text, err := display.JSON(result, true)
	if err != nil {
		return err
	}
	return d.file.Write(append(text, '\n'))
}

// withFailure makes a success fail. Any other outcome keeps its own status, which says more.
func withFailure(result supervisor.Result, err error) supervisor.Result {
	if err == nil {
		return result
	}
	message := strings.ReplaceAll(err.Error(), "\n", "; ")
	if result.Status == supervisor.StatusSuccess {
		result.Status, result.Error = supervisor.StatusError, &supervisor.Error{Code: supervisor.CodeExecution, Message: message}
	} else {
		result.Hints = append(result.Hints, "Also, "+message+".")
	}
	return result
}
