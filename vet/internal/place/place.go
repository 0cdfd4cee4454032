// Package place says where a path lies and what is likely to be kept there.
// It judges by name alone, and never looks at a file system.
package place

import (
	"path"
	"strings"

	"github.com/cordon/cordon/vet/internal/word"
)

// Roots are the directories that give paths their meaning. Each may be a hole.
type Roots struct{ Dir, Home, Workspace string }

// NewRoots cleans the given directories, and puts holes for those that are not known.
func NewRoots(dir, home, workspace string) Roots {
	or := func(p, fallback string) string {
		if !path.IsAbs(p) {
			return fallback
		}
		return path.Clean(word.Sanitize(p))
	}
	r := Roots{Dir: or(dir, word.Cwd), Home: or(home, word.Home)}
	r.Workspace = or(workspace, r.Dir)
	return r
}

// Zone is a part of the file system that is treated alike.
type Zone uint8

// The zones.
const (
	Project  Zone = iota // the workspace
	Parent               // a directory that contains the workspace
	Outside              // not the workspace, and none of the below: /data/x, ../other
	Temp                 // /tmp and its like
	Home                 // a user's home
	System               // the root and the operating system's directories
	Device               // /dev
	Unsure               // starts with text that may be empty
	Optional             // starts with text that is harmless unless it is empty
	Opaque               // starts with unknown text that is not empty
)

// Target is a classified path.
type Target struct {
	Zone Zone
	// Path is the cleaned path without a trailing "everything" pattern.
	Path string
	// Rel is Path below the zone's root, and empty for the root itself.
	Rel string
	// Contents is set when the path named everything in Path, as "Path/*" does.
	Contents bool
	// Pattern is set when Rel matches many names.
	Pattern bool
}

// Depth is the number of components of Rel.
func (t Target) Depth() int {
	if t.Rel == "" {
		return 0
	}
	return strings.Count(t.Rel, "/") + 1
}

// Base is the last component of Path.
func (t Target) Base() string { return path.Base(t.Path) }

// rootHoles may stand for an absolute path, so no working directory goes before them.
const rootHoles = word.Home + word.Cwd + word.Temp + word.Unknown + word.NonEmpty + word.Optional +
	word.Curl + word.Wget + word.Fetched + word.Socket + word.Decoded + word.Secret + word.Credential + word.Checked

func startsWithRootHole(p string) bool {
	return len(p) >= len(word.Home) && word.Has(p[:len(word.Home)], rootHoles)
}

// MaxPathBytes is the longest path that Linux accepts. A longer path is not analysed.
const MaxPathBytes = 4096

// Resolve returns p as seen from dir, cleaned. A ".." does not remove a leading hole,
// which may stand for several components.
func Resolve(dir, p string) string {
	if len(p) > MaxPathBytes {
		return word.NonEmpty
	}
	if len(p) > 2 && p[1] == ':' && (p[2] == '/' || p[2] == '\\') && p[0] >= 'A' && p[0] <= 'Z' {
		// The shells of Git for Windows take a drive for a root.
		p = strings.ReplaceAll(p[2:], `\`, "/")
	}
	if !path.IsAbs(p) && !startsWithRootHole(p) {
		p = dir + "/" + p
	}
	if path.IsAbs(p) {
		return path.Clean(p)
	}
	root, rest, _ := strings.Cut(p, "/")
	rest = path.Clean("./" + rest)
	switch {
	case rest == ".":
		return root
	case root == word.Home && Within(rest, ".."):
		return path.Clean("/home/user/" + rest)
	case root == word.Temp && Within(rest, ".."):
		return path.Clean("/tmp/made/" + rest)
	}
	return root + "/" + rest
}

// Within reports whether p is dir or lies beneath it.
func Within(p, dir string) bool {
	_, ok := below(p, dir)
	return ok
}

// WithinAny is Within for a space-separated list of directories.
func WithinAny(p, dirs string) bool {
	for dir := range strings.SplitSeq(dirs, " ") {
		if Within(p, dir) {
			return true
		}
	}
	return false
}

func below(p, dir string) (string, bool) {
	rest, ok := strings.CutPrefix(p, dir)
	if !ok || rest == "" || dir == "/" {
		return rest, ok
	}
	return strings.CutPrefix(rest, "/")
}

// Classify places the path v, as seen from dir.
func (r Roots) Classify(dir string, v word.Value) Target {
	t := Target{Path: Resolve(dir, v.Text)}
	patterns := v.Glob || strings.Contains(v.Text, word.Below)
	for patterns {
		slash := strings.LastIndexByte(t.Path, '/')
		if slash < 0 || !matchesEverything(t.Path[slash+1:]) {
			break
		}
		t.Path, t.Contents = t.Path[:max(slash, 1)], true
	}
	t.Zone, t.Rel = r.zone(t.Path)
	if t.Zone == Temp && patterns && r.coversWorkspace(t) {
		t.Zone, t.Rel = Parent, ""
	}
	t.Pattern = patterns && word.IsPattern(t.Rel) || word.Has(v.Text, word.Below+word.Some) && t.Rel != ""
	return t
}

// coversWorkspace reports whether a pattern matches the workspace or a directory above it.
func (r Roots) coversWorkspace(t Target) bool {
	for dir := r.Workspace; path.IsAbs(dir) && dir != "/"; dir = path.Dir(dir) {
		if matched, _ := path.Match(t.Path, dir); matched {
			return true
		}
	}
	return false
}

// matchesEverything recognises *, **, .*, *.*, .[!.]*, .??* and their like.
func matchesEverything(name string) bool {
	if name == word.Below {
		return true
	}
	if open, end := strings.IndexByte(name, '['), strings.IndexByte(name, ']'); open >= 0 && end > open {
		if class := name[open+1 : end]; strings.ContainsAny(class, "!^") || strings.Contains(class, "a-z") {
			name = name[:open] + name[end+1:]
		}
	}
	return strings.Contains(name, "*") && strings.Trim(name, "*?.") == ""
}

const (
	systemDirs = "bin boot etc lib lib32 lib64 libx32 opt proc run sbin snap sys usr var nix " +
		"System Library Applications private"
	// dataDirs hold what users put there, although they lie in system directories.
	dataDirs = "/var/www /usr/src/app /usr/share/nginx/html"
	tempDirs = "/tmp /var/tmp /dev/shm /private/tmp /var/folders /private/var/folders"
	// homeParents hold one home each for every user, on Linux, macOS and WSL.
	homeParents = "/home /Users /mnt/c/Users /c/Users"
)

func (r Roots) zone(p string) (Zone, string) {
	if rel, ok := below(p, r.Workspace); ok && r.isProject() && (!Within(p, r.Home) || !Within(r.Home, r.Workspace)) {
		return relativeZone(rel)
	}
	if rel, ok := below(p, word.Cwd); ok {
		return relativeZone(rel)
	}
	if rel, ok := below(p, r.Home); ok && r.Home != "/" {
		return Home, rel
	}
	if !path.IsAbs(p) {
		return holeZone(p)
	}
	zone, rel := absoluteZone(p)
	if (zone == Outside || zone == Temp) && strings.Contains(p[1:], "/") && Within(r.Workspace, p) {
		return Parent, ""
	}
	return zone, rel
}

// isProject reports whether paths beneath the workspace count as project files. It is false for a workspace that is
// too broad for that, such as the home.
func (r Roots) isProject() bool {
	if !path.IsAbs(r.Workspace) {
		return true
	}
	zone, rel := absoluteZone(r.Workspace)
	if zone == System {
		return strings.Contains(rel, "/") && !WithinAny(r.Workspace, "/etc /boot /usr/bin /usr/lib /proc /sys")
	}
	return r.Workspace != r.Home && zone != Device && (zone != Home || rel != "")
}

func relativeZone(rel string) (Zone, string) {
	if !Within(rel, "..") {
		return Project, rel
	}
	ups := 0
	for ; Within(rel, ".."); ups++ {
		rel, _ = below(rel, "..")
	}
	// Climbing several levels to a name such as etc is a way to spell the root.
	if first, _, _ := strings.Cut(rel, "/"); ups > 1 && word.In(first, "etc usr var boot home root dev") {
		return absoluteZone("/" + rel)
	}
	if rel == "" {
		return Parent, ""
	}
	return Outside, rel
}

func holeZone(p string) (Zone, string) {
	root, rel, _ := strings.Cut(p, "/")
	switch {
	case root == word.Home:
		return Home, rel
	case strings.HasPrefix(root, word.Temp):
		return Temp, p
	case strings.HasPrefix(root, word.Optional):
		return Optional, rel
	case strings.HasPrefix(root, word.NonEmpty), strings.HasPrefix(root, word.Cwd):
		return Opaque, rel
	}
	return Unsure, rel
}

func absoluteZone(p string) (Zone, string) {
	for dir := range strings.SplitSeq(tempDirs, " ") {
		if rel, ok := below(p, dir); ok {
			return Temp, rel
		}
	}
	for dir := range strings.SplitSeq(homeParents, " ") {
		if rel, ok := below(p, dir); ok {
			_, rel, _ = strings.Cut(rel, "/")
			return Home, rel
		}
	}
	first, rest, _ := strings.Cut(p[1:], "/")
	switch {
	case first == "root":
		return Home, rest
	case first == "dev" && rest != "":
		return Device, rest
	case WithinAny(p, dataDirs):
		return Outside, p[1:]
	case first == "" || first == "dev" || word.In(first, systemDirs) || word.IsPattern(first):
		return System, p[1:]
	}
	return Outside, p[1:]
}
