// Package gitrepo reads what cordon needs of a git repository, without running git.
// Commands can write to every file of a repository, so each one is bounded and checked.
//
// Errors are those of package hostfs, and ErrSyntax. A function that returns "nothing" and a nil error
// has looked and found nothing.
package gitrepo

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/hostfs"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

const (
	// MaxConfig is the size of the largest configuration file that is read. Real ones are far smaller.
	MaxConfig = 1 << 20
	// maxPointer is the size of the largest file that is read for the one path in it.
	maxPointer = 8 << 10
)

// Pointer returns the path that text names, where text comes from a file in dir such as commondir.
// It returns false if the path has ".." after another component: git resolves symlinks before
// "..", and so could arrive at another place.
func Pointer(text, dir string) (string, bool) {
	text = strings.TrimRight(text, "\r\n")
	if text == "" || strings.ContainsAny(text, "\x00\n") {
		return "", false
	}
	down := text
	for strings.HasPrefix(down, "../") {
		down = down[len("../"):]
	}
	if down != ".." && slices.Contains(strings.Split(down, "/"), "..") {
		return "", false
	}
	if filepath.IsAbs(text) {
		dir = "/"
	}
	return filepath.Join(dir, text), true
}

// readPointer returns the path that follows prefix in a file, or "" if there is no such file or path.
func readPointer(host hostfs.FS, file, prefix string) (string, error) {
	data, err := host.ReadFile(file, maxPointer)
	if hostfs.IsFailure(err) || hostfs.IsDenied(err) {
		return "", err
	}
	text, found := strings.CutPrefix(string(data), prefix)
	if path, ok := Pointer(text, filepath.Dir(file)); found && ok {
		return path, nil
	}
	return "", nil
}

// Linked returns the git directory that the .git file of a working tree names, or "".
func Linked(host hostfs.FS, tree string) (string, error) {
	return readPointer(host, tree+"/.git", "gitdir: ")
}

// Common returns the directory with a repository's configuration, which linked worktrees share.
func Common(host hostfs.FS, gitDir string) (string, error) {
	common, err := readPointer(host, gitDir+"/commondir", "")
	if common == "" && err == nil {
		return gitDir, nil
	}
	return common, err
}

// Find returns the innermost working tree that holds dir, and its git directory. Both are ""
// if there is no working tree, and gitDir alone is "" if the tree's .git names no directory.
func Find(host hostfs.FS, dir string) (tree, gitDir string, err error) {
	for tree = dir; tree != "/"; tree = filepath.Dir(tree) {
		stat, err := host.Lstat(tree + "/.git")
		switch {
		case hostfs.IsAbsent(err):
			continue
		case err != nil:
			return "", "", err
		case hostfs.IsKind(stat, unix.S_IFDIR):
			return tree, tree + "/.git", nil
		}
		gitDir, err = Linked(host, tree)
		return tree, gitDir, err
	}
	return "", "", nil
}

// External returns the repository of a linked worktree or a submodule, if that repository lies
// outside tree, has the same owner, and itself names tree as one of its own. Otherwise it returns "".
// Its only errors are failures.
func External(tree string) (string, error) {
	repository, err := external(hostfs.FS{}, tree)
	if !hostfs.IsFailure(err) {
		return repository, nil // A repository that is absent or unreadable has not named tree.
	}
	return "", err
}

func external(host hostfs.FS, tree string) (string, error) {
	gitDir, err := Linked(host, tree)
	if gitDir == "" || safefile.Within(gitDir, tree) {
		return "", err
	}
	repository, namedTree, err := pointerBack(host, gitDir)
	if namedTree != tree {
		return "", err
	}
	objects, err := host.Lstat(repository + "/objects")
	if err != nil {
		return "", err
	}
	top, err := host.Lstat(tree)
	if err != nil {
		return "", err
	}
	if objects.Uid != top.Uid || hostfs.IsKind(objects, unix.S_IFLNK) {
		return "", nil
	}
	return repository, nil
}

// pointerBack returns the repository that holds gitDir, and the working tree that gitDir names as its own.
func pointerBack(host hostfs.FS, gitDir string) (repository, tree string, err error) {
	if filepath.Base(filepath.Dir(gitDir)) == "worktrees" {
		named, err := readPointer(host, gitDir+"/gitdir", "")
		if named != "" || err != nil {
			// The repository is found by position, since commondir could name any other.
			return filepath.Dir(filepath.Dir(gitDir)), strings.TrimSuffix(named, "/.git"), err
		}
	}
	if !strings.Contains(gitDir, "/.git/modules/") {
		return "", "", nil
	}
	config, err := ReadConfig(host, gitDir+"/config")
	if errors.Is(err, ErrSyntax) {
		return "", "", nil // Git cannot use this repository either.
	}
	if tree, ok := Pointer(config.Get("core.worktree"), gitDir); ok {
		return gitDir, tree, nil
	}
	return "", "", err
}
