package hint

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
)

// missingPath explains ENOENT for a path that is not mounted. The hint shows which directories the host has, as a
// request for one of them would. It is the same whether or not the host has the file.
func (d *diagnosis) missingPath(line errorLine) Hint {
	// "not found" alone is said of too many things that are not files.
	if line.problem != notFound || !line.says("no such file", "enoent", "directory nonexistent", "cannot find module") {
		return noHint
	}
	if d.missingProgram(line) != noHint {
		return noHint
	}
	// Operands come first because they are known whole. A message leaves it unclear whether a space is in the name.
	var paths []string
	for _, operand := range d.Operands {
		if strings.Contains(line.text, operand+":") {
			paths = append(paths, operand)
		}
	}
	for _, path := range append(paths, d.pathsIn(line)...) {
		isOperand := slices.Contains(d.Operands, path)
		if !isOperand && !line.certain {
			continue
		}
		if h := d.whyMissing(d.followSymlinks(path), isOperand); h != noHint {
			return h
		}
	}
	return noHint
}

// whyMissing returns no hint for a path that the sandbox shows as the host has it. isOperand says that the command
// itself names the path.
func (d *diagnosis) whyMissing(path string, isOperand bool) Hint {
	if d.isMounted(path) || d.Policy.IsLinked(path) {
		return noHint
	}
	dir := d.Policy.LocateOperand(path)
	// Programs try many paths that no host has. A path that the command does not name counts only if it is a real
	// directory or lies directly in one.
	isLikely := isOperand || dir.Path == path || dir.Path == filepath.Dir(path)
	// A path that an image's own program looks for is the image's to have.
	isHosts := d.Policy.Image == nil || isOperand
	if isLikely && isHosts && dir.Grantable() && !d.isMounted(dir.Path) {
		flag := "--ro " + Quote(dir.Path)
		return Hint{
			Kind: PathNotMounted, Path: dir.Path, Flag: flag,
			Text: fmt.Sprintf("%s is outside the whitelist, so it does not exist for a command. "+
				"Ask for it with approve_directory, or the operator can mount it with %s (--rw to write).",
				dir.Path, flag),
		}
	}
	// Neither /etc nor the whole home can be approved, but the operator can mount one file of theirs.
	isDotfile := filepath.Dir(path) == d.Policy.Home && strings.HasPrefix(filepath.Base(path), ".")
	if isOperand && (isDotfile || withinAny(path, "/etc")) && !d.isHidden(path) && d.Policy.Image == nil {
		flag := "--ro " + Quote(path)
		return Hint{
			Kind: PathNotMounted, Path: path, Flag: flag,
			Text: fmt.Sprintf("Commands have a private home and only part of /etc. "+
				"If the host has %s, the operator can mount it with %s.", path, flag),
		}
	}
	return noHint
}

// missingRepository explains why git finds no repository when the workspace is a subdirectory of one.
func (d *diagnosis) missingRepository(line errorLine) Hint {
	// Git says "(or any of the parent directories)" or "(or any parent up to mount point" when its search has failed.
	// When it was given a path, it names the path instead.
	if line.problem != noRepository || !strings.Contains(line.text, "(or any") {
		return noHint
	}
	leavesWorkspace := slices.ContainsFunc(d.dirs, func(dir string) bool { return !withinAny(dir, d.Policy.Workspace) })
	if leavesWorkspace {
		return noHint
	}
	for dir := d.Policy.Workspace; dir != "/"; dir = filepath.Dir(dir) {
		_, err := d.Filesystem.Lstat(dir + "/.git")
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil || d.isMounted(dir) || !d.Policy.Locate(dir).Grantable() {
			return noHint
		}
		flag := "--workspace " + Quote(dir)
		return Hint{
			Kind: RepositoryNotMounted, Path: dir, Flag: flag,
			Text: fmt.Sprintf("The workspace is part of the repository %s, whose .git is outside the whitelist. "+
				"The operator can use %s.", dir, flag),
		}
	}
	return noHint
}
