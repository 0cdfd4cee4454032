package pathguard

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// Suffix ends the name of a quarantined file.
const Suffix = ".cordon-quarantine"

// A Move is a protected path that appeared while a command ran, and was renamed so that the host does not act on it.
type Move struct {
	From, To string
	// Salvaged says that a git configuration with only the harmless settings took its place.
	Salvaged bool
	// Err says why it is still there.
	Err error
}

func moveAside(path string) Move {
	move := Move{From: path, To: path + Suffix}
	move.Err = inParent(path, func(dir int) error {
		for n := 2; ; n++ {
			err := unix.Renameat2(dir, filepath.Base(path), dir, filepath.Base(move.To), unix.RENAME_NOREPLACE)
			// Some network filesystems take no flags.
			if errors.Is(err, unix.EINVAL) {
				if err = unix.EEXIST; isGone(move.To) {
					err = unix.Renameat(dir, filepath.Base(path), dir, filepath.Base(move.To))
				}
			}
			if !errors.Is(err, unix.EEXIST) {
				return err
			}
			move.To = path + "." + strconv.Itoa(n) + Suffix
		}
	})
	return move
}

// inParent calls change with the folder that holds path, even if a command has made that read-only.
func inParent(path string, change func(dir int) error) error {
	dir, err := safefile.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	var stat unix.Stat_t
	if err = change(dir); !errors.Is(err, unix.EACCES) || unix.Fstat(dir, &stat) != nil {
		return err
	}
	self, mode := "/proc/self/fd/"+strconv.Itoa(dir), stat.Mode&^unix.S_IFMT
	if unix.Chmod(self, mode|0o700) != nil {
		return err
	}
	return errors.Join(change(dir), unix.Chmod(self, mode))
}

// salvageConfig keeps a repository from losing its remotes and its format along with one bad setting.
func salvageConfig(move Move) bool {
	kept := slices.DeleteFunc(gitrepo.ReadConfig(move.To), func(e gitrepo.Entry) bool { return !e.Harmless() })
	stat, err := safefile.Lstat(move.To)
	return err == nil && len(kept) > 0 && inParent(move.From, func(dir int) error {
		fd, err := unix.Openat(dir, filepath.Base(move.From), unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, stat.Mode&0o666)
		if err != nil {
			return err
		}
		f := os.NewFile(uintptr(fd), move.From)
		_, err = f.WriteString(kept.String())
		return errors.Join(err, f.Chown(int(stat.Uid), int(stat.Gid)), f.Close())
	}) == nil
}
