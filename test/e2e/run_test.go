package e2e

import (
	"bufio"
	"encoding/base64"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
	"github.com/cordon/cordon/test/internal/harness"
)

func TestRunGoTestInARealProject(t *testing.T) {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	harness.Check(t, err)
	goRoot := strings.TrimSpace(string(root))
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Env = append(f.Env, "GOROOT="+goRoot, "PATH="+goRoot+"/bin:/usr/bin:/bin")
		f.Write("ws/go.mod", "module example.test/sum\n\ngo 1.22\n")
		f.Write("ws/sum.go", "package sum\n\nfunc Sum(a, b int) int { return a + b }\n")
		f.Write("ws/sum_test.go",
			"package sum\n\nimport \"testing\"\n\nfunc TestSum(t *testing.T) {\n\tif Sum(1, 2) != 3 {\n\t\tt.Fail()\n"+
				"\t}\n}\n")
		f.Cordon("run", "--", "go", "test", "./...").Want(t, 0, "ok  \texample.test/sum")
		f.Cordon("run", "--", "go", "test", "./...").Want(t, 0, "(cached)")
		if entries, _ := os.ReadDir(f.Home); len(entries) > 0 {
			t.Errorf("the real home now has %v", entries)
		}
	})
}

func TestRunGitCommit(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("home/.gitconfig",
			"[user]\n\tname = \"Test Author\" ; note\n\temail = author@example.test\n[http]\n\textraheader = hunter2\n")
		o := f.Cordon("run", "-c", "git init -q . && echo a > a && git add a && git commit -qm first && "+
			"git log --format='%an <%ae>'; git config -l")
		o.Want(t, 0, "Test Author <author@example.test>")
		if strings.Contains(o.Stdout, "hunter2") {
			t.Error("more than the author's name was passed in")
		}
	})
}

func TestRunRefusesADestructiveScriptWhole(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		// If these commands ran, they could reach only the fixture's temporary workspace.
		f.Write("ws/precious", "kept")
		for _, flags := range [][]string{nil, {"--yes"}} {
			o := f.Cordon(append(append([]string{"run"}, flags...), "-c", "echo hi; rm -rf ./*")...).
				Want(t, 105, "DESTRUCTIVE.RM_CURRENT_DIR")
			if o.Stdout != "" || !f.Exists("ws/precious") {
				t.Errorf("something ran: %+v", o)
			}
		}
	})
}

func TestRunPassesBytesThrough(t *testing.T) {
	data := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(data)
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		if o := f.CordonWithInput(string(data), "run", "--", "cat"); o.Stdout != string(data) || o.Status != 0 {
			t.Errorf("%d bytes went in and %d came out, status %d", len(data), len(o.Stdout), o.Status)
		}
		odd := []string{"", "a b", "$HOME", "*", "\xff\n", "--json"}
		got := f.Cordon(append([]string{"run", "printf", "[%s]"}, odd...)...).Stdout
		if got != "["+strings.Join(odd, "][")+"]" {
			t.Errorf("the arguments arrived as %q", got)
		}
		o := f.Cordon("run", "-c", "echo out > /dev/stdout; echo err > /dev/stderr")
		if o.Stdout != "out\n" || !strings.HasPrefix(o.Stderr, "err\n") {
			t.Errorf("%+v", o)
		}
		merged, err := f.Command("run", "-c", "for i in {1..200}; do echo o; echo e >&2; done").CombinedOutput()
		if err != nil || !strings.HasPrefix(string(merged), strings.Repeat("o\ne\n", 200)) {
			t.Errorf("2>&1 lost the order (%v): %q", err, merged)
		}
		result := f.Result("-c", `printf 'a\xff'`)
		if result.StdoutBase64 != base64.StdEncoding.EncodeToString([]byte("a\xff")) {
			t.Errorf("JSON lost a byte: %+v", result)
		}
	})
}

func TestRunExitStatus(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Cordon("run", "-c", "exit 42").Want(t, 42)
		f.Cordon("run", "-c", "kill -SEGV $$").Want(t, 139)
		result := f.Result("-c", "kill -USR1 $$")
		if result.Signal != "SIGUSR1" || result.Status != supervisor.StatusError || result.Error != nil {
			t.Errorf("%+v", result)
		}
		// A reader that goes away is a SIGPIPE for the command, as it is outside.
		f.Finish(f.Unconfined("bash", "-c", `cordon run -- yes | head -1; exit ${PIPESTATUS[0]}`)).Want(t, 141, "y\n")
	})
}

func TestRunForwardsSignals(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		cmd := f.Command("run", "-c", `for s in HUP INT QUIT USR1 USR2; do trap "echo $s" $s; done; `+
			`trap 'exit 7' TERM; echo ready; while :; do sleep 0.05; done`)
		stdout, err := cmd.StdoutPipe()
		harness.Check(t, err)
		harness.Check(t, cmd.Start())
		lines := bufio.NewScanner(stdout)
		lines.Scan()
		for _, sig := range []struct {
			name   string
			number syscall.Signal
		}{{"INT", syscall.SIGINT}, {"QUIT", syscall.SIGQUIT}, {"USR1", syscall.SIGUSR1}, {"USR2", syscall.SIGUSR2}} {
			harness.Check(t, cmd.Process.Signal(sig.number))
			lines.Scan()
			if lines.Text() != sig.name {
				t.Errorf("sent %s, and the command got %q", sig.name, lines.Text())
			}
		}
		harness.Check(t, cmd.Process.Signal(syscall.SIGTERM))
		_ = cmd.Wait()
		if cmd.ProcessState.ExitCode() != 7 {
			t.Errorf("the trap's status was lost: %v", cmd.ProcessState)
		}
	})
}

func TestRunInheritsWhatAShellWould(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		const prelude, script = "umask 077; ulimit -Sn 1000; ", `umask; ulimit -Sn; pwd; id -u; ` +
			`grep -E '^Sig(Blk|Ign)' /proc/self/status; echo $0 $#`
		inside := f.Finish(f.Unconfined("bash", "-c", prelude+`exec cordon run -c "$0"`, script))
		if want := "0077\n1000\n" + f.Workspace + "\n"; !strings.HasPrefix(inside.Stdout, want) ||
			!strings.HasSuffix(inside.Stdout, "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\nbash 0\n") {
			t.Errorf("%+v", inside)
		}
	})
}

func TestRunLongScript(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	body := strings.Repeat("0123456789 'é' \"$x\" \\\n", 40_000)
	script := "cat <<'END'\n" + body + "END\necho $# $LINENO"
	if o := f.Cordon("run", "--script", f.Write("long.sh", script)); o.Stdout != body+"0 40003\n" {
		t.Errorf("a script of %d bytes gave %d, ending %q: %s", len(script), len(o.Stdout),
			o.Stdout[max(len(o.Stdout)-20, 0):], o.Stderr)
	}
	f.Cordon("run", "--yes", "--script", f.Write("longer.sh", script+script)).Want(t, 105, "limit of 1 MiB")
}

func TestRunBadInput(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	f.Write("ws/data", "")
	typo := f.Write("typo.yaml", "profile: workspace\nlimits:\n  memroy: 1G\n")
	for _, test := range []struct {
		args   []string
		status int
		text   string
	}{
		{[]string{"-c", " "}, 105, "the command is empty"},
		{[]string{"--", ""}, 105, "the command is empty"},
		{[]string{"--yes", "--script", f.Write("nul.sh", "touch ran\x00")}, 105, "NUL byte"},
		{[]string{"-c", "touch ran; if"}, 105, "could not be vetted"},
		{[]string{"--", "no-such-program"}, 127, "no-such-program: no such program"},
		{[]string{"--", "\x1b[2Jx"}, 127, `\x1b[2Jx: no such program`},
		{[]string{"--", "./data"}, 126, "permission denied"},
		{[]string{"--cwd", "missing", "touch", "ran"}, 102, "cannot enter the directory " + f.Path("ws/missing")},
		{[]string{"--workspace", "missing", "touch", "ran"}, 104, f.Path("ws/missing") + " does not exist"},
		{[]string{"--workspace", "data", "touch", "ran"}, 104, "is not a directory"},
		{[]string{"--workspace", "/", "true"}, 104, "/ cannot be mounted"},
		{[]string{"--ro", "missing", "touch", "ran"}, 104, "--ro: "},
		{[]string{
			"--config", typo, "touch", "ran",
		}, 104, typo + `:3: unknown key "limits.memroy"; did you mean "limits.memory"?`},
		{[]string{"--config", "missing.yaml", "touch", "ran"}, 104, "missing.yaml"},
		{[]string{"--script", "missing.sh"}, 104, "missing.sh"},
		{[]string{"--profile", "lax", "touch", "ran"}, 104, "not one of workspace, readonly, strict, ci"},
		{[]string{"--memory", "lots", "touch", "ran"}, 104, "not a size"},
		{[]string{"--memory", "256", "touch", "ran"}, 104, "give a unit"},
		{[]string{"--pids", "-1", "touch", "ran"}, 104, "--pids"},
		{[]string{"--timeout", "soon", "touch", "ran"}, 104, "not a duration"},
		{[]string{"-c", "touch ran", "touch", "ran"}, 104, "exactly one of"},
		{nil, 104, "exactly one of"},
	} {
		o := f.Cordon(append([]string{"run"}, test.args...)...).Want(t, test.status, test.text)
		if strings.Contains(o.Stderr, "\x1b") {
			t.Errorf("a control character reached the terminal: %q", o.Stderr)
		}
		if f.Exists("ws/ran") {
			t.Fatalf("%q ran", test.args)
		}
	}
	for _, dir := range []string{"/", f.Home, f.Dir, "/etc"} {
		cmd := f.Command("run", "--", "true")
		cmd.Dir = dir
		f.Finish(cmd).Want(t, 104, "--workspace")
	}
}

func TestRunAsksAndYesAnswers(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		const flagged = "touch ran; git reset --hard"
		result := f.Result("-c", flagged)
		if result.Status != supervisor.StatusApprovalRequired || result.Error.Code != 105 ||
			result.Vet.Findings[0].RuleID != "GIT.RESET_HARD" || f.Exists("ws/ran") {
			t.Errorf("%+v", result)
		}
		f.Cordon("run", "--yes", "-c", flagged).Want(t, 128, "not a git repository")

		other := filepath.Dir(f.Write("other/file", "there"))
		f.Cordon("run", "--cwd", other, "cat", "file").Want(t, 102, "approval required", "outside the whitelist")
		f.Cordon("run", "--yes", "--cwd", other, "cat", "file").Want(t, 0, "there")
		f.Cordon("run", "--yes", "--cwd", "/etc", "true").Want(t, 102, "cannot be approved")
		f.Configure("security: {directory_mode: strict}")
		f.Cordon("run", "--yes", "--cwd", other, "cat", "file").Want(t, 102, "directory_mode is strict")
	})
}

func TestRunStrictProfile(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Configure("profile: strict\nlimits: {enforce: best_effort}\ncommands: {read: [ls, perl], blocked: [chmod]}")
		f.Cordon("run", "-c", "cd . && timeout 5 ls").Want(t, 0)
		f.Cordon("run", "--yes", "-c", "ls; make").Want(t, 105, `no command list has "make"`)
		f.Cordon("run", "--yes", "-c", "ls | env /bin/chmod 600 x").Want(t, 105, `commands.blocked forbids "chmod"`)
		f.Cordon("run", "-c", "ls > listing").Want(t, 105, "write commands need approval")
		f.Cordon("run", "--yes", "-c", "ls > listing").Want(t, 0)
		// If a command is listed as reading but writes, the read-only mount stops it.
		f.Cordon("run", "--yes", "--", "perl", "-e", `mkdir "made" or print $!`).Want(t, 0, "Read-only file system")
	})
}

func TestCheckRunsNothing(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	f.Cordon("check", "--memory", "1G", "--", "touch", "ran").
		Want(t, 0, "decision    allow", "writable    "+f.Workspace, "read-only   /usr", "memory 1G")
	explanation := harness.Decode[supervisor.Explanation](t,
		f.Cordon("check", "--json", "-c", "touch ran; git push --force").Want(t, 105).Stdout)
	if explanation.Decision != "ask" || explanation.Vet.Verdict != "review" || f.Exists("ws/ran") ||
		!slices.ContainsFunc(explanation.Needs, func(n policy.Need) bool { return n.About == "command" }) {
		t.Errorf("%+v", explanation)
	}
}

func TestRunLeavesUnreadInputInAFile(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	list := f.Write("list", "one\ntwo\nthree\nfour\n")
	loop := `while read -r a; do cordon run -c 'read -r b; echo $b' 2>/dev/null; echo "after $a"; done < ` + list
	f.Finish(f.Unconfined("bash", "-c", loop)).Want(t, 0, "two\nafter one\nfour\nafter three\n")
}

func TestRunSplicesALongStreamWhole(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		const script = "seq 3000000"
		want := f.OnHost(script + " | md5sum")
		if got := f.OnHost("cordon run -c '" + script + "' | md5sum"); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		records := f.Records()
		sample := records[len(records)-1].Output
		if sample[0] != "1" || sample[len(sample)-1] != "3000000" || sample[len(sample)-2] != "2999999" {
			t.Errorf("the log has %q", sample)
		}
		// A reader that goes away ends the command as it would outside, and one that stalls does not hold up a timeout.
		got := f.OnHost(`cordon run -- yes | head -c 5000000 | wc -c; echo ${PIPESTATUS[0]}
			{ cordon run --timeout 1s -- yes || echo $? > status; } | { head -c 5000000 >/dev/null
			until [ -s status ]; do sleep 0.05; done; }; cat status`)
		if got != "5000000\n141\n124\n" {
			t.Errorf("got %q", got)
		}
	})
}
