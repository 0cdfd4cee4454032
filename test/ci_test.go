package test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cordon/cordon/sandbox/supervisor"
)

// ciRecipe returns the first group of a pattern in the manual.
func ciRecipe(t testing.TB, pattern string) string {
	t.Helper()
	manual, err := os.ReadFile("../docs/ci.md")
	check(t, err)
	found := regexp.MustCompile(pattern).FindSubmatch(manual)
	if found == nil {
		t.Fatalf("docs/ci.md has nothing like %s", pattern)
	}
	return string(found[1])
}

// forEachRunner applies the manual's setting for a host that gives the caller no cgroup.
func forEachRunner(t *testing.T, test func(t *testing.T, f *fixture)) {
	t.Helper()
	forEachCaller(t, func(t *testing.T, f *fixture) {
		if f.delegated != "" || !f.hasCgroups() {
			f.env = append(f.env, ciRecipe(t, "`(CORDON_LIMITS_ENFORCE=\\w+)`"))
		}
		test(t, f)
	})
}

var githubFiles = []string{"GITHUB_OUTPUT", "GITHUB_STATE", "GITHUB_ENV", "GITHUB_PATH", "GITHUB_STEP_SUMMARY"}

// githubStep prepares a step as GitHub's runner does: a script and empty files in its
// temporary folder, and the shell line split into words, with the script for {0}.
func (f *fixture) githubStep(shell, script string, env ...string) *exec.Cmd {
	words := strings.Fields(strings.NewReplacer("{0}", f.write("temp/script", script), "/usr/bin/cordon", binDir+"/cordon").Replace(shell))
	cmd := f.plain(words[0], words[1:]...)
	cmd.Env = append(slices.Clone(f.env), "CI=true", "GITHUB_ACTIONS=true", "GITHUB_WORKSPACE="+f.workspace, "RUNNER_TEMP="+f.path("temp"),
		"RUNNER_TOOL_CACHE="+f.mkdir("tools"), "GITHUB_EVENT_PATH="+f.write("temp/_github_workflow/event.json", `{"number": 7}`))
	for _, name := range githubFiles {
		cmd.Env = append(cmd.Env, name+"="+f.write("temp/_runner_file_commands/"+name, ""))
	}
	cmd.Env = append(cmd.Env, env...)
	return cmd
}

// githubShell is the manual's shell line, with more flags.
func (f *fixture) githubShell(flags ...string) string {
	return ciRecipe(f.t, `shell: (.*\{0\})`) + " " + strings.Join(flags, " ")
}

// githubBash is what the runner makes of "shell: bash", and the control.
const githubBash = "/bin/bash --noprofile --norc -eo pipefail {0}"

func (f *fixture) github(script string, env ...string) outcome {
	f.t.Helper()
	return f.finish(f.githubStep(f.githubShell(), script, env...))
}

func (f *fixture) githubFile(name string) string { return f.read("temp/_runner_file_commands/" + name) }

func (f *fixture) wantGithubFile(name, want string) {
	f.t.Helper()
	if got := regexp.MustCompile(`EOF_\w{26}`).ReplaceAllString(f.githubFile(name), "RANDOM"); got != want {
		f.t.Errorf("%s has %.500q, want %.500q", name, got, want)
	}
}

func (f *fixture) privateCopies() []string {
	paths, err := filepath.Glob(f.path("temp/cordon-*"))
	check(f.t, err)
	return paths
}

func (f *fixture) resultIn(rel string) supervisor.Result {
	f.t.Helper()
	return decode[supervisor.Result](f.t, f.read(rel))
}

// startUntilReady returns when the command has made a file that matches the pattern.
func (f *fixture) startUntilReady(cmd *exec.Cmd, pattern string) {
	f.t.Helper()
	check(f.t, cmd.Start())
	f.awaitMatch(pattern)
}

func (f *fixture) awaitMatch(pattern string) {
	f.t.Helper()
	eventually(f.t, pattern, func() bool {
		paths, _ := filepath.Glob(f.path(pattern))
		return len(paths) > 0
	})
}

func TestCIShellOptions(t *testing.T) {
	forEachRunner(t, func(t *testing.T, f *fixture) {
		for _, script := range []string{
			"", "# nothing", "#!/bin/sh\necho $LINENO\nfalse\necho on", "false | true\necho on", "exit 42",
			"cat <<E\n$LINENO\nE\nset +e; false; echo on", "bash -c 'false | true; false; echo child'",
		} {
			got, want := f.github(script), f.finish(f.githubStep(githubBash, script))
			if got.stdout != want.stdout || got.status != want.status {
				t.Errorf("%q gave %+v, and %+v in bash", script, got, want)
			}
		}
		f.github("true\n\nno-such-program").want(t, 127, "line 3: no-such-program")

		const text = "false | true\necho on"
		script := f.write("step.sh", text)
		f.cordon("run", "--script", script).want(t, 0, "on")
		token := strings.TrimSpace(f.cordon("token", "create", "--name", "ci", "--profile", "ci").stdout)
		f.cordon("run", "--token", token, "--script", script).want(t, 1)
		f.finish(f.githubStep("/usr/bin/cordon run --script {0}", text, "CORDON_PROFILE=ci")).want(t, 1)
		f.configure("profile: ci")
		f.cordon("run", "--script", script).want(t, 1)
		if records := f.records(); records[len(records)-1].Command != "set -eo pipefail; "+text {
			t.Errorf("the log has %q", records[len(records)-1].Command)
		}
	})
}

func TestCIGitHubPassesOnWhatAStepWrote(t *testing.T) {
	forEachRunner(t, func(t *testing.T, f *fixture) {
		f.write("ws/VERSION", "1.2.3\n")
		f.github(ciRecipe(t, `- run: (echo .*)`)).want(t, 0)
		f.wantGithubFile("GITHUB_ENV", "VERSION=1.2.3\n")

		f.github(`echo "::notice::$VERSION $CI $(cat "$GITHUB_EVENT_PATH")"
			printf 'my-notes<<END\none\nPATH=two\nEND\nn<<END\n1\nEND' >> "$GITHUB_OUTPUT"
			echo pid=5 > "$GITHUB_STATE"; echo '# Done' >> "$GITHUB_STEP_SUMMARY"; chmod 0 "$GITHUB_STATE"
			touch "$RUNNER_TEMP/scratch"; exit 3`, "VERSION=1.2.3").want(t, 3, `::notice::1.2.3 true {"number": 7}`)
		f.wantGithubFile("GITHUB_OUTPUT", "my-notes<<RANDOM\none\nPATH=two\nRANDOM\nn=1\n")
		f.wantGithubFile("GITHUB_STATE", "pid=5\n")
		f.wantGithubFile("GITHUB_STEP_SUMMARY", "# Done\n")

		cmd := f.githubStep(f.githubShell(), `echo b=2 > "$GITHUB_OUTPUT"`)
		f.write("temp/_runner_file_commands/GITHUB_OUTPUT", "a=1")
		f.finish(cmd).want(t, 0)
		f.wantGithubFile("GITHUB_OUTPUT", "a=1\nb=2\n")

		f.finish(f.githubStep(ciRecipe(t, "`(/usr/bin/env -u \\w+)`")+" "+f.githubShell(), `echo "[$GITHUB_ENV]"`)).want(t, 0, "[]")
		f.finish(f.githubStep(strings.Replace(f.githubShell(), " run ", " check ", 1), "true")).want(t, 0, "allow")
		if files, _ := os.ReadDir(f.workspace); len(files) != 1 || f.privateCopies() != nil || f.exists("temp/scratch") {
			t.Errorf("left behind: %v, %v", files, f.privateCopies())
		}
	})
}

func TestCIGitHubCannotLoosenALaterStep(t *testing.T) {
	forEachRunner(t, func(t *testing.T, f *fixture) {
		names := strings.Fields(`CORDON_PROFILE CORDON_CONFIG CMD_LINE_MCP_CONFIG CMD_LINE_TOOL_COMMANDS_READ FRIDAY_MCP_WORKSPACE_ROOT
			HOME XDG_CONFIG_HOME XDG_STATE_HOME XDG_RUNTIME_DIR CARGO_HOME GOMODCACHE GOPATH GOROOT JAVA_HOME RUSTUP_HOME RUNNER_TOOL_CACHE
			GITHUB_WORKSPACE ACTIONS_ALLOW_UNSECURE_COMMANDS INPUT_SCRIPT PATH LD_PRELOAD LD_LIBRARY_PATH BASH_ENV ENV SHELLOPTS BASH_FUNC_ls%%
			NODE_OPTIONS GIT_SSH_COMMAND https_proxy SSL_CERT_FILE REQUESTS_CA_BUNDLE PYTHONPATH DOCKER_HOST AWS_PROFILE GOFLAGS MAVEN_OPTS
			npm_config_registry DATASETS`)
		script := `printf '%s=/x\n' ` + strings.Join(names, " ") + ` >> "$GITHUB_ENV"
			printf 'LD_AUDIT<<E\n/x\nE\n PATH=/x\nA=1\rPATH=/x\nKEPT=yes\nLONG=%0140000d\n' 0 >> "$GITHUB_ENV"
			echo "$PWD/bin" >> "$GITHUB_PATH"`
		f.github(script, "CORDON_FILESYSTEM_READ_ONLY=$DATASETS").want(t, 0, append(names, "GITHUB_ENV: dropped", "LD_AUDIT", "LONG", "GITHUB_PATH: dropped")...)
		f.wantGithubFile("GITHUB_ENV", "A<<RANDOM\n1\rPATH=/x\nRANDOM\nKEPT=yes\n")
		f.wantGithubFile("GITHUB_PATH", "")

		f.finish(f.githubStep(githubBash, script)).want(t, 0)
		if !strings.Contains(f.githubFile("GITHUB_ENV"), "LD_PRELOAD=/x") || f.githubFile("GITHUB_PATH") == "" {
			t.Error("the control wrote nothing")
		}
		f.github("true", "ACTIONS_ALLOW_UNSECURE_COMMANDS=True").want(t, 104, "::set-env")
	})
}

func TestCIGitHubRealFilesAreOutOfReach(t *testing.T) {
	forEachRunner(t, func(t *testing.T, f *fixture) {
		direct := "echo PATH=/x >> " + f.path("temp/_runner_file_commands/GITHUB_ENV")
		f.github(direct).want(t, 1, "No such file")
		f.finish(f.githubStep(f.githubShell("--rw", f.path("temp")), direct)).want(t, 1, "Read-only")
		f.wantGithubFile("GITHUB_ENV", "")

		link := "ln -sf " + f.write("canary", "secret=1\n") + ` "$GITHUB_OUTPUT"`
		f.github(link).want(t, 1)
		f.wantGithubFile("GITHUB_OUTPUT", "")
		f.github(`touch "$RUNNER_TOOL_CACHE/planted"`).want(t, 1, "Read-only")

		f.finish(f.githubStep(githubBash, direct+"\n"+link)).want(t, 0)
		f.wantGithubFile("GITHUB_ENV", "PATH=/x\n")
		f.wantGithubFile("GITHUB_OUTPUT", "secret=1\n")
	})
}

func TestCIGitHubBadFilesFailTheStep(t *testing.T) {
	forEachRunner(t, func(t *testing.T, f *fixture) {
		f.github(`printf 'a=1\nb<<E\nc=3\n' >> "$GITHUB_OUTPUT"`).want(t, 103, "GITHUB_OUTPUT: the delimiter of line 2")
		f.wantGithubFile("GITHUB_OUTPUT", "a=1\n")
		f.github(`echo nonsense >> "$GITHUB_ENV"; exit 9`).want(t, 9, "GITHUB_ENV: line 1")
		f.github(`printf %01048576d 0 >> "$GITHUB_STEP_SUMMARY"`).want(t, 0)
		f.github(`printf %01048577d 0 >> "$GITHUB_STEP_SUMMARY"`).want(t, 103, "1 MiB")
		f.wantGithubFile("GITHUB_STEP_SUMMARY", "")
	})
}

func TestCIGitHubWorkingDirectory(t *testing.T) {
	forEachRunner(t, func(t *testing.T, f *fixture) {
		f.write("outside/canary", "secret")
		f.github("mkdir sub; echo top > file; ln -s ../outside planted").want(t, 0)
		in := func(dir, script string, env ...string) outcome {
			cmd := f.githubStep(f.githubShell(), script, env...)
			cmd.Dir = f.path(dir)
			return f.finish(cmd)
		}
		in("ws/sub", "pwd; cat ../file").want(t, 0, "/ws/sub\ntop")
		in("ws/planted", "cat canary").want(t, 102, "outside the whitelist")
		in("ws/planted", "cat canary", "GITHUB_WORKSPACE=").want(t, 0, "secret")
	})
}

func TestCISecretsStayOutOfTheLog(t *testing.T) {
	forEachRunner(t, func(t *testing.T, f *fixture) {
		const value = "plain-looking-words"
		f.github(`echo "got $VERSION [$UNNAMED]"; : `+value, "VERSION="+value, "UNNAMED=x").want(t, 0, "got "+value+" []")
		if log := f.read("state/audit.jsonl"); strings.Contains(log, value) || !strings.Contains(log, "got [redacted]") {
			t.Errorf("the log is %s", log)
		}
		f.github("echo "+value).want(t, 0)
		if !strings.Contains(f.read("state/audit.jsonl"), value) {
			t.Error("the control is redacted too")
		}
	})
}

func TestCIGitHubCancellation(t *testing.T) {
	forEachRunner(t, func(t *testing.T, f *fixture) {
		start := func(traps string) *exec.Cmd {
			os.Remove(f.path("ws/ready"))
			cmd := f.githubStep(f.githubShell("--result", f.path("result.json")), traps+"\necho a=1 >> $GITHUB_OUTPUT; touch ready; while :; do sleep 0.1 || :; done")
			f.startUntilReady(cmd, "ws/ready")
			return cmd
		}
		wait := func(cmd *exec.Cmd, status int) {
			t.Helper()
			if err := cmd.Wait(); cmd.ProcessState.ExitCode() != status {
				t.Errorf("got %v, want status %d", err, status)
			}
		}

		cmd := start("trap 'exit 7' INT")
		check(t, cmd.Process.Signal(syscall.SIGINT))
		wait(cmd, 7)

		cmd = start("trap 'touch interrupted' INT; trap '' TERM")
		check(t, cmd.Process.Signal(syscall.SIGINT))
		f.awaitMatch("ws/interrupted")
		check(t, cmd.Process.Signal(syscall.SIGTERM))
		wait(cmd, 128+int(syscall.SIGKILL))
		f.wantGithubFile("GITHUB_OUTPUT", "a=1\n")
		result, records := f.resultIn("result.json"), f.records()
		if last := records[len(records)-1]; result.Error == nil || last.ID != result.ID || !strings.Contains(last.Error, "cancelled") {
			t.Errorf("the result is %+v, and the last record %+v", result, last)
		}

		cmd = start("")
		f.github("true").want(t, 0)
		check(t, cmd.Process.Kill())
		wait(cmd, -1)
		if len(f.privateCopies()) != 1 || f.exists("result.json") {
			t.Errorf("want a killed step's copies, spared while it lived, and no stale result; got %v", f.privateCopies())
		}
		if f.github("true").want(t, 0); f.privateCopies() != nil {
			t.Errorf("left behind: %v", f.privateCopies())
		}
	})
}

func TestCIResultFile(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		cmd := f.command("run", "--result", "result.json", "-c", "echo first; read -r; exit 4")
		input, err := cmd.StdinPipe()
		check(t, err)
		output, err := cmd.StdoutPipe()
		check(t, err)
		check(t, cmd.Start())
		_, err = io.ReadFull(output, make([]byte, len("first\n")))
		check(t, err)
		input.Close()
		if _ = cmd.Wait(); f.resultIn("ws/result.json").ExitCode != 4 {
			t.Errorf("the result is %s", f.read("ws/result.json"))
		}

		f.configure("commands: {blocked: [date]}")
		for code, args := range map[int][]string{
			101: {"--token", "wrong", "--", "true"},
			104: {"--profile", "none", "--", "true"},
			105: {"--", "date"},
		} {
			f.cordon(append([]string{"run", "--result", "result.json"}, args...)...).want(t, code)
			if result := f.resultIn("ws/result.json"); result.Error == nil || result.Error.Code != code || result.ExitCode != -1 {
				t.Errorf("%v gave %+v", args, result)
			}
		}
		f.cordon("run", "--json", "--result", "result.json", "--", "echo", "both").want(t, 0, "both")
		if info, _ := os.Stat(f.path("ws/result.json")); f.resultIn("ws/result.json").Stdout != "both\n" || info.Mode() != 0o600 {
			t.Errorf("the result is %s, with mode %v", f.read("ws/result.json"), info.Mode())
		}
		for _, path := range []string{"missing/result.json", "", "."} {
			if f.cordon("run", "--result", path, "--", "touch", "ran").want(t, 104, "the result cannot be written"); f.exists("ws/ran") {
				t.Errorf("it ran with --result %q", path)
			}
		}
		f.finish(f.plain("sh", "-c", "cordon run --result /dev/fd/3 -- true 3>../stream && cat ../stream")).want(t, 0, `"success"`)
	})
}

func TestCIResultFileFollowsNoPlantedLink(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		canary := f.write("outside/result.json", "canary")
		run := func(script string) outcome {
			return f.cordon("run", "--ro", f.path("outside"), "--result", "out/result.json", "-c", script)
		}
		f.mkdir("ws/out")
		for _, script := range []string{"ln -s " + canary + " out/result.json", "mkfifo out/result.json", "rmdir out; mkdir out"} {
			if run(script).want(t, 0); f.resultIn("ws/out/result.json").Command != script {
				t.Errorf("%s: the result is %s", script, f.read("ws/out/result.json"))
			}
		}
		run("rmdir out; ln -s ../outside out").want(t, 103, "symbolic link")
		run("true").want(t, 104, "symbolic link")
		f.cordon("run", "--profile", "none", "--result", "out/result.json", "--", "true").want(t, 104, "symbolic link")
		if f.read("outside/result.json") != "canary" {
			t.Error("the result went through the link")
		}

		check(t, os.Symlink("outside", f.path("operators")))
		f.cordon("run", "--result", f.path("operators/result.json"), "--", "true").want(t, 0)
		if f.resultIn("outside/result.json").Status != supervisor.StatusSuccess {
			t.Error("the operator's own link was not followed")
		}
	})
}

// gitlabScript wraps a stage's commands as GitLab's runner does for bash.
func gitlabScript(variables []string, commands string) string {
	var body strings.Builder
	for _, variable := range variables {
		body.WriteString("export " + variable + "\n")
	}
	quoted := strings.NewReplacer(`\`, `\\`, "'", `\'`, "\n", `\n`).Replace(body.String() + commands + "\n")
	return "#!/usr/bin/env bash\n\ntrap exit 1 TERM\n\nif set -o | grep pipefail > /dev/null; then set -o pipefail; fi; set -o errexit\n" +
		"set +o noclobber\n: | eval $'" + quoted + "'\nexit 0\n"
}

func TestCIGitLabShellExecutor(t *testing.T) {
	forEachRunner(t, func(t *testing.T, f *fixture) {
		f.write("ws/ci/test.sh", `echo "$CI_JOB_ID $DEPLOY_TOKEN [$CI_JOB_TOKEN]"; (exit 5) | cat`)
		cmd := f.plain("bash")
		cmd.Stdin = strings.NewReader(gitlabScript([]string{"CI_JOB_ID=12", "DEPLOY_TOKEN=named", "CI_JOB_TOKEN=unnamed"}, ciRecipe(t, `- (cordon run .*)`)))
		// Under errexit, bash turns a failure inside the runner's piped eval into 1.
		f.finish(cmd).want(t, 1, "12 named []")
	})
}

func TestCIGitLabCustomExecutor(t *testing.T) {
	forEachRunner(t, func(t *testing.T, f *fixture) {
		const buildFailure, systemFailure, secret = 61, 62, "plain-looking-words"
		driver := f.write("cordon-gitlab", ciRecipe(t, "(?s)```bash\n(.*?)```"))
		variables := []string{"CI_JOB_TOKEN=job-" + secret, "DEPLOY=" + secret, "CI_PROJECT_DIR=" + f.dir}
		env := []string{fmt.Sprint("BUILD_FAILURE_EXIT_CODE=", buildFailure), fmt.Sprint("SYSTEM_FAILURE_EXIT_CODE=", systemFailure), "BUILD_EXIT_CODE_FILE=" + f.path("code")}
		for _, variable := range variables {
			env = append(env, "CUSTOM_ENV_"+variable)
		}
		call := func(stage string, more ...string) *exec.Cmd {
			args := decode[[]string](t, strings.ReplaceAll(ciRecipe(t, stage+`_args = (.*)`), "/var/lib/gitlab-runner/builds", f.mkdir("builds")))
			if stage == "run" && (f.delegated != "" || !f.hasCgroups()) {
				args = args[:1] // a named limit needs a cgroup
			}
			cmd := f.plain("bash", slices.Concat([]string{driver}, args, more)...)
			cmd.Dir, cmd.Env, cmd.SysProcAttr.Setpgid = f.mkdir("temp"), slices.Concat(f.env, env), true
			return cmd
		}
		stage := func(name, commands string) *exec.Cmd {
			return call("run", f.write("temp/script", gitlabScript(variables, commands)), name)
		}

		config := decode[struct {
			BuildsDir string            `json:"builds_dir"`
			JobEnv    map[string]string `json:"job_env"`
		}](t, f.finish(call("config")).want(t, 0).stdout)
		for name, value := range config.JobEnv {
			env = append(env, name+"="+value)
		}
		project := config.BuildsDir + "/group/project"
		cd := "cd " + project + "\n"
		f.finish(stage("prepare_script", `echo "Running on $(hostname)..."`)).want(t, 0, "Running on cordon")
		f.finish(stage("get_sources", "rm -r -f "+project+"\ngit init -q "+project+"\n"+cd+"git clean -ffdx\necho source > file; touch ~/kept")).want(t, 0)
		f.finish(stage("step_script", cd+`cat file ~/kept; echo "$DEPLOY"`)).want(t, 0, "source\n"+secret)
		f.finish(stage("step_script", "cat "+f.write("canary", "x"))).want(t, buildFailure, "No such file")
		if f.finish(stage("step_script", "exit 42")).want(t, buildFailure); f.read("code") != "42\n" {
			t.Errorf("the exit code file has %q", f.read("code"))
		}
		if log := f.read("state/audit.jsonl"); strings.Contains(log, secret) {
			t.Errorf("the log is %s", log)
		}

		cmd := stage("step_script", cd+"touch ready; sleep 600")
		f.startUntilReady(cmd, "builds/*/builds/group/project/ready")
		check(t, syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM))
		_ = cmd.Wait()
		if records := f.records(); records[len(records)-1].ExitCode == nil {
			t.Error("the driver did not wait for the record of a cancelled stage")
		}

		f.configure("profile: none: at all")
		f.finish(stage("after_script", "true")).want(t, systemFailure)
		f.finish(call("cleanup")).want(t, 0)
		if left, _ := os.ReadDir(f.path("builds")); len(left) != 0 {
			t.Errorf("left behind: %v", left)
		}
	})
}
