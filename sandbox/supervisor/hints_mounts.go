package supervisor

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// mountOf returns the mount that shows a path in this session, as it is for a command that may write.
func (q *inquiry) mountOf(path string) (innermost policy.Mount, ok bool) {
	for _, m := range q.policy.MountsFor(true, q.granted) {
		if safefile.Within(path, m.Path) && len(m.Path) > len(innermost.Path) {
			innermost, ok = m, true
		}
	}
	return innermost, ok
}

func (q *inquiry) isMounted(path string) bool {
	_, ok := q.mountOf(path)
	return ok
}

func withinAny(path string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return safefile.Within(path, dir) })
}

func (q *inquiry) isTmp(path string) bool {
	return withinAny(path, "/tmp", "/var/tmp", "/dev/shm") && !q.isMounted(path) && !safefile.Within(path, q.policy.Home)
}

func (q *inquiry) readOnly(c complaint) string {
	if c.problem != isReadOnly {
		return ""
	}
	paths := q.paths(c)
	for _, path := range paths {
		if hint := q.whyReadOnly(path); hint != "" {
			return hint
		}
	}
	if paths != nil || !c.certain {
		return ""
	}
	if hint := q.whyReadOnly(q.result.Cwd); hint != "" {
		return hint
	}
	return fmt.Sprintf("Commands can write only to %s, /tmp and their private home. The operator can add a folder with --rw PATH.",
		strings.Join(q.policy.Whitelist(), ", "))
}

// whyReadOnly returns "" for a path that the sandbox lets this command write to, or that the host has read-only too.
func (q *inquiry) whyReadOnly(path string) string {
	p := q.policy
	m, mounted := q.mountOf(path)
	var host unix.Statfs_t
	switch {
	case withinAny(path, "/proc/sys", "/sys", "/dev") && !withinAny(path, "/dev/shm", "/dev/null", "/dev/stdout", "/dev/stderr"):
		return fmt.Sprintf("%s belongs to the kernel, and is read-only in every sandbox. No setting allows writing to it.", path)
	case !mounted && (q.isTmp(path) || withinAny(path, p.Home, "/proc", "/dev")):
		return ""
	case !mounted:
		return fmt.Sprintf("%s is outside the whitelist, where the sandbox's root is read-only. The operator can mount a folder of the host with --rw %s.",
			path, q.folderFor(path))
	case m.Writable && q.decision.Writable, unix.Statfs(m.Path, &host) == nil && host.Flags&unix.ST_RDONLY != 0:
		return ""
	case m.Writable:
		return fmt.Sprintf("%s is read-only for this call: %s.", path, q.whyNoWriting())
	case m.AsOwner && p.Config.Filesystem.Workspace != "writable" && (m.Path == p.Workspace || slices.Contains(q.granted, m.Path)):
		return fmt.Sprintf("%s is read-only, as filesystem.workspace says in the profile %s. The operator can allow writing with --profile workspace or --rw %s.",
			path, p.Config.Profile, quote(m.Path))
	case !m.AsOwner && withinAny(path, "/usr", "/etc", "/bin", "/sbin", "/lib", "/var/lib/dpkg", "/nix"):
		return fmt.Sprintf("%s is part of the system, which is read-only (filesystem.system). Install into the workspace or the home instead, "+
			"or have the operator install it on the host; --rw %s would let commands change the host's own.", path, quote(filepath.Dir(path)))
	}
	return fmt.Sprintf("%s is in the read-only mount %s. Write to the workspace instead, or the operator can allow it with --rw %s.", path, m.Path, quote(m.Path))
}

func (q *inquiry) whyNoWriting() string {
	switch {
	case !slices.Contains(q.caller.permissions, PermitWrite):
		return "its token lacks the write permission (cordon token create --permissions vet,read,write)"
	case q.request.ReadOnly:
		return "it was made as a read command, so use a tool other than execute_read_command"
	}
	return "the class write has not been approved (commands.approve), so ask for it with approve_command_type"
}

// folderFor names the host's folder for a path that could not be made, or for the operand that needed it as a parent.
func (q *inquiry) folderFor(path string) string {
	if i := slices.IndexFunc(q.decision.Operands, func(operand string) bool { return safefile.Within(operand, path) }); i >= 0 {
		path = q.decision.Operands[i]
	}
	if dir := q.policy.LocateOperand(path); dir.Grantable() {
		return quote(dir.Path)
	}
	return "PATH"
}

// missingPath learns from the host which folders it has, as any request can, and never which files.
func (q *inquiry) missingPath(c complaint) string {
	if c.problem != isMissing || !hasPhrase(strings.ToLower(c.line), "no such file", "enoent", "directory nonexistent", "cannot find module") || q.missingProgram(c) != "" {
		return ""
	}
	// An operand is known whole, where a message leaves it unclear whether a space is part of the name.
	paths := slices.DeleteFunc(slices.Clone(q.decision.Operands), func(path string) bool { return !strings.Contains(c.line, path+":") })
	for _, path := range append(paths, q.paths(c)...) {
		named := slices.Contains(q.decision.Operands, path)
		if !named && !c.certain {
			continue
		}
		path = q.followLinks(path)
		if q.isMounted(path) || q.policy.IsLinked(path) {
			continue
		}
		dir := q.policy.LocateOperand(path)
		switch {
		// Programs try many paths that no host has, so one that the caller did not name must be close to a real folder.
		case dir.Grantable() && !q.isMounted(dir.Path) && (named || dir.Path == path || dir.Path == filepath.Dir(path)):
			return fmt.Sprintf("%s is outside the whitelist, so it does not exist for a command. Ask for it with approve_directory, "+
				"or the operator can mount it with --ro %s (--rw to write).", dir.Path, quote(dir.Path))
		case named && (safefile.Within(path, "/etc") || filepath.Dir(path) == q.policy.Home && strings.HasPrefix(filepath.Base(path), ".")) &&
			!withinAny(path, q.policy.Hidden...):
			return fmt.Sprintf("Commands have a private home and only part of /etc. If the host has %s, the operator can mount it with --ro %s.", path, quote(path))
		}
	}
	return ""
}

// followLinks returns where a path leads in the sandbox. It reads links in mounts as text, and looks at nothing outside them.
func (q *inquiry) followLinks(path string) string {
	const maxLinks = 8
	for range maxLinks {
		next := path
		for link := path; next == path && q.isMounted(link) && !withinAny(link, q.policy.Hidden...); link = filepath.Dir(link) {
			if target, ok := readLink(link); ok && filepath.IsAbs(target) {
				next = filepath.Join(target, path[len(link):])
			} else if ok {
				next = filepath.Join(filepath.Dir(link), target, path[len(link):])
			}
		}
		if next == path {
			break
		}
		path = next
	}
	return path
}

// readLink fails if there is another link on the way to this one.
func readLink(path string) (string, bool) {
	dir, err := safefile.Open(filepath.Dir(path))
	if err != nil {
		return "", false
	}
	defer unix.Close(dir)
	target := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(dir, filepath.Base(path), target)
	return string(target[:max(n, 0)]), err == nil
}

// missingRepository explains a workspace that is only a part of one.
func (q *inquiry) missingRepository(c complaint) string {
	// Git says this when its search came to nothing, and names the path when it was given one.
	if c.problem != isNoRepository || !strings.Contains(c.line, "(or any") ||
		slices.ContainsFunc(q.dirs, func(dir string) bool { return !safefile.Within(dir, q.policy.Workspace) }) {
		return ""
	}
	for dir := q.policy.Workspace; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Lstat(dir + "/.git"); err != nil {
			continue
		}
		if q.isMounted(dir) || !q.policy.Locate(dir).Grantable() {
			break
		}
		return fmt.Sprintf("The workspace is part of the repository %s, whose .git is outside the whitelist. The operator can use --workspace %s.", dir, quote(dir))
	}
	return ""
}

// filledTmp recognises a /tmp that was full for a while, and had room again when the command ended.
func (q *inquiry) filledTmp(exit sandbox.Exit) bool {
	return slices.ContainsFunc(q.complaints, func(c complaint) bool {
		if c.problem != isFull || strings.Contains(q.result.Command+c.line, "/dev/full") {
			return false
		}
		size := int64(q.policy.Config.Limits.TmpSize)
		// What is written to /tmp counts as the job's memory.
		used := exit.PeakMemory >= size/2 || hasPhrase(q.result.Command, "/tmp", "/dev/shm", "mktemp", "TMPDIR")
		// Many messages name no file. With more room on the disks than /tmp has at all, it was not they that filled.
		return (c.certain || used) && slices.ContainsFunc(q.paths(c), q.isTmp) ||
			used && c.certain && hasRoom(q.policy.Workspace, size) && hasRoom(q.policy.StateDir, size) && !slices.ContainsFunc(namesIn(c.line), filepath.IsAbs)
	})
}

func hasRoom(dir string, size int64) bool {
	var disk unix.Statfs_t
	return unix.Statfs(dir, &disk) == nil && disk.Bavail*uint64(disk.Bsize) > uint64(size)
}
