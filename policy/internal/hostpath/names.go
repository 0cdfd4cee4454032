package hostpath

import (
	"slices"
	"strings"
)

// The functions in this file compare clean, absolute paths, and do no I/O.

// Within reports whether path is one of dirs or lies beneath one. It compares by component, so /work is not within
// /wo. Every path is within "/".
func Within(path string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool {
		return path == dir || dir == "/" || strings.HasPrefix(path, dir+"/")
	})
}

// IsKernelDir reports whether path is the root, or part of an interface to the kernel.
func IsKernelDir(path string) bool {
	return path == "/" || Within(path, "/proc", "/sys") || Within(path, "/dev") && !Within(path, "/dev/shm")
}

// IsSystemDir reports whether path belongs to the operating system. A directory such as /var/www or /usr/src/app
// holds somebody's work, and does not.
func IsSystemDir(path string) bool {
	// These belong to the system themselves, but what is beneath them may not.
	parents := []string{"/usr", "/usr/local", "/usr/share", "/var", "/var/lib", "/var/spool", "/opt", "/home"}
	trees := []string{
		"/etc", "/boot", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix", "/var/spool/cron",
		"/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib32", "/usr/lib64", "/usr/libexec",
		"/usr/local/bin", "/usr/local/sbin",
	}
	return IsKernelDir(path) || slices.Contains(parents, path) || Within(path, trees...) ||
		Within(path, "/run") && !Within(path, "/run/media")
}
