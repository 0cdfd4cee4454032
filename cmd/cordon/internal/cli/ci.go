package cli

import (
	"errors"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordon/cordon/cmd/cordon/internal/ci"
	"github.com/cordon/cordon/cmd/cordon/internal/control"
	"github.com/cordon/cordon/cmd/cordon/internal/display"
	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// loadForStep loads the policy, and under the ci profile fits it to the CI runner. The caller must end f.step.
func (f *commandFlags) loadForStep(opts policy.Options) (_ *policy.Policy, err error) {
	if f.gitlabStage != "" {
		f.step, err = ci.BeginGitLab(opts, f.gitlabStage, f.role)
		if err != nil {
			return nil, err
		}
		return f.step.Policy, nil
	}
	load := loadPolicy
	if f.role == ci.Server {
		// The step that started this process has shown the warnings.
		load = policy.Load
	}
	p, err := load(opts)
	if err != nil || p.Config.Profile != ci.Profile {
		return p, err
	}
	step, err := ci.Begin(p, opts, f.role)
	if err != nil {
		return nil, err
	}
	f.step = step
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

// A ciOutput hands the outcome of "cordon run" to a CI runner: the files that the step wrote for the runner, and
// the file that --result names.
type ciOutput struct {
	cmd        *cobra.Command
	flags      *commandFlags
	resultPath string
}

// newCIOutput adds the --result flag to cmd.
func newCIOutput(cmd *cobra.Command, flags *commandFlags) *ciOutput {
	o := &ciOutput{cmd: cmd, flags: flags}
	cmd.Flags().StringVar(&o.resultPath, "result", "", "also write the JSON result to `FILE`; output still streams")
	return o
}

func (o *ciOutput) wantsFile() bool { return o.cmd.Flags().Changed("result") }

func (o *ciOutput) file() ci.ResultFile {
	return ci.ResultFile{Path: o.resultPath, Policy: o.flags.loaded}
}

// clear removes the result file of an earlier run. Call it before the command starts.
func (o *ciOutput) clear() error {
	if !o.wantsFile() {
		return nil
	}
	return o.file().Clear()
}

// fail writes a result for a request that never reached the supervisor because of err, such as a mistake in the
// configuration. It returns err, joined with any failure to write.
func (o *ciOutput) fail(request supervisor.Request, err error) error {
	if !o.wantsFile() {
		return err
	}
	failure, ok := errors.AsType[*supervisor.Error](err)
	if !ok {
		failure = &supervisor.Error{Code: supervisor.CodeConfig, Message: err.Error()}
	}
	return errors.Join(err, o.write(control.FailedResult(request, failure)))
}

// finish passes the step's files on to the runner, writes the result file, and returns the result to report.
// Call it when the step's command has ended.
func (o *ciOutput) finish(result supervisor.Result) supervisor.Result {
	notes, err := o.flags.step.EndWith(result)
	for _, note := range notes {
		say(note)
	}
	result = withFailure(result, err)
	if o.wantsFile() {
		result = withFailure(result, o.write(result))
	}
	return result
}

func (o *ciOutput) write(result supervisor.Result) error {
	text, err := display.JSON(result, true)
	if err != nil {
		return err
	}
	return o.file().Write(append(text, '\n'))
}

// withFailure adds err to result. A success becomes an error. Any other result keeps its status, which says more,
// and gets err as a hint.
func withFailure(result supervisor.Result, err error) supervisor.Result {
	if err == nil {
		return result
	}
	message := strings.ReplaceAll(err.Error(), "\n", "; ")
	if result.Status == supervisor.StatusSuccess {
		result.Status = supervisor.StatusError
		result.Error = &supervisor.Error{Code: supervisor.CodeExecution, Message: message}
	} else {
		result.Hints = append(result.Hints, "Also, "+message+".")
	}
	return result
}
