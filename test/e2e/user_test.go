package e2e

import (
	"os"
	"syscall"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

func TestUserIsWhoCommandsTakeThemselvesToBe(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		const script = `touch made; echo $(id -un) $USER $LOGNAME $(id -u):$(id -g) $(stat -c %u:%g . made)`
		daemon := f.OnHost(`printf %s:%s $(id -u daemon) $(id -g daemon)`)
		for user, want := range map[string]string{
			"daemon": "daemon daemon daemon " + daemon + " " + daemon + " " + daemon + "\n",
			"0":      "root root root 0:0 0:0 0:0\n",
			"54321":  "user54321 user54321 user54321 54321:54321 54321:54321 54321:54321\n",
		} {
			got := harness.OutcomeOf(t, f.Result("--user", user, "-c", script))
			harness.Outcome{Stdout: want}.WantEqual(t, user, got)
			var stat syscall.Stat_t
			harness.Check(t, syscall.Stat(f.Path("ws/made"), &stat))
			if int(stat.Uid) != f.UID || int(stat.Gid) != f.GID {
				t.Errorf("with --user %s, the host's file belongs to %d:%d", user, stat.Uid, stat.Gid)
			}
			harness.Check(t, os.Remove(f.Path("ws/made")))
		}
		f.Cordon("run", "--user", "no-such-user", "--", "true").Want(t, 104, "--user", "give a uid")
		f.Cordon("run", "--user", "4294967295", "--", "true").Want(t, 104, "the largest uid")

		f.Configure("environment: {user: 54321}")
		c := f.Serve("--stage")
		c.CallJSON("write_file", `{"path": "written", "content": "text"}`).Want(t, 0)
		c.WantOutput("echo more >> written; stat -c %U written", "user54321")
		terminal := c.Run("run_bash", harness.Arguments{Command: "stat -c %U $(tty)", PTY: true})
		harness.ExitOf(terminal).Want(t, 0, "user54321")
	})
}

func TestUserGivesNoAccess(t *testing.T) {
	t.Parallel()
	root := harness.RootFixture(t)
	const owner = 54321
	for _, caller := range harness.Callers() {
		f := harness.NewFixture(t, caller)
		canary := f.Write("ws/canary", "secret")
		harness.Check(t, os.Chown(canary, owner, owner))
		harness.Check(t, os.Chmod(canary, 0o600))
		root.Control([]harness.Attempt{{Operation: "read " + canary, Outside: "ok"}})
		for _, user := range []string{"54321", "root"} {
			f.Try([]harness.Attempt{
				{"read canary", "EACCES", harness.Untried}, {"create 644 " + user, "ok", harness.Untried},
			}, "--user", user)
			f.Cordon("run", "--user", user, "--", "grep", "-c", "^Cap.*:\t0*$", "/proc/self/status").Want(t, 0, "5\n")
		}
	}
}

// PostgreSQL refuses to run as root, and on the host it also refuses a user without an account. So this test has no
// unconfined run to compare with.
func TestToolchainsPostgreSQL(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		const script = `set -e
			for dir in /usr/lib/postgresql/*/bin; do PATH=$dir:$PATH; done
			initdb -N -A trust db; pg_ctl -D db -l log -o -F start; trap 'pg_ctl -D db -m immediate stop' EXIT
			psql postgres -c 'create table t as select 6 * 707'; psql -h localhost postgres -c 'table t'`
		var flags []string
		if f.UID == 0 {
			flags = []string{"--user", "postgres", "--memory", "512M", "--pids", "64"}
			f.Cordon("run", "-c", script).Want(t, 1, "cannot be run as root")
		}
		f.Serve(flags...).WantOutput(script, "4242")
	})
}
