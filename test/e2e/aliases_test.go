package e2e

import (
	"fmt"
	"os"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

// whereAmI prints the current directory's names, and uses the logical one.
const whereAmI = `pwd -L; pwd -P; cat "$PWD/file"; cd "$PWD" && ls`

func TestProjectHasThePathThatTheUserReachedItBy(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("ws/file", "top\n")
		f.Write("ws/sub/file", "beneath\n")
		// In the sandbox these lie in /tmp, in the private home, and behind the symlink /var/tmp.
		elsewhere := harness.NewFixtureIn(t, "/var/tmp", f.Caller)
		for _, alias := range []string{f.Path("alias"), f.Path("home/project"), elsewhere.Path("project")} {
			harness.Check(t, os.Symlink(f.Workspace, alias))
			top, beneath := f.OnHost("cd "+alias+"; "+whereAmI), f.OnHost("cd "+alias+"/sub; "+whereAmI)
			// The first row comes first because the private home keeps the symlinks of earlier runs.
			for _, row := range []struct{ command, want string }{
				{"cordon run --cwd " + alias + "/sub", beneath},
				{"cd " + alias + "; cordon run", top},
				{"cd " + alias + "; cordon run --cwd sub", beneath},
				{"cd /; cordon run --workspace " + alias, top},
			} {
				if got := f.OnHost(row.command + " -c '" + whereAmI + "'"); got != row.want {
					t.Errorf("%s\nprints %q\nand not %q", row.command, got, row.want)
				}
			}
		}
		if got := f.OnHost("cd ../alias; cordon run -- printenv PWD"); got != f.Path("alias")+"\n" {
			t.Errorf("a program that no shell starts gets the PWD %q", got)
		}
		if got := f.OnHost(`cd ../alias; cordon run --cwd "$(pwd -P)" -- printenv PWD`); got != f.Workspace+"\n" {
			t.Errorf("the real path gives the PWD %q", got)
		}
	})
}

func TestServerKnowsDirectoriesByTheirOtherPaths(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		// Outside /tmp, the symlinks lie on the sandbox's read-only root.
		f = harness.NewFixtureIn(t, "/var/tmp", f.Caller)
		f.Write("ws/file", "top\n")
		f.Write("ws/.ssh/key", "canary")
		f.Write("data/file", "data\n")
		f.Write("granted/file", "granted\n")
		f.OnHost("cd ..; ln -s ws hop; ln -s hop alias; ln -s data shared; ln -s ws current; ln -s ws unnamed")
		f.Configure("security: {directory_mode: auto}")
		alias := f.Path("alias")
		c := f.Serve("--workspace", alias, "--rw", f.Path("shared"))

		harness.Outcome{Stdout: f.OnHost("cd " + alias + "; " + whereAmI)}.
			WantEqual(t, "the default directory", harness.OutcomeOf(t, c.Bash(whereAmI)))
		c.WantOutput("cat "+f.Path("shared/file"), "data")
		c.CallJSON("read_file", `{"path": %q}`, alias+"/file").Want(t, 0, "top")
		c.CallJSON("read_file", `{"path": %q}`, f.Path("unnamed/file")).Want(t, 0, "top")
		wantRefused(c, `ls "$PWD/.ssh"`, "masked")

		// A call's own directory may go through a symlink that the server has never seen, or that has since changed.
		for _, target := range []string{"ws", "data", "granted"} {
			f.OnHost("ln -sfn " + target + " ../current")
			inside := c.Run("run_bash", harness.Arguments{Command: whereAmI, WorkingDir: f.Path("current")})
			harness.Outcome{Stdout: f.OnHost("cd ../current; " + whereAmI)}.
				WantEqual(t, target, harness.OutcomeOf(t, inside))
		}
	})
}

func TestOtherPathsFollowNoSymlinkOfACommand(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("secret/file", "canary")
		f.Mkdir("other")
		f.Mkdir("links")
		f.OnHost("ln -s ws ../alias; ln -s ../ws ../links/alias; ln -s other ../by-user")
		f.Configure("security: {directory_mode: auto}")
		c := f.Serve("--workspace", f.Path("alias"))
		c.Output(fmt.Sprintf("ln -s %s out; ln -s %s by-command", f.Path("secret"), f.Path("other")))

		// The sandbox resolves the symlink, and has nothing at its target.
		result := c.Run("run_bash", harness.Arguments{Command: "cat file", WorkingDir: f.Path("alias/out")})
		if result.Error == nil || result.Stdout != "" {
			t.Errorf("through a command's symlink: %+v", result)
		}
		control := c.Run("run_bash", harness.Arguments{Command: "cat file", WorkingDir: f.Path("secret")})
		harness.OutcomeOf(t, control).Want(t, 0, "canary")

		// Cordon must not create the next symlink through this one, which lies in the sandbox's private /tmp.
		c.Output("ln -s ws " + f.Path("links"))
		result = c.Run("run_bash", harness.Arguments{Command: "pwd", WorkingDir: f.Path("links/alias")})
		harness.OutcomeOf(t, result).Want(t, 0, f.Workspace)
		if f.Exists("ws/alias") {
			t.Error("a symlink was created in the workspace")
		}

		for link, want := range map[string]string{"ws/by-command": "other", "by-user": "by-user"} {
			if got := f.OnHost("cd " + f.Path(link) + "; cordon run -c pwd"); got != f.Path(want)+"\n" {
				t.Errorf("through %s the directory is %q", link, got)
			}
		}
	})
}
