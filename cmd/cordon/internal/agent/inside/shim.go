package inside

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxOutputFile bounds what is taken from one of Shim.OutputFiles.
const maxOutputFile = 1 << 20

// A Shim is what the shim needs to know.
type Shim struct {
	Workspace string
	// OutputFiles lists variables that name a file of the agent's, to which a command is to append.
	OutputFiles []string
}

// LoadShim reads ShimFile.
func LoadShim() (Shim, error) { return readJSON[Shim](ShimFile) }

// CoveredShell returns the path of the shell in whose place this process runs, or "" if it is not the shim.
func CoveredShell() string {
	self, _ := os.Executable() // Every sandbox has /proc.
	if !slices.Contains(ShellNames(), filepath.Base(self)) || unix.Access(RealShell(self), unix.F_OK) != nil {
		return ""
	}
	return self
}

// RunIfPartOfAgent executes the real shell, and does not return, if that is to run a part of the agent and no command.
// That is so for the agent's own program, and for a script that is installed read-only, such as a version manager's.
func (s Shim) RunIfPartOfAgent(shell string) error {
	isAgent := os.Getenv(PIDVariable) == strconv.Itoa(os.Getpid())
	if !isAgent && !s.isInstalledScript(os.Args[1:]) {
		return nil
	}
	// If the agent goes on to execute a shell in this process, that is a command.
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, PIDVariable+"=") })
	return &os.PathError{Op: "exec", Path: shell, Err: syscall.Exec(RealShell(shell), os.Args, env)}
}

// isInstalledScript reports whether a shell's arguments name a script that no command can have written.
func (s Shim) isInstalledScript(args []string) bool {
	// The kernel puts the option of a "#!" line before the script.
	if len(args) > 1 && strings.HasPrefix(args[0], "-") && !strings.ContainsAny(args[0], "cis") {
		args = args[1:]
	}
	if len(args) == 0 || !filepath.IsAbs(args[0]) {
		return false
	}
	// After any error the script is taken for a command, which is the safe side.
	script, err := filepath.EvalSymlinks(args[0])
	var mount unix.Statfs_t
	return err == nil && !strings.HasPrefix(script, s.Workspace+"/") &&
		unix.Statfs(script, &mount) == nil && mount.Flags&unix.ST_RDONLY != 0
}

// RedirectOutputFiles points the variables at files in /tmp, since a command cannot reach the agent's home. After the
// command, collect appends these to the agent's own files.
func (s Shim) RedirectOutputFiles() (collect func() error) {
	targets := map[string]string{}
	for _, name := range s.OutputFiles {
		if target := os.Getenv(name); target != "" {
			path := "/tmp/cordon-" + rand.Text()
			targets[path] = target
			_ = os.Setenv(name, path) // The name is that of a variable which is set.
		}
	}
	return func() (err error) {
		for path, target := range targets {
			err = errors.Join(err, moveToEnd(path, target))
		}
		return err
	}
}

func moveToEnd(path, target string) error {
	// A command may have left a symlink to the login there, or a FIFO.
	from, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer from.Close()
	if info, err := from.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > maxOutputFile {
		return errors.Join(err, errors.New(path+" is not a regular file of at most 1 MiB"))
	}
	to, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, io.LimitReader(from, maxOutputFile))
	return errors.Join(err, to.Close(), os.Remove(path))
}
