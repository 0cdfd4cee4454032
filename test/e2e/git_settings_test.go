package e2e

import (
	"strings"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

const refusingHook = "#!/bin/sh\necho refused by the hook >&2\nexit 1\n"

// sameAsOnHost runs a script in plain bash and then inside, and returns its output.
func sameAsOnHost(t *testing.T, f *harness.Fixture, script string) string {
	t.Helper()
	plain := f.Finish(f.Unconfined("bash", "-ec", script)).Want(t, 0)
	plain.WantEqual(t, script, harness.OutcomeOf(t, f.Result("--", "bash", "-ec", script)))
	return plain.Stdout
}

func TestGitEvaluatesEveryFormOfIncludeIf(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.MakeRepository()
		f.OnHost(`for name in plain Upper relative glob-1 dotted remote main; do git clone -q . $name; done
			git -C remote remote set-url origin https://git.example.test/team/app; git -C main worktree add -q ../linked`)
		config := "[user]\nname = A\nemail = default@\n"
		for name, condition := range map[string]string{
			"case": "gitdir/i:" + f.Workspace + "/upper/", "relative": "gitdir:relative/", "glob": "gitdir:**/glob-[0-9]/",
			"dotted": "gitdir:./ws/dotted/", "remote": "hasconfig:remote.*.url:https://git.example.test/**",
			"main": "gitdir:" + f.Workspace + "/main/", "branch": "onbranch:release/",
		} {
			config += "[includeIf \"" + condition + "\"]\npath = parts/" + name + "\n"
			f.Write("parts/"+name, "[user]\nemail = "+name+"@\n[http]\nextraHeader = canary\n")
		}
		f.Write("outer", config)
		f.Write("home/.gitconfig", "[include]\npath = ../outer\n")
		got := sameAsOnHost(t, f, `for name in plain Upper relative glob-1 dotted remote linked; do
				git -C $name config user.email; done
			git switch -qC release/1; git config user.email; git switch -q main; git config user.email`)
		if want := "default@ case@ relative@ glob@ dotted@ remote@ main@ branch@ default@"; strings.Join(strings.Fields(got), " ") != want {
			t.Errorf("got %q, want %s", got, want)
		}
		f.Cordon("run", "-c", "grep -h canary /etc/git*").Want(t, 1)
	})
}

func TestGitHasTheGlobalIgnoreAndAttributesFiles(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.MakeRepository()
		f.Env = append(f.Env, "XDG_CONFIG_HOME="+f.Path("xdg"))
		f.Write("xdg/git/ignore", "*.usual\n")
		f.Write("xdg/git/attributes", "*.txt eol=crlf\n")
		f.Write("xdg/git/config", "[includeIf \"onbranch:other\"]\npath = other\n")
		f.Write("xdg/git/other", "[core]\nexcludesFile = ~/other-ignores\n")
		f.Write("home/other-ignores", "*.other")
		f.OnHost("touch a.usual a.other")
		got := sameAsOnHost(t, f, "git check-attr eol a.txt; git status -s; git switch -qC other; git status -s; git switch -q main")
		if got != "a.txt: eol: crlf\n?? a.other\n?? a.usual\n" {
			t.Errorf("got %q", got)
		}
		// A masked file is ignored whichever file git uses.
		f.Write("ws/.env", "canary")
		if o := f.Cordon("run", "-c", "git switch -q other; git status -s").Want(t, 0); o.Stdout != "?? a.usual\n" {
			t.Errorf("got %q", o.Stdout)
		}
	})
}

func TestGitNeverStagesPastAGlobalFilter(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.MakeRepository()
		program := f.WriteProgram("tools/scrub", "#!/bin/sh\ntr a-z A-Z\n")
		f.Write("home/.config/git/config", "[filter \"upper\"]\nclean = tr a-z A-Z\n"+
			"[filter \"unmounted\"]\nclean = "+program+"\nrequired = false\n"+
			"[filter \"secret\"]\nclean = API_TOKEN=canary-0123456789 tr a-z A-Z\n")
		f.Write("ws/.gitattributes", "upper filter=upper\nunmounted filter=unmounted\nsecret filter=secret\n")
		f.OnHost("echo text | tee upper unmounted secret")
		stage := func(name string, flags ...string) harness.Outcome {
			f.OnHost("git reset -q")
			script := "git add " + name + " && rm " + name + " && git show :" + name + " && git checkout -q " + name
			defer f.Write("ws/"+name, "text\n")
			return f.Cordon(append(append([]string{"run"}, flags...), "-c", script)...)
		}
		stage("upper").Want(t, 0, "TEXT")
		stage("unmounted").Want(t, 128, "--ro "+f.Path("tools"))
		stage("unmounted", "--ro", f.Path("tools")).Want(t, 0, "TEXT")
		stage("secret").Want(t, 128, "seems to hold a secret")
		f.Cordon("run", "-c", "grep -h canary /etc/git*").Want(t, 1)

		f.Configure("environment: {ignore_settings: [git_programs]}")
		stage("upper").Want(t, 0, "text")
	})
}

func TestGitRunsAHookOrSaysThatItWasSkipped(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		const commit, elsewhere = "git commit -q --allow-empty -m x", "git init -q ../main; cd ../main; " +
			"git commit -qm a --allow-empty; git worktree add -q ../ws; "
		for name, c := range map[string]struct{ setup, dir, script string }{
			"global": {"git init -q; git config --global core.hooksPath '~/hooks'", "home/hooks", commit},
			"conditional, from a script": {`git init -q; git config -f ~/more core.hooksPath ~/hooks
				git config --global includeIf.gitdir:ws/.path more; echo '` + commit + `' > save`, "home/hooks", "sh save"},
			"global, by a symlink": {"git init -q; ln -s dotfiles ~/linked; git config --global core.hooksPath ~/linked",
				"home/dotfiles", commit},
			"linked into the main checkout": {elsewhere + "ln -s ../../scripts/pre-commit .git/hooks", "main/scripts", commit},
			"in the main checkout":          {elsewhere + "git config core.hooksPath $PWD/hooks", "main/hooks", commit},
		} {
			f := harness.NewFixture(t, f.Caller)
			f.Write("home/.gitconfig", "[user]\nname = A\nemail = a@example.test\n")
			f.OnHost(c.setup)
			f.WriteProgram(c.dir+"/pre-commit", refusingHook)
			f.Finish(f.Unconfined("bash", "-c", c.script)).Want(t, 1, "refused by the hook")

			hints := harness.Causes(f.Result("-c", c.script))
			_, dir, found := strings.Cut(hints, "--ro ")
			if !found || !strings.Contains(hints, "pre-commit hook") {
				t.Errorf("%s: the hints are %q", name, hints)
				continue
			}
			dir, _, _ = strings.Cut(dir, ",")
			o := f.Cordon("run", "--ro", dir, "-c", c.script).Want(t, 1, "refused by the hook")
			if strings.Contains(o.Stderr, "skips") {
				t.Errorf("%s: a hook that ran is said to be skipped: %s", name, o.Stderr)
			}
		}
	})
}

func TestGitBlamesNoHookThatTheHostWouldNotRun(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.MakeRepository()
		f.WriteProgram("home/hooks/pre-commit", refusingHook)
		f.Write("home/work", "[core]\nhooksPath = ~/hooks\n")
		f.Write("home/.config/git/config", "[includeIf \"gitdir:~/elsewhere/\"]\npath = ~/work\n")
		sameAsOnHost(t, f, "git commit -q --allow-empty -m x")

		// A relative directory lies in the working tree, and so needs no mount.
		f.WriteProgram("ws/checks/pre-commit", refusingHook)
		f.OnHost("git config --global core.hooksPath checks")
		sameAsOnHost(t, f, "! git commit -q --allow-empty -m x")
	})
}

func TestGitNamesTheMountForPartsOfARepositoryThatLieElsewhere(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		for _, c := range []struct{ clone, flag, dir string }{
			{"--shared", "--ro", "base/.git/objects"}, {"--separate-git-dir ../store", "--rw", "store"},
		} {
			f := harness.NewFixture(t, f.Caller)
			f.MakeRepository()
			f.OnHost("mkdir ../base; mv .git file ../base; git clone -q " + c.clone + " ../base .")
			const script = "git commit -q --allow-empty -m second && git log --format=%s"
			result := f.Result("-c", script)
			harness.WantHint(t, result, c.flag+" "+f.Path(c.dir))
			if result.ExitCode == 0 {
				t.Errorf("%s: a file in the workspace had %s mounted", c.clone, c.dir)
			}
			harness.OutcomeOf(t, f.Result(c.flag, f.Path(c.dir), "-c", script)).Want(t, 0, "second\nfirst\n")
		}

		// A planted name gets no hint unless a repository is there.
		f.Write("private/key", "canary")
		f.Write("ws/.git", "gitdir: "+f.Path("private"))
		harness.OutcomeOf(t, f.Result("--", "git", "status")).Want(t, 128)
	})
}

// A git that was built for another prefix reads the system's settings there, unless GIT_CONFIG_SYSTEM names a file. The
// wrapper here gives the system's git that one difference.
func TestGitFromAnotherPrefix(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.MakeRepository()
		system := f.Write("prefix/etc/gitconfig", "[merge]\nconflictStyle = diff3\n")
		f.WriteProgram("prefix/bin/git", "#!/bin/sh\nGIT_CONFIG_SYSTEM=${GIT_CONFIG_SYSTEM-"+system+"} exec /usr/bin/git \"$@\"\n")
		f.PrependPath(f.Path("prefix/bin"))
		f.Cordon("run", "--ro", f.Path("prefix"), "-c", "git config user.name; git config merge.conflictStyle").
			Want(t, 0, "Ada\ndiff3\n")
	})
}

func TestAGlobalGitConfigurationThatCannotBeParsedStopsTheCommand(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		file := f.Write("home/.gitconfig", "[user]\nname = A\n[core\n")
		f.Cordon("run", "--", "touch", "ran").Want(t, 103, file+", line 3")
		if f.Exists("ws/ran") {
			t.Error("the command ran")
		}
	})
}
