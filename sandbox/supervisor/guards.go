package supervisor

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/pathguard"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// ignoreFile, in the sandbox's /etc, is git's global ignore file.
const ignoreFile = "gitignore"

func newRules(g policy.Guarded) *pathguard.Rules {
	return pathguard.NewRules(g.Masked, g.Unmasked, g.Protected, g.Unprotected)
}

// roots lists the mounts in which paths are masked and protected: all but the system's.
func (c *caller) roots() []pathguard.Root {
	var roots []pathguard.Root
	for _, m := range c.mounts(true, nil) {
		if chosen := c.policy.IsChosen(m.Path); chosen || m.AsOwner {
			roots = append(roots, pathguard.Root{Path: m.Path, Writable: m.Writable, Scan: chosen})
		}
	}
	return roots
}

// repositories returns the git folders that linked worktrees among the mounts cannot work without.
func (c *caller) repositories(mounts []sandbox.Mount) []sandbox.Mount {
	var needed []sandbox.Mount
	for _, m := range mounts {
		if !c.policy.IsChosen(m.Path) {
			continue
		}
		dir, ok := gitrepo.Elsewhere(m.Path)
		// What the operator mounted stays as they chose.
		if ok && !slices.ContainsFunc(slices.Concat(mounts, needed), func(other sandbox.Mount) bool { return other.AsOwner && safefile.Within(dir, other.Path) }) {
			needed = append(needed, sandbox.Mount{Path: dir, Writable: m.Writable, AsOwner: true})
		}
	}
	return needed
}

// keepFromGuardedFolders denies a grant of what would be masked or protected if it lay in a mount.
func (r *run) keepFromGuardedFolders() {
	for _, dir := range r.decision.Directories {
		rules, flag := newRules(r.caller.policy.Guarded), ""
		if rules.Masks(dir, "/") {
			flag = "--unmask"
		} else if rules.Protects(dir, "/") {
			flag = "--unprotect"
		}
		if flag != "" && r.decision.Action != policy.Deny {
			r.decision.Action, r.decision.About = policy.Deny, policy.AboutDirectory
			r.decision.Reason = dir + " cannot be approved: it is masked or protected"
			r.decision.Hints = []string{fmt.Sprintf("The operator can lift that with %s %s.", flag, quote(dir))}
		}
	}
}

// cover applies what a look has found to a sandbox.
func (b *box) cover(found []pathguard.Restriction) error {
	if !slices.Equal(found, b.found) {
		var unreadable []string
		covers := make([]sandbox.Cover, len(found))
		for i, c := range found {
			if covers[i] = (sandbox.Cover{Path: c.Path, Masked: c.Kind == pathguard.Masked}); covers[i].Masked && !slices.Contains(b.found, c) {
				unreadable = append(unreadable, c.Path)
			}
		}
		if lines := ignoreLines(unreadable, b.mounts); lines != "" {
			if err := b.AppendEtc(ignoreFile, lines); err != nil {
				return err
			}
		}
		b.found, b.covers = found, covers
	}
	return b.Cover(b.covers)
}

func ignoreLines(paths []string, mounts []sandbox.Mount) string {
	var lines []string
	for _, path := range paths {
		for _, m := range mounts {
			if m.AsOwner && strings.HasPrefix(path, m.Path+"/") {
				lines = append(lines, pathguard.IgnoreLines(path, m.Path)...)
			}
		}
	}
	return strings.Join(append(lines, ""), "\n")
}

// reportMoves tells the caller and the log what was quarantined.
func (r *run) reportMoves(moves []pathguard.Move) {
	for _, move := range moves {
		record := r.record(audit.Quarantine, StatusSuccess)
		record.Path = r.safe(move.To, maxField)
		hint := fmt.Sprintf("%s is a protected path, which the host would act on. It was made or changed while a command or job ran (perhaps by the user or an editor), and is now %s.", move.From, filepath.Base(move.To))
		switch {
		case move.Err != nil:
			record.Status, record.Path, record.Error = string(StatusError), r.safe(move.From, maxField), move.Err.Error()
			hint = fmt.Sprintf("%s is a protected path that appeared while a command ran, and could not be moved aside (%v). Check it before the host uses it.", move.From, move.Err)
		case move.Salvaged:
			hint += " Its harmless settings were kept."
		}
		_ = r.append(record) // the finish record meets the same failure, and reports it
		r.result.Hints = append(r.result.Hints, fmt.Sprintf("%s A person can rename it back, or allow it with --unprotect %s (filesystem.unprotected).", hint, quote(move.From)))
	}
}
