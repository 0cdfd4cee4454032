package hostpath

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// IsExecutable reports whether path is a regular file with an execute bit. A missing path is no error.
func IsExecutable(path string) (bool, error) {
	info, err := os.Lstat(path)
	if IsMissing(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return info.Mode().IsRegular() && info.Mode()&0o111 != 0, nil
}

// ProgramFiles returns path, which is the file behind the program name, with the hard links beside it that add a
// version to name, such as perl5.36.0 beside perl. It returns nothing if path is not a regular file.
func ProgramFiles(path, name string) ([]string, error) {
	info, err := os.Lstat(path)
	if IsMissing(err) {
		return nil, nil
	}
	if err != nil || !info.Mode().IsRegular() {
		return nil, err
	}
	paths := []string{path}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && stat.Nlink == 1 {
		return paths, nil
	}
	dir := filepath.Dir(path)
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		version, ok := strings.CutPrefix(entry.Name(), name)
		if !ok || strings.IndexAny(version, "0123456789-") != 0 {
			continue
		}
		other, err := entry.Info()
		if err != nil && !IsMissing(err) {
			return nil, err
		}
		if err == nil && os.SameFile(info, other) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths, nil
}
