package session

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/hostfs"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// This file gives Go the host's settings. Go has no place for them that ranks below the file of "go env -w", and
// variables would rank above it. So they go into that file, in the private home, beside those of commands.

const (
	goEnvFile = ".config/go/env"
	// hostMark starts a comment that repeats a line from the host. Go keeps comments when it rewrites the file, so a
	// line that differs from its comment is a command's own.
	hostMark = "# From the host: "
	maxGoEnv = 64 << 10
)

// mergeGoEnv returns the text of the file with the host's present settings, except for keys that a command has set.
func mergeGoEnv(text string, host map[string]string) string {
	lines := strings.Split(text, "\n")
	seeded := map[string]bool{}
	for _, line := range lines {
		if setting, found := strings.CutPrefix(line, hostMark); found {
			seeded[line], seeded[setting] = true, true
		}
	}
	if len(seeded)+len(host) == 0 {
		return text
	}
	var merged strings.Builder
	unset := maps.Clone(host)
	for _, line := range lines {
		if line != "" && !seeded[line] {
			key, _, _ := strings.Cut(line, "=")
			delete(unset, key)
			merged.WriteString(line + "\n")
		}
	}
	for _, key := range slices.Sorted(maps.Keys(unset)) {
		fmt.Fprintf(&merged, "%s%s=%s\n%[2]s=%[3]s\n", hostMark, key, unset[key])
	}
	return merged.String()
}

// seedGoEnv brings the file in a stored home up to date. It follows no symlink. If a command has put something else in
// the file's place, or has closed it to its owner, that is the command's own setting and stays.
func seedGoEnv(homeStore string, host map[string]string) error {
	err := rewriteGoEnv(homeStore, host)
	if hostfs.IsFailure(err) && !errors.Is(err, safefile.ErrUnfit) {
		return fmt.Errorf("giving Go the host's settings: %w", err)
	}
	return nil
}

func rewriteGoEnv(homeStore string, host map[string]string) error {
	path := homeStore + "/" + goEnvFile
	old, err := hostfs.FS{}.ReadFile(path, maxGoEnv)
	isNew := errors.Is(err, unix.ENOENT)
	if err != nil && !isNew {
		return err
	}
	merged := mergeGoEnv(string(old), host)
	if merged == string(old) {
		return nil
	}
	if isNew {
		home, err := safefile.Stat(homeStore)
		if err != nil {
			return err
		}
		owner := safefile.Owner{UID: int(home.Uid), GID: int(home.Gid)}
		if err := safefile.MakeMountPoint(homeStore, goEnvFile, false, owner); err != nil {
			return err
		}
	}
	// An O_PATH descriptor shows the type without opening a FIFO that a command may have put there by now.
	fd, err := safefile.Open(path)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || !hostfs.IsKind(stat, unix.S_IFREG) {
		return err
	}
	// O_NONBLOCK keeps a command's lease on the file from blocking the open.
	f, err := os.OpenFile(safefile.FDPath(fd), os.O_WRONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	// The file is never empty meanwhile, since a command of another session may be reading it.
	_, err = f.WriteString(merged)
	return errors.Join(err, f.Truncate(int64(len(merged))), f.Close())
}
