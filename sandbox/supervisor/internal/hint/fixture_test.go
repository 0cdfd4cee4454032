package hint

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox"
)

// A fixture makes real programs fail the way they do in a sandbox, without starting one. Its directory holds:
//
//	ws, home  the workspace and the home, both writable
//	data      a read-only mount
//	outside   a directory that the host has and a command sees as empty
//
// Each script runs in user, mount and network namespaces of its own, with no capabilities and no network interface.
type fixture struct {
	t   testing.TB
	dir string
	// facts is the starting point for each script's Facts.
	facts Facts
	// setup is shell text that runs in the namespaces before the script, with capabilities.
	setup string
	// wrapper is a command that runs the script's shell.
	wrapper []string
	// searchPath comes before the system's directories in PATH.
	searchPath string
}

func newFixture(t testing.TB) *fixture {
	t.Helper()
	// The name of t.TempDir would put words such as "Permission" in the messages.
	dir, err := os.MkdirTemp("/tmp", "hint")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	f := &fixture{t: t, dir: dir, searchPath: dir + "/outside/sdk/bin:" + dir + "/ws/venv/bin"}
	for _, name := range []string{"ws", "home", "data", "outside"} {
		check(t, os.Mkdir(f.path(name), 0o755))
	}
	f.setup = "mount -t tmpfs none ../outside; mount -o bind,ro ../data ../data"
	f.facts = Facts{Cwd: f.path("ws"), Writable: true}
	f.load(policy.Options{})
	return f
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (f *fixture) path(name string) string { return filepath.Join(f.dir, name) }

// expand replaces $DIR with the fixture's directory.
func (f *fixture) expand(text string) string { return strings.ReplaceAll(text, "$DIR", f.dir) }

func (f *fixture) write(name, text string, mode os.FileMode) {
	f.t.Helper()
	check(f.t, os.MkdirAll(filepath.Dir(f.path(name)), 0o755))
	check(f.t, os.WriteFile(f.path(name), []byte(f.expand(text)), mode))
}

func (f *fixture) symlink(name, target string) {
	f.t.Helper()
	check(f.t, os.MkdirAll(filepath.Dir(f.path(name)), 0o755))
	check(f.t, os.Symlink(f.expand(target), f.path(name)))
}

func (f *fixture) env() []string {
	return []string{"HOME=" + f.path("home"), "PATH=" + f.searchPath + ":/usr/bin:/bin:/usr/sbin:/sbin"}
}

// load replaces the policy. The workspace is the working directory, and data is always mounted.
func (f *fixture) load(opts policy.Options) {
	f.t.Helper()
	opts.Workspace, opts.ReadOnly, opts.Environ = f.facts.Cwd, []string{f.path("data")}, f.env()
	var err error
	f.facts.Policy, err = policy.Load(opts)
	check(f.t, err)
}

func (f *fixture) configure(yaml string) {
	f.t.Helper()
	f.write("config.yaml", "version: 1\n"+yaml, 0o600)
	f.load(policy.Options{ConfigFile: f.path("config.yaml")})
}

// describe returns the facts of a script without running it.
func (f *fixture) describe(script string) Facts {
	facts := f.facts
	facts.Script = f.expand(script)
	request := policy.Request{Script: facts.Script, Dir: facts.Policy.Locate(facts.Cwd)}
	facts.Operands = facts.Policy.Decide(request).Operands
	return facts
}

// run runs a script, and returns the facts that the supervisor would have.
func (f *fixture) run(script string) Facts {
	f.t.Helper()
	const setupFailed = 99
	facts := f.describe(script)
	args := slices.Concat(
		[]string{"--user", "--map-root-user", "--mount", "--net", "sh", "-ec"},
		[]string{fmt.Sprintf(`trap 'exit %d' EXIT; %s; cd "$PWD"; exec "$@"`, setupFailed, f.expand(f.setup)), "sh"},
		[]string{"setpriv", "--bounding-set=-all", "--inh-caps=-all"}, f.wrapper, []string{"bash", "-c", facts.Script})
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(f.t.Context(), "unshare", args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = facts.Cwd, f.env(), &stdout, &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		check(f.t, err)
	}
	facts.Stdout, facts.Stderr = stdout.String(), stderr.String()
	facts.Exit = sandbox.Exit{Code: cmd.ProcessState.ExitCode()}
	unshareFailed := strings.HasPrefix(facts.Stderr, "unshare: ") && !strings.Contains(script, "unshare")
	if facts.Exit.Code == setupFailed || unshareFailed {
		f.t.Fatalf("the namespaces could not be set up: %s", facts.Stderr)
	}
	return facts
}

// reporting returns the facts of a script that failed with a given message. It is for the errors that a test cannot
// provoke within its own directory.
func (f *fixture) reporting(message string) Facts {
	facts := f.describe("./script")
	facts.Stderr, facts.Exit.Code = f.expand(message)+"\n", 1
	return facts
}

// A row is a script or a message, and the one hint that it must get. If the hint is noHint, it must get none.
type row struct {
	input string
	want  Hint
}

func (f *fixture) wantFromScripts(rows []row) {
	f.t.Helper()
	for _, row := range rows {
		facts := f.run(row.input)
		if facts.Stdout+facts.Stderr == "" {
			f.t.Errorf("%s\nprinted nothing, so it tests nothing", row.input)
		}
		f.want(facts, row.want)
	}
}

func (f *fixture) wantFromMessages(rows []row) {
	f.t.Helper()
	for _, row := range rows {
		f.want(f.reporting(row.input), row.want)
	}
}

func (f *fixture) want(facts Facts, want ...Hint) {
	f.t.Helper()
	_, got := Explain(facts)
	f.compare(facts.Script+"\n"+facts.Stdout+facts.Stderr, got, want...)
}

// compare checks every field but the text, of which it asks only that it mentions the others.
func (f *fixture) compare(input string, got []Hint, want ...Hint) {
	f.t.Helper()
	want = slices.DeleteFunc(slices.Clone(want), func(h Hint) bool { return h == noHint })
	same := slices.EqualFunc(got, want, func(got, want Hint) bool {
		want.Text, want.Path, want.Flag = got.Text, f.expand(want.Path), f.expand(want.Flag)
		return got == want && textMentionsFields(got)
	})
	if !same {
		f.t.Errorf("%s\n got %+v\nwant %+v", input, got, want)
	}
}

// textMentionsFields reports whether a reader of the text learns all that the other fields say.
func textMentionsFields(h Hint) bool {
	return h.Text != "" && h.Kind != "" && !slices.ContainsFunc([]string{h.Path, h.Host, h.Flag, h.Setting},
		func(field string) bool { return !strings.Contains(h.Text, field) })
}

// need skips a test if one of the programs is not installed. In CI that is a failure.
func need(t *testing.T, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath("/usr/bin/" + program); err == nil {
			continue
		}
		if os.Getenv("CI") != "" {
			t.Fatalf("CI must provide %s", program)
		}
		t.Skipf("needs %s", program)
	}
}

// fakeHost is the real host with a few answers replaced.
type fakeHost struct {
	hostFilesystem
	euid   int
	statfs unix.Statfs_t
	// owners gives the owner of a path. Every other path belongs to uid 1000.
	owners map[string]uint32
	// lstatErrors gives the paths that cannot be examined.
	lstatErrors map[string]error
}

func (h fakeHost) Geteuid() int                         { return h.euid }
func (h fakeHost) Statfs(string) (unix.Statfs_t, error) { return h.statfs, nil }

func (h fakeHost) Lstat(path string) (unix.Stat_t, error) {
	if err := h.lstatErrors[path]; err != nil {
		return unix.Stat_t{}, err
	}
	stat, err := h.hostFilesystem.Lstat(path)
	stat.Uid = 1000
	if uid, ok := h.owners[path]; ok {
		stat.Uid = uid
	}
	return stat, err
}
