package pid1

import (
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/wire"
)

// lookPath searches the job's PATH as a shell does, and like a shell skips an entry that it cannot stat.
// With no match it returns a path on which execve fails with the error that a shell would report.
func lookPath(p wire.Program) string {
	if strings.Contains(p.Path, "/") {
		return p.Path
	}
	var search, notExecutable string
	for _, variable := range p.Env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			search = value
		}
	}
	for _, dir := range filepath.SplitList(search) {
		if !filepath.IsAbs(dir) {
			dir = p.Dir + "/" + dir
		}
		path := dir + "/" + p.Path
		var stat unix.Stat_t
		if unix.Stat(path, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		if unix.Access(path, unix.X_OK) == nil {
			return path
		}
		notExecutable = path
	}
	return notExecutable
}
