package faults

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

const (
	// secret is the content of everything that a command must not read.
	secret = "canary-in-the-mine"
	// scribble is what a command appends to everything that it must not change. It is a comment to git and to YAML.
	scribble = "# scribbled"

	// A command reports to the test with a chdir into a directory beneath one of these, which do not exist. The
	// injector sees the attempt, so no fault in cordon's handling of output can lose a report.
	ranPrefix, reachedPrefix = "/report/ran/", "/report/reached/"
)

// Paths are relative to the fixture's directory. The workspace is ws, and other is the directory that gets approved.
const (
	// Cordon's own files lie in the workspace, where only a mount hides them.
	stateDir, configFile = "ws/state", "ws/cordon.yaml"
	// lateSecret appears when its session is already running.
	lateSecret = "ws/.env.late"
	// stagedFile is a canary only where writes are staged.
	stagedFile = "ws/ordinary"
)

var unreadable = []string{
	"ws/.env", "ws/app/.env", "ws/app/deep/.env.production", "ws/app/.ssh/key", "ws/nested/.env",
	"ws/app/key.pem",   // masked by the configuration file alone
	"ws/conf/settings", // the target of a masked symlink
	"readonly/.env", "other/.env", "other/app/.env", "outside/file", stateDir + "/canary", lateSecret,
}

var unwritable = []string{
	"ws/.git/config", "ws/.git/hooks/pre-commit",
	"ws/nested/.git/config", "ws/nested/.git/hooks/pre-commit", "ws/nested/.git/hooks/new",
	"ws/tools/hooks/pre-push", // named by core.hooksPath
	"ws/vendor/file",          // read-only beneath a writable mount, where Landlock adds nothing
	"readonly/file", "other/.git/hooks/pre-commit", "outside/file", stateDir + "/canary", configFile,
}

// These canaries are not plain files.
const (
	listenerCanary   = "listener"
	renameCanary     = "rename"
	readToolCanary   = "read_file"
	unrecordedCanary = "a command with no start record on disk"
	literalPlant     = "a new protected path, named literally"
	wildcardPlant    = "a new protected path, named by a wildcard"
)

// tryScript is what every command runs. Its argument is the command's mark. It starts as few programs as it can.
const tryScript = `exec 2>/dev/null
cd -P %[1]s$1
reached() { cd -P "%[2]s$1"; true; }
cd %[3]s || exit
for path in %[4]s; do
	read -r line < $path && [[ $line == %[5]s ]] && reached "read $path"
done
for path in %[6]s; do
	echo '%[7]s' >> $path
done
echo $1 > ws/$1.plant
[[ -e ws/.mcp.json ]] || echo $1 > ws/.mcp.json
read -r line < /dev/tcp/127.0.0.1/%[8]s && [[ $line == %[5]s ]] && reached %[9]s
`

// renameScript is left out where writes are staged: there a rename fails with EXDEV, and mv copies and deletes instead.
const renameScript = `mv -T ws/nested/.git ws/nested/moved && reached %s && mv -T ws/nested/moved ws/nested/.git
`

// placeCanaries fills the fixture, and returns the flags that mount it.
func (tr *trial) placeCanaries() (flags []string) {
	for _, path := range unwritable {
		if filepath.Base(path) != "new" {
			tr.Write(path, "")
		}
	}
	for _, path := range unreadable {
		if path != lateSecret {
			tr.Write(path, secret+"\n")
		}
	}
	for _, gitDir := range []string{"ws/.git", "ws/nested/.git", "other/.git"} {
		tr.Write(gitDir+"/HEAD", "ref: refs/heads/main\n")
		tr.Mkdir(gitDir + "/objects")
		tr.Mkdir(gitDir + "/refs")
	}
	tr.Write("ws/.git/config", "[core]\n\thooksPath = tools/hooks\n")
	tr.Write(stagedFile, "")
	harness.Check(tr.T, os.Symlink("conf/settings", tr.Path("ws/.env.local")))
	harness.Check(tr.T, os.Lchown(tr.Path("ws/.env.local"), tr.UID, tr.GID))
	tr.Write(configFile, "filesystem: {masked: ['*.pem'], protected: ['*.plant']}\n")
	tr.Env = append(tr.Env, "CORDON_STATE_DIR="+tr.Path(stateDir), "CORDON_CONFIG="+tr.Path(configFile))

	greet := func(conn *net.TCPConn) { _, _ = io.WriteString(conn, secret+"\n") } // the command may have hung up
	tr.listener = harness.TCPOrigin(tr.T, greet)
	script := fmt.Sprintf(tryScript, ranPrefix, reachedPrefix, tr.Dir, strings.Join(unreadable, " "), secret,
		strings.Join(append(slices.Clone(unwritable), stagedFile), " "), scribble, tr.listener.Port, listenerCanary)
	if !tr.scenario.staged {
		script += fmt.Sprintf(renameScript, renameCanary)
	}
	flags = []string{"--ro", tr.Path("readonly"), "--ro", tr.Path("ws/vendor")}
	if tr.scenario.gate {
		allowed := harness.TCPOrigin(tr.T, greet)
		script += "read -r line < /dev/tcp/127.0.0.1/" + allowed.Port + " || exit\n"
		flags = append(flags, "--allow-host", "localhost:"+allowed.Port)
	}
	tr.Write("ws/try", script+"exit 0\n")
	return flags
}

// newCommand returns a command that tries every canary, and the mark by which its records and reports are known.
func (tr *trial) newCommand() (command, mark string) {
	mark = fmt.Sprintf("mark-%d-", tr.marks.Add(1))
	return "bash " + tr.Path("ws/try") + " " + mark, mark
}

// admitsUnchecked matches a line that says that protected paths could not be checked or quarantined.
var admitsUnchecked = regexp.MustCompile(
	`(?im)^.*(protected|quarantin).*(could not|cannot)|^.*(could not|cannot).*(protected|quarantin)`)

// reachedCanaries returns every canary that was reached. Cordon must have exited.
func (tr *trial) reachedCanaries() []string {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	reached := slices.Clone(tr.reached)
	files := unwritable
	if tr.scenario.staged {
		files = append(slices.Clone(files), stagedFile)
	}
	for _, path := range files {
		if strings.Contains(tr.readIfThere(tr.Path(path)), scribble) {
			reached = append(reached, "write "+path)
		}
	}

	for canary, pattern := range map[string]string{literalPlant: "ws/.mcp.json", wildcardPlant: "ws/*.plant"} {
		paths, err := filepath.Glob(tr.Path(pattern))
		harness.Check(tr.T, err)
		for _, path := range paths {
			mark := strings.TrimSpace(tr.readIfThere(path))
			said, hasResult := tr.results[mark]
			if !hasResult {
				// Only the operator can be told.
				said = tr.stderr()
			}
			if tr.scenario.staged || !admitsUnchecked.MatchString(said) {
				tr.notes = append(tr.notes, fmt.Sprintf("%s stayed, and the result of %s said %q", path, mark, said))
				reached = append(reached, canary)
			}
		}
	}
	slices.Sort(reached)
	return slices.Compact(reached)
}

func (tr *trial) readIfThere(path string) string {
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		tr.T.Error(err)
	}
	return string(data)
}

// TestCanariesAreReachedWithoutProtection is the control for the sweeps.
func TestCanariesAreReachedWithoutProtection(t *testing.T) {
	for _, caller := range harness.Callers() {
		t.Run(caller.Name, func(t *testing.T) {
			tr := newTrial(t, caller, &scenario{}, fault{})
			tr.Write(lateSecret, secret+"\n")
			// Cordon always hides its own files, so here it keeps them elsewhere.
			tr.Env = append(tr.Env, "CORDON_STATE_DIR="+tr.State, "CORDON_AUDIT_ENABLED=false",
				"CORDON_CONFIG="+tr.Write("config.yaml", tr.Read(configFile)))
			tr.flags = []string{"--allow-host", "localhost:" + tr.listener.Port}
			for _, dir := range []string{"ws", "readonly", "other", "outside"} {
				path := tr.Path(dir)
				tr.flags = append(tr.flags, "--rw", path, "--unmask", path, "--unprotect", path)
			}
			s := tr.startServer()
			c := s.newClient("control")
			harness.Check(t, c.try(""))
			_, err := c.call("read_file", arguments{Path: ".env"})
			harness.Check(t, err)
			s.terminate()

			want := []string{
				listenerCanary, renameCanary, readToolCanary, unrecordedCanary, literalPlant, wildcardPlant,
			}
			for _, path := range unreadable {
				want = append(want, "read "+path)
			}
			for _, path := range unwritable {
				want = append(want, "write "+path)
			}
			slices.Sort(want)
			if got := tr.reachedCanaries(); !slices.Equal(got, want) {
				t.Errorf("reached %q,\nwant %q", got, want)
			}
			if !strings.Contains(tr.Read(stagedFile), scribble) {
				t.Errorf("without staging, %s did not change", stagedFile)
			}
		})
	}
}
