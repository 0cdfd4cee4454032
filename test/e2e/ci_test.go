package e2e

import (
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
	"github.com/cordon/cordon/test/internal/harness"
)

// ciRecipe matches a regular expression against docs/ci.md, and returns its first group.
func ciRecipe(t testing.TB, pattern string) string {
	t.Helper()
	manual, err := os.ReadFile(harness.RepoPath(t, "docs/ci.md"))
	harness.Check(t, err)
	found := regexp.MustCompile(pattern).FindSubmatch(manual)
	if found == nil {
		t.Fatalf("docs/ci.md has nothing like %s", pattern)
	}
	return string(found[1])
}

// forEachRunner is ForEachCaller for a CI runner. It applies the manual's setting for a caller without cgroups.
func forEachRunner(t *testing.T, test func(t *testing.T, f *harness.Fixture)) {
	t.Helper()
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		if f.Delegated != "" || !f.HasCgroups() {
			f.Env = append(f.Env, ciRecipe(t, "`(CORDON_LIMITS_ENFORCE=\\w+)`"))
		}
		test(t, f)
	})
}

var githubFiles = []string{"GITHUB_OUTPUT", "GITHUB_STATE", "GITHUB_ENV", "GITHUB_PATH", "GITHUB_STEP_SUMMARY"}

// githubStep prepares a step that names no job, as GitHub's runner does otherwise. It puts the script and empty
// command files in a temporary directory, splits the shell line into words, and replaces {0} with the script's path.
func githubStep(f *harness.Fixture, shell, script string, env ...string) *exec.Cmd {
	words := strings.Fields(strings.NewReplacer("{0}", f.Write("temp/script", script), "/usr/bin/cordon",
		harness.BinDir+"/cordon").Replace(shell))
	cmd := f.Unconfined(words[0], words[1:]...)
	cmd.Env = append(slices.Clone(f.Env), "CI=true", "GITHUB_ACTIONS=true", "GITHUB_WORKSPACE="+f.Workspace,
		"RUNNER_TEMP="+f.Path("temp"),
		"RUNNER_TOOL_CACHE="+f.Mkdir("tools"),
		"GITHUB_EVENT_PATH="+f.Write("temp/_github_workflow/event.json", `{"number": 7}`))
	for _, name := range githubFiles {
		cmd.Env = append(cmd.Env, name+"="+f.Write("temp/_runner_file_commands/"+name, ""))
	}
	cmd.Env = append(cmd.Env, env...)
	return cmd
}

// githubShell returns the manual's shell line, with the flags added.
func githubShell(f *harness.Fixture, flags ...string) string {
	return ciRecipe(f.T, `shell: (.*\{0\})`) + " --env VERSION " + strings.Join(flags, " ")
}

// githubBash is the command that the runner uses for "shell: bash". The tests use it as the control.
const githubBash = "/bin/bash --noprofile --norc -eo pipefail {0}"

func runGithubStep(f *harness.Fixture, script string, env ...string) harness.Outcome {
	f.T.Helper()
	return f.Finish(githubStep(f, githubShell(f), script, env...))
}

func githubFile(f *harness.Fixture, name string) string {
	return f.Read("temp/_runner_file_commands/" + name)
}

func wantGithubFile(f *harness.Fixture, name, want string) {
	f.T.Helper()
	if got := regexp.MustCompile(`EOF_\w{26}`).ReplaceAllString(githubFile(f, name), "RANDOM"); got != want {
		f.T.Errorf("%s has %.500q, want %.500q", name, got, want)
	}
}

func privateCopies(f *harness.Fixture) []string {
	paths, err := filepath.Glob(f.Path("temp/cordon-*"))
	harness.Check(f.T, err)
	return paths
}

func resultIn(f *harness.Fixture, rel string) supervisor.Result {
	f.T.Helper()
	return harness.Decode[supervisor.Result](f.T, f.Read(rel))
}

// startUntilReady returns when the command has made a file that matches the pattern.
func startUntilReady(f *harness.Fixture, cmd *exec.Cmd, pattern string) {
	f.T.Helper()
	harness.Check(f.T, cmd.Start())
	awaitMatch(f, pattern)
}

func awaitMatch(f *harness.Fixture, pattern string) {
	f.T.Helper()
	harness.Eventually(f.T, pattern, func() bool {
		paths, _ := filepath.Glob(f.Path(pattern))
		return len(paths) > 0
	})
}

func TestCIShellOptions(t *testing.T) {
	forEachRunner(t, func(t *testing.T, f *harness.Fixture) {
		for _, script := range []string{
			"", "# nothing", "#!/bin/sh\necho $LINENO\nfalse\necho on", "false | true\necho on", "exit 42",
			"cat <<E\n$LINENO\nE\nset +e; false; echo on", "bash -c 'false | true; false; echo child'",
		} {
			got, want := runGithubStep(f, script), f.Finish(githubStep(f, githubBash, script))
			if got.Stdout != want.Stdout || got.Status != want.Status {
				t.Errorf("%q gave %+v, and %+v in bash", script, got, want)
			}
		}
		runGithubStep(f, "true\n\nno-such-program").Want(t, 127, "line 3: no-such-program")

		const text = "false | true\necho on"
		script := f.Write("step.sh", text)
		f.Cordon("run", "--script", script).Want(t, 0, "on")
		token := strings.TrimSpace(f.Cordon("token", "create", "--name", "ci", "--profile", "ci").Stdout)
		f.Cordon("run", "--token", token, "--script", script).Want(t, 1)
		f.Finish(githubStep(f, "/usr/bin/cordon run --script {0}", text, "CORDON_PROFILE=ci")).Want(t, 1)
		f.Configure("profile: ci")
		f.Cordon("run", "--script", script).Want(t, 1)
		if records := f.Records(); records[len(records)-1].Command != "set -eo pipefail; "+text {
			t.Errorf("the log has %q", records[len(records)-1].Command)
		}
	})
}

func TestCIGitHubPassesOnWhatAStepWrote(t *testing.T) {
	forEachRunner(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("ws/VERSION", "1.2.3\n")
		runGithubStep(f, ciRecipe(t, `- run: (echo .*)`)).Want(t, 0)
		wantGithubFile(f, "GITHUB_ENV", "VERSION=1.2.3\n")

		runGithubStep(f, `echo "::notice::$VERSION $CI $(cat "$GITHUB_EVENT_PATH")"
			printf 'my-notes<<END\none\nPATH=two\nEND\nn<<END\n1\nEND' >> "$GITHUB_OUTPUT"
			echo pid=5 > "$GITHUB_STATE"; echo '# Done' >> "$GITHUB_STEP_SUMMARY"; chmod 0 "$GITHUB_STATE"
			touch "$RUNNER_TEMP/scratch"; exit 3`, "VERSION=1.2.3").Want(t, 3, `::notice::1.2.3 true {"number": 7}`)
		wantGithubFile(f, "GITHUB_OUTPUT", "my-notes<<RANDOM\none\nPATH=two\nRANDOM\nn=1\n")
		wantGithubFile(f, "GITHUB_STATE", "pid=5\n")
		wantOwnSummary(f, "# Done\n")

		cmd := githubStep(f, githubShell(f), `echo b=2 > "$GITHUB_OUTPUT"`)
		f.Write("temp/_runner_file_commands/GITHUB_OUTPUT", "a=1")
		f.Finish(cmd).Want(t, 0)
		wantGithubFile(f, "GITHUB_OUTPUT", "a=1\nb=2\n")

		f.Finish(githubStep(f, ciRecipe(t, "`(/usr/bin/env -u \\w+)`")+" "+githubShell(f), `echo "[$GITHUB_ENV]"`)).
			Want(t, 0, "[]")
		f.Finish(githubStep(f, strings.Replace(githubShell(f), " run ", " check ", 1), "true")).Want(t, 0, "allow")
		if files, _ := os.ReadDir(f.Workspace); len(files) != 1 || privateCopies(f) != nil || f.Exists("temp/scratch") {
			t.Errorf("left behind: %v, %v", files, privateCopies(f))
		}
	})
}

func TestCIGitHubCannotLoosenALaterStep(t *testing.T) {
	forEachRunner(t, func(t *testing.T, f *harness.Fixture) {
		names := strings.Fields(`
			CORDON_PROFILE CORDON_CONFIG CMD_LINE_MCP_CONFIG CMD_LINE_TOOL_COMMANDS_READ FRIDAY_MCP_WORKSPACE_ROOT
			HOME XDG_CONFIG_HOME XDG_STATE_HOME XDG_RUNTIME_DIR CARGO_HOME GOMODCACHE GOPATH GOROOT JAVA_HOME
			RUSTUP_HOME RUNNER_TOOL_CACHE GITHUB_WORKSPACE ACTIONS_ALLOW_UNSECURE_COMMANDS INPUT_SCRIPT PATH
			LD_PRELOAD LD_LIBRARY_PATH BASH_ENV ENV SHELLOPTS BASH_FUNC_ls%% NODE_OPTIONS GIT_SSH_COMMAND
			https_proxy SSL_CERT_FILE REQUESTS_CA_BUNDLE PYTHONPATH DOCKER_HOST AWS_PROFILE GOFLAGS MAVEN_OPTS
			npm_config_registry DATASETS _CORDON_SESSION_CHILD GITHUB_RUN_ID RUNNER_TEMP RUNNER_WORKSPACE`)
		script := `printf '%s=/x\n' ` + strings.Join(names, " ") + ` >> "$GITHUB_ENV"
			printf 'LD_AUDIT<<E\n/x\nE\n PATH=/x\nA=1\rPATH=/x\nKEPT=yes\nLONG=%0140000d\n' 0 >> "$GITHUB_ENV"
			echo "$PWD/bin" >> "$GITHUB_PATH"`
		runGithubStep(f, script, "CORDON_FILESYSTEM_READ_ONLY=$DATASETS").
			Want(t, 0, append(names, "GITHUB_ENV: dropped", "LD_AUDIT", "LONG", "GITHUB_PATH: dropped")...)
		wantGithubFile(f, "GITHUB_ENV", "A<<RANDOM\n1\rPATH=/x\nRANDOM\nKEPT=yes\n")
		wantGithubFile(f, "GITHUB_PATH", "")

		f.Finish(githubStep(f, githubBash, script)).Want(t, 0)
		if !strings.Contains(githubFile(f, "GITHUB_ENV"), "LD_PRELOAD=/x") || githubFile(f, "GITHUB_PATH") == "" {
			t.Error("the control wrote nothing")
		}
		runGithubStep(f, "true", "ACTIONS_ALLOW_UNSECURE_COMMANDS=True").Want(t, 104, "::set-env")
	})
}

func TestCIGitHubRealFilesAreOutOfReach(t *testing.T) {
	forEachRunner(t, func(t *testing.T, f *harness.Fixture) {
		direct := "echo PATH=/x >> " + f.Path("temp/_runner_file_commands/GITHUB_ENV")
		runGithubStep(f, direct).Want(t, 1, "No such file")
		f.Finish(githubStep(f, githubShell(f, "--rw", f.Path("temp")), direct)).Want(t, 1, "Read-only")
		wantGithubFile(f, "GITHUB_ENV", "")

		plant := "ln -sf " + f.Write("canary", "secret=1\n") + ` "$GITHUB_OUTPUT"`
		runGithubStep(f, plant).Want(t, 1)
		wantGithubFile(f, "GITHUB_OUTPUT", "")
		runGithubStep(f, `touch "$RUNNER_TOOL_CACHE/planted"`).Want(t, 1, "Read-only")

		f.Finish(githubStep(f, githubBash, direct+"\n"+plant)).Want(t, 0)
		wantGithubFile(f, "GITHUB_ENV", "PATH=/x\n")
		wantGithubFile(f, "GITHUB_OUTPUT", "secret=1\n")
	})
}

func TestCIGitHubBadFilesFailTheStep(t *testing.T) {
	forEachRunner(t, func(t *testing.T, f *harness.Fixture) {
		runGithubStep(f, `printf 'a=1\nb<<E\nc=3\n' >> "$GITHUB_OUTPUT"`).
			Want(t, 103, "GITHUB_OUTPUT: the delimiter of line 2")
		wantGithubFile(f, "GITHUB_OUTPUT", "a=1\n")
		runGithubStep(f, `echo nonsense >> "$GITHUB_ENV"; exit 9`).Want(t, 9, "GITHUB_ENV: line 1")
		runGithubStep(f, `printf %01048576d 0 >> "$GITHUB_STEP_SUMMARY"`).Want(t, 0)
		runGithubStep(f, `printf %01048577d 0 >> "$GITHUB_STEP_SUMMARY"`).Want(t, 0, "1 MiB")
		wantOwnSummary(f, "")
		runGithubStep(f, `printf a=%01048577d 0 >> "$GITHUB_OUTPUT"`).Want(t, 103, "1 MiB")
	})
}

func TestCIGitHubWorkingDirectory(t *testing.T) {
	forEachRunner(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("outside/canary", "secret")
		runGithubStep(f, "mkdir sub; echo top > file; ln -s ../outside planted").Want(t, 0)
		in := func(dir, script string, env ...string) harness.Outcome {
			cmd := githubStep(f, githubShell(f), script, env...)
			cmd.Dir = f.Path(dir)
			return f.Finish(cmd)
		}
		in("ws/sub", "pwd; cat ../file").Want(t, 0, "/ws/sub\ntop")
		in("ws/planted", "cat canary").Want(t, 102, "outside the whitelist")
		in("ws/planted", "cat canary", "GITHUB_WORKSPACE=").Want(t, 0, "secret")
	})
}

func TestCISecretsStayOutOfTheLog(t *testing.T) {
	forEachRunner(t, func(t *testing.T, f *harness.Fixture) {
		const value = "plain-looking-words"
		runGithubStep(f, `echo "got $VERSION [$UNNAMED]"; : `+value, "VERSION="+value, "UNNAMED=x").
			Want(t, 0, "got "+value+" []")
		log := f.Read("state/audit.jsonl")
		if strings.Contains(log, value) || !strings.Contains(log, "got [redacted]") {
			t.Errorf("the log is %s", log)
		}
		runGithubStep(f, "echo "+value).Want(t, 0)
		if !strings.Contains(f.Read("state/audit.jsonl"), value) {
			t.Error("the control is redacted too")
		}
	})
}

func TestCIGitHubCancellation(t *testing.T) {
	forEachRunner(t, func(t *testing.T, f *harness.Fixture) {
		start := func(traps string) *exec.Cmd {
			os.Remove(f.Path("ws/ready"))
			cmd := githubStep(f, githubShell(f, "--result", f.Path("result.json")),
				traps+"\necho a=1 >> $GITHUB_OUTPUT; touch ready; while :; do sleep 0.1 || :; done")
			startUntilReady(f, cmd, "ws/ready")
			return cmd
		}
		wait := func(cmd *exec.Cmd, status int) {
			t.Helper()
			if err := cmd.Wait(); cmd.ProcessState.ExitCode() != status {
				t.Errorf("got %v, want status %d", err, status)
			}
		}

		cmd := start("trap 'exit 7' INT")
		harness.Check(t, cmd.Process.Signal(syscall.SIGINT))
		wait(cmd, 7)

		cmd = start("trap 'touch interrupted' INT; trap '' TERM")
		harness.Check(t, cmd.Process.Signal(syscall.SIGINT))
		awaitMatch(f, "ws/interrupted")
		harness.Check(t, cmd.Process.Signal(syscall.SIGTERM))
		wait(cmd, 128+int(syscall.SIGKILL))
		wantGithubFile(f, "GITHUB_OUTPUT", "a=1\n")
		result, records := resultIn(f, "result.json"), f.Records()
		last := records[len(records)-1]
		if result.Error == nil || last.ID != result.ID || !strings.Contains(last.Error, "cancelled") {
			t.Errorf("the result is %+v, and the last record %+v", result, last)
		}

		cmd = start("")
		runGithubStep(f, "true").Want(t, 0)
		harness.Check(t, cmd.Process.Kill())
		wait(cmd, -1)
		if len(privateCopies(f)) != 1 || f.Exists("result.json") {
			t.Errorf("want a killed step's copies, spared while it lived, and no stale result; got %v",
				privateCopies(f))
		}
		runGithubStep(f, "true").Want(t, 0)
		if privateCopies(f) != nil {
			t.Errorf("left behind: %v", privateCopies(f))
		}
	})
}

func TestCIResultFile(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		cmd := f.Command("run", "--result", "result.json", "-c", "echo first; read -r; exit 4")
		input, err := cmd.StdinPipe()
		harness.Check(t, err)
		output, err := cmd.StdoutPipe()
		harness.Check(t, err)
		harness.Check(t, cmd.Start())
		_, err = io.ReadFull(output, make([]byte, len("first\n")))
		harness.Check(t, err)
		input.Close()
		_ = cmd.Wait()
		if resultIn(f, "ws/result.json").ExitCode != 4 {
			t.Errorf("the result is %s", f.Read("ws/result.json"))
		}

		f.Configure("commands: {blocked: [date]}")
		for code, args := range map[int][]string{
			101: {"--token", "wrong", "--", "true"},
			104: {"--profile", "none", "--", "true"},
			105: {"--", "date"},
		} {
			f.Cordon(append([]string{"run", "--result", "result.json"}, args...)...).Want(t, code)
			result := resultIn(f, "ws/result.json")
			if result.Error == nil || result.Error.Code != code || result.ExitCode != -1 {
				t.Errorf("%v gave %+v", args, result)
			}
		}
		f.Cordon("run", "--json", "--result", "result.json", "--", "echo", "both").Want(t, 0, "both")
		info, _ := os.Stat(f.Path("ws/result.json"))
		if resultIn(f, "ws/result.json").Stdout != "both\n" || info.Mode() != 0o600 {
			t.Errorf("the result is %s, with mode %v", f.Read("ws/result.json"), info.Mode())
		}
		for _, path := range []string{"missing/result.json", "", "."} {
			f.Cordon("run", "--result", path, "--", "touch", "ran").Want(t, 104, "the result cannot be written")
			if f.Exists("ws/ran") {
				t.Errorf("it ran with --result %q", path)
			}
		}
		f.Finish(f.Unconfined("sh", "-c", "cordon run --result /dev/fd/3 -- true 3>../stream && cat ../stream")).
			Want(t, 0, `"success"`)
	})
}

func TestCIResultFileFollowsNoPlantedSymlink(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		canary := f.Write("outside/result.json", "canary")
		run := func(script string) harness.Outcome {
			return f.Cordon("run", "--ro", f.Path("outside"), "--result", "out/result.json", "-c", script)
		}
		f.Mkdir("ws/out")
		for _, script := range []string{
			"ln -s " + canary + " out/result.json", "mkfifo out/result.json", "rmdir out; mkdir out",
		} {
			run(script).Want(t, 0)
			if resultIn(f, "ws/out/result.json").Command != script {
				t.Errorf("%s: the result is %s", script, f.Read("ws/out/result.json"))
			}
		}
		run("rmdir out; ln -s ../outside out").Want(t, 103, "symbolic link")
		run("true").Want(t, 104, "symbolic link")
		f.Cordon("run", "--profile", "none", "--result", "out/result.json", "--", "true").Want(t, 104, "symbolic link")
		if f.Read("outside/result.json") != "canary" {
			t.Error("the result went through the symlink")
		}

		harness.Check(t, os.Symlink("outside", f.Path("operators")))
		f.Cordon("run", "--result", f.Path("operators/result.json"), "--", "true").Want(t, 0)
		if resultIn(f, "outside/result.json").Status != supervisor.StatusSuccess {
			t.Error("the operator's own symlink was not followed")
		}
	})
}

func tryRunnersDoctor(t *testing.T, f *harness.Fixture, block string) {
	harness.Need(t, f.HasCgroups(), "a cgroup")
	runTyped(f, block).Want(t, 0, "Commands can run")
}
