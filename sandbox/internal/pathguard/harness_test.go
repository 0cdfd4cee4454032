package pathguard

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func testRules() *Rules {
	return NewRules(
		[]string{".env", ".env.*", ".aws", ".config/gh", "vault/**/*.pem"}, []string{".env.example"},
		[]string{".envrc", ".vscode", ".config/fish", ".gitconfig", "*.rc"}, []string{"free"})
}

// A world is a workspace and a state directory, with one session's Tracker.
type world struct {
	*testing.T
	dir, work string
	rules     *Rules
	*Tracker
}

// newWorld runs a script in a new workspace. It has no session yet.
func newWorld(t *testing.T, script string) *world {
	t.Helper()
	// The parent of t.TempDir may belong to root, while the test runs as an unprivileged user.
	dir, err := os.MkdirTemp("", "pathguard")
	check(t, err)
	dir, err = filepath.EvalSymlinks(dir)
	check(t, err)
	w := &world{T: t, dir: dir, work: dir + "/work", rules: testRules()}
	t.Cleanup(func() {
		check(t, exec.Command("chmod", "-R", "u+rwx", dir).Run())
		check(t, os.RemoveAll(dir))
	})
	check(t, os.Mkdir(w.work, 0o755))
	w.sh(script)
	return w
}

// start is newWorld with a session.
func start(t *testing.T, script string) *world {
	t.Helper()
	w := newWorld(t, script)
	w.newSession()
	return w
}

func (w *world) root() Root { return Root{Path: w.work, Writable: true, Scan: true} }

// newTracker replaces the Tracker with one that has no root yet.
func (w *world) newTracker() {
	w.Tracker = New(Options{Rules: w.rules, StateDir: w.dir + "/state", CopyStore: w.dir + "/state/copies"})
}

func (w *world) writing() (done func()) {
	w.Helper()
	done, err := w.Writing()
	check(w, err)
	return done
}

func (w *world) newSession() {
	w.Helper()
	w.newTracker()
	check(w, w.Add(w.root()))
	w.restricted(".")
}

// settle sets the clock ahead, so that no stamp is too recent to rely on. A file that is changed
// within the same tick of the filesystem's clock may then go unnoticed.
func (w *world) settle() { w.now = func() time.Time { return time.Now().Add(time.Hour) } }

func (w *world) sh(script string) string {
	w.Helper()
	cmd := exec.Command("bash", "-ec", "put() { for f; do mkdir -p \"$(dirname \"$f\")\"; echo x > \"$f\"; done; }; "+script)
	cmd.Dir = w.work
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + w.dir, "GIT_CONFIG_NOSYSTEM=1", "LC_ALL=C",
		"EMAIL=a@example.com", "GIT_AUTHOR_NAME=a", "GIT_COMMITTER_NAME=a",
	}
	out, err := cmd.CombinedOutput()
	if err != nil {
		w.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (w *world) short(path string) string { return strings.TrimPrefix(path, w.work+"/") }

// describe gives each restriction as a letter for its kind, a colon and its path.
func (w *world) describe(restrictions []Restriction) string {
	var parts []string
	for _, r := range restrictions {
		parts = append(parts, fmt.Sprintf("%c:%s", "mlpsc"[r.Kind], w.short(r.Path)))
	}
	return strings.Join(slices.Compact(parts), " ")
}

func (w *world) describeMoves(moves []Move) string {
	var parts []string
	for _, move := range moves {
		part := w.short(move.From)
		if move.Salvaged {
			part += "(salvaged)"
		}
		part += map[Action]string{
			Replaced: "(replaced)", Changed: "(changed)", Held: "(held)", CopiedBack: "(copied)",
			KeptPrivate: "(private)", NotMerged: "(not merged)", CopyReset: "(reset)",
		}[move.Action]
		if move.Err != nil {
			part += "(refused)"
		}
		parts = append(parts, part)
	}
	slices.Sort(parts)
	return strings.Join(parts, " ")
}

// restricted describes the restrictions for a job in dir. Nothing may be moved.
func (w *world) restricted(dir string) string {
	w.Helper()
	restrictions, moves, err := w.Refresh(filepath.Join(w.work, dir))
	check(w, err)
	w.equal("moved before a job", w.describeMoves(moves), "")
	return w.describe(restrictions)
}

// job runs a script as a job that can write, and describes what was moved after it.
func (w *world) job(script string) string {
	w.Helper()
	done := w.writing()
	defer done()
	w.sh(script)
	moves, err := w.Sweep()
	check(w, err)
	return w.describeMoves(moves)
}

func (w *world) equal(what, got, want string) {
	w.Helper()
	if got != want {
		w.Errorf("%s:\n got %q\nwant %q", what, got, want)
	}
}

// failOn makes every operation op on a path that ends in suffix fail with errno, until the result is called.
func (w *world) failOn(op, suffix string, errno unix.Errno) (repair func()) {
	w.useHost(hostfs.FS{Fault: func(gotOp, path string) error {
		if gotOp == op && strings.HasSuffix(path, suffix) {
			return errno
		}
		return nil
	}})
	return func() { w.useHost(hostfs.FS{}) }
}

// dropRoot runs the rest of the test as an unprivileged user, whom file modes bind. It changes the
// ids of one thread, which ends with the test's goroutine, so the test must start no other.
func dropRoot(t *testing.T) {
	t.Helper()
	if os.Geteuid() != 0 {
		return
	}
	const uid = 42421
	runtime.LockOSThread()
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, uid, uid, uid); errno != 0 {
		t.Fatal(errno)
	}
}
