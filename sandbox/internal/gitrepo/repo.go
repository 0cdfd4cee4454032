// Package gitrepo reads what cordon needs of a git repository, without running
// git. Commands can write to all of it, so none of it is believed unchecked.
package gitrepo

import (
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

const (
	// MaxConfig is far above any real configuration.
	MaxConfig  = 1 << 20
	maxPointer = 8 << 10
)

// Pointer returns the path in the text of a file such as commondir, which lies in dir.
// It is false where git, which resolves links before "..", could come to another place.
func Pointer(text, dir string) (string, bool) {
	text = strings.TrimRight(text, "\r\n")
	down := text
	for strings.HasPrefix(down, "../") {
		down = down[len("../"):]
	}
	if text == "" || strings.ContainsAny(text, "\x00\n") || down != ".." && slices.Contains(strings.Split(down, "/"), "..") {
		return "", false
	}
	if filepath.IsAbs(text) {
		dir = "/"
	}
	return filepath.Join(dir, text), true
}

func readPointer(file, prefix string) (string, bool) {
	data, err := safefile.Read(file, maxPointer)
	text, found := strings.CutPrefix(string(data), prefix)
	if err != nil || !found {
		return "", false
	}
	return Pointer(text, filepath.Dir(file))
}

// Linked returns the repository that the .git file of a working tree names.
func Linked(tree string) (gitDir string, ok bool) { return readPointer(tree+"/.git", "gitdir: ") }

// Common returns the folder with a repository's configuration, which linked worktrees share.
func Common(gitDir string) string {
	if common, ok := readPointer(gitDir+"/commondir", ""); ok {
		return common
	}
	return gitDir
}

// Find returns the innermost working tree that holds dir, and its repository.
func Find(dir string) (tree, gitDir string, ok bool) {
	for tree = dir; tree != "/"; tree = filepath.Dir(tree) {
		if stat, err := safefile.Lstat(tree + "/.git"); err == nil {
			if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
				return tree, tree + "/.git", true
			}
			gitDir, ok = Linked(tree)
			return tree, gitDir, ok
		}
	}
	return "", "", false
}

// Elsewhere returns the repository of a linked worktree or a submodule, if it lies
// outside tree, has the same owner, and itself names tree as one of its own.
func Elsewhere(tree string) (string, bool) {
	gitDir, ok := Linked(tree)
	if !ok || safefile.Within(gitDir, tree) {
		return "", false
	}
	// Not by its commondir, which could name any other repository.
	repository, back := filepath.Dir(filepath.Dir(gitDir)), ""
	if named, isWorktree := readPointer(gitDir+"/gitdir", ""); isWorktree && filepath.Base(filepath.Dir(gitDir)) == "worktrees" {
		back = strings.TrimSuffix(named, "/.git")
	} else if strings.Contains(gitDir, "/.git/modules/") {
		repository = gitDir
		back, _ = Pointer(ReadConfig(gitDir+"/config").Get("core.worktree"), gitDir)
	}
	objects, err := safefile.Stat(repository + "/objects")
	top, topErr := safefile.Stat(tree)
	return repository, back == tree && err == nil && topErr == nil && objects.Uid == top.Uid
}
