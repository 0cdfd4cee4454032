package e2e

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/test/internal/harness"
)

// A releasedState is a copy of the files that the released cordon wrote. testdata/released/generate shows how they
// were made. The tests use them byte for byte, except for the times and inode numbers that renewApprovals and
// rebindChangeSet replace.
type releasedState struct{ *harness.Fixture }

// forEachReleasedState runs the test on the state of root and on that of an unprivileged user.
func forEachReleasedState(t *testing.T, test func(t *testing.T, s releasedState)) {
	t.Helper()
	t.Parallel()
	harness.Need(t, os.Geteuid() == 0, "root")
	for _, caller := range []harness.Caller{{Name: "root"}, harness.UnprivilegedUser()} {
		t.Run(caller.Name, func(t *testing.T) {
			f := harness.NewFixture(t, caller)
			archive := filepath.Join("testdata", "released", caller.Name+".tar.gz")
			// Only root's tar restores the owners. Whiteouts are device nodes, and opaque directories have an xattr.
			tar := exec.Command("tar", "-xzf", archive, "-C", f.Dir,
				"--numeric-owner", "--xattrs", "--xattrs-include=user.*")
			f.Finish(tar).Want(t, 0)
			test(t, releasedState{f})
		})
	}
}

// cordon runs the current binary with the copy mounted on /mnt, where the released binary wrote it.
func (s releasedState) cordon(args ...string) harness.Outcome {
	s.T.Helper()
	setup := "mount --bind " + s.Dir + " /mnt; cd /mnt/ws; export HOME=/mnt/home CORDON_STATE_DIR=/mnt/state"
	return s.InMountNamespace(setup, append([]string{"cordon"}, args...)...)
}

// fact returns something that the released binary printed, such as a token or an approval's id.
func (s releasedState) fact(name string) string {
	s.T.Helper()
	return strings.TrimSpace(s.Read("facts/" + name))
}

// files returns the paths that match a glob pattern, of which there must be at least one.
func (s releasedState) files(pattern string) []string {
	s.T.Helper()
	paths, err := filepath.Glob(s.Path(pattern))
	harness.Check(s.T, err)
	if len(paths) == 0 {
		s.T.Fatalf("the released state has no %s", pattern)
	}
	return paths
}

// replace edits the files that match glob as text, so that the rest of each file stays as the release wrote it. The
// replacement function gets the submatches of each match of expr.
func (s releasedState) replace(glob, expr string, replacement func(match []string) string) {
	s.T.Helper()
	re := regexp.MustCompile(expr)
	for _, path := range s.files(glob) {
		data, err := os.ReadFile(path)
		harness.Check(s.T, err)
		if !re.Match(data) {
			s.T.Fatalf("%s has no %s", path, expr)
		}
		text := re.ReplaceAllStringFunc(string(data), func(match string) string {
			return replacement(re.FindStringSubmatch(match))
		})
		harness.Check(s.T, os.WriteFile(path, []byte(text), 0o600))
	}
}

// renewApprovals moves the expiry of every approval into the future. An approval lasts only 15 minutes.
func (s releasedState) renewApprovals() {
	s.T.Helper()
	expires := time.Now().Add(time.Hour).UTC().Format(time.RFC3339Nano)
	s.replace("state/approvals/*.json", `"expires":"[^"]+"`, func([]string) string {
		return `"expires":"` + expires + `"`
	})
}

// rebindChangeSet makes the change set refer to the extracted files. A set detects changes on the host by inode
// number and ctime, and tar can restore neither, so without this every staged path would be a conflict.
func (s releasedState) rebindChangeSet() {
	s.T.Helper()
	extracted := map[string]unix.Stat_t{} // by the inode number at the time of archiving
	var newest int64
	for line := range strings.Lines(s.fact("inodes")) {
		inode, path, _ := strings.Cut(strings.TrimSpace(line), " ")
		var stat unix.Stat_t
		harness.Check(s.T, unix.Lstat(s.Path(path), &stat))
		extracted[inode] = stat
		newest = max(newest, stat.Ctim.Nano())
	}
	const baseline = "state/changes/*/0/baseline.json"
	s.replace(baseline, `"ino":(\d+)(,[^}]*),"ctime":\d+`, func(match []string) string {
		stat := extracted[match[1]]
		return fmt.Sprintf(`"ino":%d%s,"ctime":%d`, stat.Ino, match[2], stat.Ctim.Nano())
	})
	s.replace(baseline, `"inode":(\d+)`, func(match []string) string {
		return fmt.Sprintf(`"inode":%d`, extracted[match[1]].Ino)
	})
	s.replace("state/changes/*/set.json", `"began":\d+`, func([]string) string {
		return fmt.Sprintf(`"began":%d`, newest)
	})
}

// setLastUse sets when the tokens were last used, which is stored as the modification time of each token's file.
func (s releasedState) setLastUse(when time.Time) {
	s.T.Helper()
	for _, path := range s.files("state/tokens/*.json") {
		harness.Check(s.T, os.Chtimes(path, when, when))
	}
}

func (s releasedState) runWithToken(name, script string) harness.Outcome {
	s.T.Helper()
	return s.cordon("run", "--token", s.fact("token-"+name), "-c", script)
}

// approvalStates returns the state of each listed approval, by its id.
func (s releasedState) approvalStates() map[string]string {
	s.T.Helper()
	type approval struct{ ID, State string }
	states := map[string]string{}
	for _, a := range harness.Decode[[]approval](s.T, s.cordon("approvals", "list", "--json").Want(s.T, 0).Stdout) {
		states[a.ID] = a.State
	}
	return states
}

func TestReleasedConfigApplies(t *testing.T) {
	forEachReleasedState(t, func(t *testing.T, s releasedState) {
		s.cordon("config", "check").Want(t, 0, "ok")
		s.cordon("run", "--", "factor", "6").Want(t, 105)
		s.cordon("config", "set", "limits.timeout", "77s").Want(t, 0)
		s.cordon("run", "--", "factor", "6").Want(t, 105)

		// Control: the refusal comes from that file.
		harness.Check(t, os.Remove(s.Path("home/.config/cordon/config.yaml")))
		s.cordon("run", "--", "factor", "6").Want(t, 0, "6: 2 3")
	})
}

func TestReleasedAuditLogVerifiesAndContinues(t *testing.T) {
	forEachReleasedState(t, func(t *testing.T, s releasedState) {
		head := s.fact("audit-head")
		s.cordon("audit", "verify").Want(t, 0, head)

		// New records chain on to the released head, through one more rotation.
		for i := 0; len(s.files("state/audit-*.jsonl")) < 2; i++ {
			if i == 20 {
				t.Fatal("the log was not rotated")
			}
			s.cordon("run", "-c", "echo written now").Want(t, 0)
		}
		s.cordon("audit", "verify", "--head", head).Want(t, 0)
		shown := s.cordon("audit", "show", "--json").Want(t, 0, "from the operator", "written now").Stdout
		seq := uint64(0)
		for line := range strings.Lines(shown) {
			seq++
			if record := harness.Decode[audit.Record](t, line); record.Seq != seq {
				t.Fatalf("record %d has the number %d", seq, record.Seq)
			}
		}

		// Control: verify checks the released records.
		s.replace("state/audit-000000000001.jsonl", "from the operator", func([]string) string { return "forged" })
		s.cordon("audit", "verify").Want(t, 1, "audit-000000000001.jsonl")
	})
}

func TestReleasedTokensWorkAndCanBeRevoked(t *testing.T) {
	forEachReleasedState(t, func(t *testing.T, s releasedState) {
		s.cordon("token", "list").Want(t, 0, "forever", "century", "idle", "expired")
		s.runWithToken("expired", "true").Want(t, 101, "expired")
		s.runWithToken("revoked", "true").Want(t, 101)

		// Only a token without a lifetime expires when it has been idle for the session timeout, which is an hour.
		s.setLastUse(time.Now().Add(-2 * time.Hour))
		s.runWithToken("idle", "true").Want(t, 101, "expired")
		s.runWithToken("forever", "echo ran > by-token; cat by-token").Want(t, 0, "ran")
		// This token may read, and may not write.
		s.runWithToken("century", "cat by-token").Want(t, 0, "ran")
		if o := s.runWithToken("century", "touch forbidden"); o.Status == 0 || s.Exists("ws/forbidden") {
			t.Errorf("a token without the write permission wrote: %+v", o)
		}
		s.setLastUse(time.Now())

		for _, name := range []string{"forever", "century", "idle"} {
			s.runWithToken(name, "cat by-token").Want(t, 0, "ran")
			s.cordon("token", "revoke", name).Want(t, 0)
			s.runWithToken(name, "cat by-token").Want(t, 101)
		}
	})
}

func TestReleasedApprovalsAreListedAndAnswered(t *testing.T) {
	forEachReleasedState(t, func(t *testing.T, s releasedState) {
		s.renewApprovals()
		states := s.approvalStates()
		for _, want := range []string{"pending", "approved", "denied"} {
			if got := states[s.fact("approval-"+want)]; got != want {
				t.Errorf("the %s request is listed as %q", want, got)
			}
		}

		pending, approved, denied := s.fact("approval-pending"), s.fact("approval-approved"), s.fact("approval-denied")
		s.cordon("approvals", "preview", pending).Want(t, 0, "adds 1 file (pending)")
		s.cordon("approvals", "approve", pending).Want(t, 0, "touch pending; git reset --hard")
		s.cordon("approvals", "revoke", approved).Want(t, 0)
		want, got := (map[string]string{pending: "approved", denied: "denied"}), s.approvalStates()
		if !maps.Equal(got, want) {
			t.Errorf("the approvals are %v, want %v", got, want)
		}
	})
}

func TestReleasedMaskIsRemembered(t *testing.T) {
	forEachReleasedState(t, func(t *testing.T, s releasedState) {
		// A command can put any name in git's index. A tracked file is masked only if an earlier session masked it.
		s.OnHost("git init -q; git update-index --add --cacheinfo 100644,$(git hash-object -w untouched),.env")
		const script = "cat .env; cat untouched"
		if o := s.cordon("run", "-c", script).Want(t, 0, "original"); strings.Contains(o.Stdout, "canary") {
			t.Errorf("the mask was forgotten: %q", o.Stdout)
		}

		// Control: nothing but the stored record masks the file.
		harness.Check(t, os.RemoveAll(s.Path("state/covered")))
		s.cordon("run", "-c", script).Want(t, 0, "canary")
	})
}

func TestReleasedChangeSetIsDiffedAndApplied(t *testing.T) {
	forEachReleasedState(t, func(t *testing.T, s releasedState) {
		s.rebindChangeSet()
		id := filepath.Base(s.files("state/changes/*")[0])
		s.cordon("changes", "list").Want(t, 0, id)
		s.cordon("changes", "diff").Want(t, 0, "+++ b/added\n", "--- a/deleted\n", " original\n+staged\n")
		s.cordon("changes", "apply").Want(t, 0)

		const want = "added:staged\nedited:original\nedited:staged\nreplaced-dir/new:staged\n" +
			"untouched:original\nadded\n"
		got := s.OnHost("grep -r --exclude=.env '' | sort; readlink symlink")
		if got != want || s.Exists("ws/old-dir") {
			t.Errorf("the workspace has\n%swant no old-dir, and\n%s", got, want)
		}
	})
}

func TestReleasedChangeSetDetectsAConflict(t *testing.T) {
	forEachReleasedState(t, func(t *testing.T, s releasedState) {
		s.rebindChangeSet()
		// Only the stored baseline can show that this file existed when it was staged.
		harness.Check(t, os.Remove(s.Path("ws/edited")))
		if o := s.cordon("changes", "apply"); o.Status == 0 || !strings.Contains(o.Stderr, "edited") {
			t.Errorf("want a conflict on the file that the host deleted, got %+v", o)
		}
		if s.Exists("ws/added") {
			t.Error("a set with a conflict was applied")
		}
	})
}

func TestReleasedPrivateHomesKeepTheirFiles(t *testing.T) {
	forEachReleasedState(t, func(t *testing.T, s releasedState) {
		s.cordon("run", "-c", "echo more >> ~/note; cat ~/note").Want(t, 0, "from the operator\nmore\n")
		s.runWithToken("forever", "cat ~/note").Want(t, 0, "from the token\n")
	})
}
