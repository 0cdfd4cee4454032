package e2e

import (
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox/supervisor"
	"github.com/cordon/cordon/test/internal/harness"
)

// variables is the type of the tools' env argument.
type variables = map[string]string

func wantStatus(t *testing.T, result supervisor.Result, status supervisor.Status, texts ...string) {
	t.Helper()
	all := result.Stdout + result.Stderr + strings.Join(result.Hints, "\n")
	if result.Error != nil {
		all += result.Error.Message
	}
	if result.Status != status {
		t.Errorf("%s: the status is %s, want %s: %s", result.Command, result.Status, status, all)
	}
	harness.Outcome{Stdout: all}.Want(t, 0, texts...)
}

func TestEnvIsAnAssignmentInTheCommand(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	f.Write("ws/startup", "touch sourced\n")
	c := f.Serve()
	run := func(tool, command string, env variables) supervisor.Result {
		return c.Run(tool, harness.Arguments{Command: command, Env: env})
	}

	const awkward = "a 'b' $(touch made) ~ *\n\\"
	for _, tool := range []string{"run_bash", "shell_exec"} {
		got := run(tool, "printenv A HOME EMPTY", variables{"A": awkward, "HOME": "/h", "EMPTY": ""})
		if got.Stdout != awkward+"\n/h\n\n" || f.Exists("ws/made") {
			t.Errorf("%s: %+v", tool, got)
		}
		for name, reason := range map[string]string{
			"BASH_FUNC_ls%%": "a name is letters", "A;touch made": "a name is letters", "": "a name is letters",
			"A=B": "contains =", "SHELLOPTS": "read-only", "BASHOPTS": "read-only",
		} {
			wantStatus(t, run(tool, "ls", variables{name: "() { touch made; }"}), supervisor.StatusDenied, reason)
		}
		wantStatus(t, run(tool, "ls", variables{"A": "\x00"}), supervisor.StatusDenied, "NUL")
		wantStatus(t, run(tool, " ", variables{"A": "1"}), supervisor.StatusDenied, "empty")
		// The vetter follows the value to where it is used.
		wantStatus(t, run(tool, `bash -c '$A'`, variables{"A": "true"}), supervisor.StatusSuccess)
		wantStatus(t, run(tool, `bash -c '$A'`, variables{"A": "git reset --hard"}),
			supervisor.StatusApprovalRequired, "GIT.RESET_HARD")
	}
	wantStatus(t, run("shell_exec", "./a=b ls", variables{"A": "1"}), supervisor.StatusDenied, "whose name has =")
	c.CallJSON("check_command", `{"command": "$A", "env": {"A": "git reset --hard"}}`).Want(t, 0, "GIT.RESET_HARD")
	wantStatus(t, run("run_bash", "\necho line $LINENO; printenv A", nil), supervisor.StatusError, "line 2")
	wantStatus(t, run("run_bash", "\necho line $LINENO", variables{"A": "1"}), supervisor.StatusSuccess, "line 2")

	// The script's own bash does not read BASH_ENV. One that it starts does, as after an assignment.
	run("run_bash", "true", variables{"BASH_ENV": "./startup"})
	if f.Exists("ws/sourced") {
		t.Error("BASH_ENV ran a file before the script")
	}
	run("run_bash", "bash -c true", variables{"BASH_ENV": "./startup"})
	if !f.Exists("ws/sourced") {
		t.Error("BASH_ENV did not reach the script's child")
	}
}

func TestEnvCannotRedirectAListedProgram(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	f.Configure("commands: {unlisted: deny, read: [ls, source]}")
	f.WriteProgram("ws/ls", "#!/bin/sh\necho impostor\n")
	f.Write("ws/activate", "PATH=$PWD\n")
	c := f.Serve()
	for _, tool := range []string{"run_bash", "shell_exec"} {
		ls := harness.Arguments{Command: "ls", Env: variables{"A": "1"}}
		wantStatus(t, c.Run(tool, ls), supervisor.StatusSuccess, "activate")
		for _, name := range []string{"PATH", "LD_PRELOAD", "BASH_ENV"} {
			ls.Env = variables{name: f.Workspace}
			wantStatus(t, c.Run(tool, ls), supervisor.StatusDenied, "setting "+name)
		}
	}
	sourced := c.Run("run_bash", harness.Arguments{Command: "source ./activate", KeepState: true})
	wantStatus(t, sourced, supervisor.StatusSuccess, "were not kept", "setting PATH")
	wantStatus(t, c.Run("run_bash", harness.Arguments{Command: "ls", KeepState: true}),
		supervisor.StatusSuccess, "activate")
}

func TestEnvIsApprovedAndLoggedWithTheCommand(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	c := f.Serve()
	const password = "correct-horse-battery"
	run := func(stage string) supervisor.Result {
		env := variables{"STAGE": stage, "DB_PASSWORD": password}
		return c.Run("run_bash", harness.Arguments{Command: `touch "$STAGE"; ` + needsApproval, Env: env})
	}
	id := run("testing").ApprovalID
	f.Cordon("approvals", "list").Want(t, 0, "STAGE=testing")
	f.Cordon("approvals", "preview", id).Want(t, 0, "testing")
	f.Cordon("approvals", "approve", id).Want(t, 0)
	wantStatus(t, run("production"), supervisor.StatusApprovalRequired)
	run("testing")
	if runCount(f) != 1 || !f.Exists("ws/testing") {
		t.Errorf("it ran %d times", runCount(f))
	}
	log := f.Cordon("audit", "show", "--json").Want(t, 0, "export DB_PASSWORD=[redacted] STAGE=testing; touch").Stdout
	if strings.Contains(log, password) {
		t.Error("the log has the password")
	}
}

func TestKeepState(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		sub := f.Mkdir("ws/sub dir")
		c := f.Serve()
		keep := func(script string) supervisor.Result {
			return c.Run("run_bash", harness.Arguments{Command: script, KeepState: true})
		}
		const show = `echo "[$PWD ${A-none} ${USER-none}]"`
		kept := "[" + sub + " it's none]"

		first := keep(`trap 'echo bye $?' EXIT; cd 'sub dir'; export A="it's"; unset USER; echo err >&2; (exit 3)`)
		harness.Outcome{Stdout: "bye 3\n", Stderr: "err\n", Status: 3}.WantEqual(t, "", harness.OutcomeOf(t, first))
		wantStatus(t, keep(show+"; ls -A /tmp | grep -c cordon-state"), supervisor.StatusError, kept+"\n0\n")
		// Other calls and other sessions have none of it, and a background job leaves it alone.
		c.WantOutput(show, "["+f.Workspace+" none ")
		wantStatus(t, c.Run("run_bash", harness.Arguments{Command: show, KeepState: true, SessionID: "other"}),
			supervisor.StatusSuccess, "["+f.Workspace+" none ")
		job := c.Launch(harness.Arguments{Command: show + "; cd /tmp", KeepState: true})
		c.Await(job, kept)
		c.Finished(job)

		for script, reason := range map[string]string{
			"cd /tmp; exec true":                     "used exec",
			"cd /tmp; export A=$(printf %40000s '')": "the limit is 32 KiB",
		} {
			wantStatus(t, keep(script), supervisor.StatusSuccess, "were not kept", reason)
		}
		wantStatus(t, c.Run("run_bash", harness.Arguments{Command: show, KeepState: true, PTY: true}),
			supervisor.StatusSuccess, kept)
		// A script that leaves a process behind is kept too.
		wantStatus(t, keep("sleep 60 & export A=2"), supervisor.StatusSuccess)
		wantStatus(t, keep("echo a=$A"), supervisor.StatusSuccess, "a=2")

		// What is kept is checked as the next call's own.
		keep(`export A="$(echo dXAgdGlnCg== | base64 -d | rev)sh --force"`)
		wantStatus(t, keep("$A"), supervisor.StatusApprovalRequired, "GIT.PUSH_FORCE")
		keep("mkdir gone; cd gone; rmdir ../gone")
		wantStatus(t, keep("true"), supervisor.StatusError, "cannot enter", "give working_dir")
		wantStatus(t, c.Run("run_bash", harness.Arguments{
			Command: "echo a=$A; cd /", KeepState: true, WorkingDir: ".", Env: variables{"A": "3"},
		}), supervisor.StatusSuccess, "a=3")
		wantStatus(t, keep("true"), supervisor.StatusDenied, "outside the whitelist", "give working_dir")
	})
}
