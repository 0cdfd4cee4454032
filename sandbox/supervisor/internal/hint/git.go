package hint

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/hostfs"
	"github.com/cordon/cordon/sandbox/supervisor/internal/gitsettings"
	"github.com/cordon/cordon/vet"
)

// HookSkipped describes a git hook that the host has and the sandbox does not show.
const HookSkipped Kind = "hook_skipped"

// refusingHooks lists, by git's subcommand, the hooks that can refuse it.
var refusingHooks = map[string]string{
	"commit":      "pre-commit prepare-commit-msg commit-msg",
	"merge":       "pre-merge-commit prepare-commit-msg commit-msg",
	"pull":        "pre-merge-commit prepare-commit-msg commit-msg pre-rebase",
	"cherry-pick": "prepare-commit-msg",
	"revert":      "prepare-commit-msg",
	"rebase":      "pre-rebase",
	"am":          "applypatch-msg pre-applypatch",
	"push":        "pre-push",
}

// A gitCall is one run of git. Its subcommand may be unknown.
type gitCall struct{ dir, subcommand string }

// Git returns hints for the parts of a repository that git needed and that are not mounted: its git directory, borrowed
// objects, and hooks. Commands can write the files that name these, so only the operator may mount them.
//
// Git skips a missing hook without a word. So unlike Explain, Git looks at the host after every command, to see whether
// it has made a commit since it started.
func Git(f Facts, started time.Time) (hints []Hint) {
	d := newDiagnosis(f)
	output := f.Stderr
	if f.MergeOutput || strings.Contains(f.Script, "2>&1") {
		output += f.Stdout
	}
	lacksGitDir := hasPhrase(output, "not a git repository: ", "gitfile does not point")
	lacksObjects := hasPhrase(output, "objects/info/alternates", "alternate object path")

	var calls []gitCall
	if d.hasCommittedSince(started) {
		calls = append(calls, gitCall{f.Cwd, "commit"})
	}
	if lacksGitDir || lacksObjects {
		calls = append(calls, gitCall{dir: f.Cwd})
	}
	if len(calls) == 0 && !mayRunHooks(f.Script+strings.Join(f.Argv, " ")) {
		return nil
	}
	d.analyzeCommand()
	for _, call := range d.addGitCalls(calls) {
		tree, gitDir, err := gitrepo.Find(hostfs.FS{}, call.dir)
		if err != nil || gitDir == "" || !d.isMounted(tree) || d.isHidden(tree) {
			continue
		}
		d.addExternalRepository(tree)
		var h Hint
		switch {
		case !d.isMounted(gitDir) && lacksGitDir:
			h = d.missingGitDir(tree, gitDir)
		case !d.isMounted(gitDir):
		case lacksObjects:
			h = d.missingObjects(gitDir)
		default:
			h = d.skippedHook(tree, gitDir, refusingHooks[call.subcommand])
		}
		if h != noHint && !slices.ContainsFunc(hints, func(old Hint) bool { return old.Flag == h.Flag }) {
			hints = append(hints, h)
		}
	}
	return hints
}

// hasCommittedSince notices a commit in the working directory that a script or an alias made.
func (d *diagnosis) hasCommittedSince(started time.Time) bool {
	if !d.Writable {
		return false
	}
	_, gitDir, _ := gitrepo.Find(hostfs.FS{}, d.Cwd) // An error costs only the hint.
	if gitDir == "" {
		return false
	}
	// The kernel stamps files with a clock that lags by up to one tick.
	const tick = 10 * time.Millisecond
	stat, err := d.Filesystem.Lstat(gitDir + "/COMMIT_EDITMSG")
	stamp := time.Unix(stat.Mtim.Unix())
	return err == nil && stamp.After(started.Add(-tick)) && !stamp.After(time.Now())
}

// mayRunHooks spares most commands a second parse.
func mayRunHooks(command string) bool {
	if !strings.Contains(command, "git") {
		return false
	}
	for subcommand := range refusingHooks {
		if strings.Contains(command, " "+subcommand) {
			return true
		}
	}
	return false
}

// addGitCalls adds the different runs of git that the command spells out.
func (d *diagnosis) addGitCalls(calls []gitCall) []gitCall {
	const maxCalls = 32
	for _, invocation := range d.calls {
		if invocation.Program != "git" || invocation.Remote || len(calls) == maxCalls {
			continue
		}
		call := parseGitCall(invocation)
		if filepath.IsAbs(call.dir) && !slices.Contains(calls, call) {
			calls = append(calls, call)
		}
	}
	return calls
}

// parseGitCall leaves empty what depends on a value that is not known.
func parseGitCall(invocation vet.Invocation) (call gitCall) {
	call.dir, _ = invocation.Dir.Literal()
	var option string
	for _, value := range invocation.Args {
		arg, _ := value.Literal()
		switch {
		case option == "-C" && (filepath.IsAbs(arg) || arg == ""):
			call.dir, option = arg, ""
		case option == "-C":
			call.dir, option = filepath.Join(call.dir, arg), ""
		case option == "-c":
			option = ""
		case strings.HasPrefix(arg, "-"):
			option = arg
		default:
			return gitCall{filepath.Clean(call.dir), arg}
		}
	}
	return call
}

// addExternalRepository adds to d.mounts the repository of a linked worktree, which the session mounts by itself.
func (d *diagnosis) addExternalRepository(tree string) {
	if !d.Policy.IsChosen(tree) {
		return
	}
	if dir, err := gitrepo.External(tree); err == nil && dir != "" {
		d.mounts = append(d.mounts, policy.Mount{Path: dir, AsOwner: true})
	}
}

// hostHas reports whether the host has a file outside cordon's own, with any of these bits in its mode.
func (d *diagnosis) hostHas(path string, bits uint32) bool {
	resolved, err := d.Policy.Trust(path)
	if err != nil || d.isHidden(resolved) {
		return false
	}
	stat, err := d.Filesystem.Lstat(resolved)
	return err == nil && stat.Mode&bits != 0
}

// isShown reports whether a path leads into a mount inside, once the symlinks in mounts have been followed.
func (d *diagnosis) isShown(path string) bool {
	if !d.Policy.IsLinked(path) {
		return d.isMounted(path)
	}
	resolved, err := d.Policy.Trust(path)
	return err == nil && d.isMounted(resolved)
}

// missingGitDir names only a real repository, so that a planted .git file cannot have just any directory suggested.
func (d *diagnosis) missingGitDir(tree, gitDir string) Hint {
	if filepath.Base(filepath.Dir(gitDir)) == "worktrees" {
		gitDir = filepath.Dir(filepath.Dir(gitDir))
	}
	if d.isShown(gitDir) || !d.hostHas(gitDir+"/HEAD", unix.S_IFREG) || !d.hostHas(gitDir+"/objects", unix.S_IFDIR) {
		return noHint
	}
	flag := "--rw " + Quote(gitDir)
	return Hint{
		Kind: RepositoryNotMounted, Path: gitDir, Flag: flag,
		Text: fmt.Sprintf("%s/.git names the git directory %s, which is outside the whitelist. A command could have "+
			"written that name, so cordon does not act on it. If it is right, the operator can use %s.",
			tree, gitDir, flag),
	}
}

// missingObjects finds the first directory that a repository borrows objects from, and that is not mounted.
func (d *diagnosis) missingObjects(gitDir string) Hint {
	const maxStores, maxList = 16, 8 << 10
	common, err := gitrepo.Common(hostfs.FS{}, gitDir)
	if err != nil || !d.isMounted(common) {
		return noHint
	}
	for stores, i := []string{common + "/objects"}, 0; i < min(len(stores), maxStores); i++ {
		store := d.followSymlinks(stores[i])
		if !d.isShown(store) && d.hostHas(store+"/pack", unix.S_IFDIR) {
			flag := "--ro " + Quote(store)
			return Hint{
				Kind: RepositoryNotMounted, Path: store, Flag: flag,
				Text: fmt.Sprintf("The repository borrows objects from %s, which is outside the whitelist. A command "+
					"could have written that name, so cordon does not act on it. "+
					"If it is right, the operator can use %s.", store, flag),
			}
		}
		if !d.isMounted(store) || d.isHidden(store) {
			continue
		}
		list, _ := d.Filesystem.ReadHead(store+"/info/alternates", maxList) // Most stores have none.
		for line := range strings.Lines(string(list)) {
			switch line = strings.TrimSuffix(line, "\n"); {
			case filepath.IsAbs(line):
				stores = append(stores, filepath.Clean(line))
			case line != "" && line[0] != '#':
				stores = append(stores, filepath.Join(store, line))
			}
		}
	}
	return noHint
}

// skippedHook returns a hint for the first of the named hooks that git finds on the host, and not inside.
func (d *diagnosis) skippedHook(tree, gitDir, names string) Hint {
	if names == "" {
		return noHint
	}
	dir, err := gitsettings.HooksDir(d.Policy, tree, gitDir)
	if err != nil {
		return noHint
	}
	// An earlier --ro may have named the directory by way of a symlink.
	if resolved, err := d.Policy.Trust(dir); err == nil && d.isShown(dir) {
		dir = resolved
	}
	for name := range strings.FieldsSeq(names) {
		hook := filepath.Join(dir, name)
		target := d.followSymlinks(hook)
		needed := filepath.Dir(target)
		// A command can choose a symlink's target, so there the hint depends on the directory and not on the file.
		exists := filepath.Base(target) == name && d.hostHas(target, 0o111) ||
			filepath.Base(target) != name && d.hostHas(needed, unix.S_IFDIR)
		if d.isShown(target) || !exists {
			continue
		}
		// A read-only mount above the git directory would make that read-only too.
		if !d.Policy.Locate(needed).Grantable() || withinAny(gitDir, needed) {
			needed = target
		}
		flag := "--ro " + Quote(needed)
		return Hint{
			Kind: HookSkipped, Path: target, Flag: flag, Setting: "filesystem.read_only",
			Text: fmt.Sprintf("Git skips its %s hook here, because %s is outside the whitelist. On the host that hook "+
				"might refuse. The operator can mount it with %s, or with filesystem.read_only.", name, target, flag),
		}
	}
	return noHint
}
