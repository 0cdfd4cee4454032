package policy

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// findBlockedFiles returns the files behind the names in commands.blocked, for
// the sandbox to hide. A script or a build then cannot start or copy them either.
func (p *Policy) findBlockedFiles() []string {
	var files []string
	dirs := filepath.SplitList(newEnviron(p.Env)["PATH"] + ":" + defaultPath)
	for _, entry := range p.Config.Commands.Blocked {
		name := filepath.Base(entry)
		// The kernel cannot see a subcommand, nor tell a shell that was asked for from one that runs a script.
		if strings.Contains(entry, " ") || slices.Contains([]string{"bash", "sh", "dash"}, name) {
			continue
		}
		for _, dir := range append(slices.Clip(dirs), filepath.Dir(entry)) {
			if !filepath.IsAbs(dir) {
				continue
			}
			found, err := locate(filepath.Join(dir, name))
			// What lies in a writable folder, a command could make again. A file of
			// quite another name, such as busybox, is many programs besides.
			m, mounted := p.mountOf(found.path)
			if err == nil && found.exists && mounted && !m.Writable && strings.Contains(filepath.Base(found.path), name) {
				files = append(files, otherNames(found.path, name)...)
			}
		}
	}
	slices.Sort(files)
	return slices.Compact(files)
}

// otherNames returns path with its hard links, such as perl5.36.0 beside perl.
func otherNames(path, name string) []string {
	info, err := os.Lstat(path)
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	paths := []string{path}
	similar, _ := filepath.Glob(filepath.Join(filepath.Dir(path), name+"[0-9-]*"))
	for _, other := range similar {
		if otherInfo, err := os.Lstat(other); err == nil && os.SameFile(info, otherInfo) {
			paths = append(paths, other)
		}
	}
	return paths
}
