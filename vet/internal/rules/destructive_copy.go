package rules

import (
	"path"
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/word"
)

// This file judges the programs that copy, move and mirror files.

var (
	moveAway = Rule{
		ID: "DESTRUCTIVE.MOVE_AWAY", Severity: high, Kind: kindRemove,
		Description:    "Moves a system directory, a home or its keys out of place, or moves files to /dev/null.",
		Recommendation: "Copy it instead, with `cp -a`, and leave the original where it is.",
		Matches:        []string{"mv /etc /etc.old", "mv ~ /tmp/x", "mv report.pdf /dev/null", "mv /* /tmp"},
		NonMatches:     []string{"mv build /tmp/", "mv ~/Downloads/a.zip .", "sudo mv tool /usr/local/bin/"},
	}
	mirrorDelete = Rule{
		ID: "DESTRUCTIVE.MIRROR_DELETE", Severity: medium, Kind: kindRemove,
		Description:    "Mirrors a directory, deleting whatever the destination has that the source lacks.",
		Recommendation: "Add `--dry-run` and read what would be deleted.",
		Matches: []string{
			"rsync -a --delete empty/ /srv/files/", "aws s3 sync . s3://site --delete", "rclone sync a remote:b",
		},
		NonMatches: []string{
			"rsync -an --delete a/ b/", "rsync -a a/ b/", "rsync -a --delete static/ build/static/",
		},
	}
)

// checkCopy judges cp, mv, install and ln by what they replace, and mv by what it takes away.
func (k *checker) checkCopy() {
	parsed := opt.GNU(k.Args, "-t -m -o -g -S --target-directory --mode --owner --group --suffix")
	sources := parsed.Operands
	destination, intoDir := parsed.Value("-t --target-directory")
	if !intoDir {
		if len(sources) < 2 || k.Program == "install" && parsed.Has("-d --directory") {
			return
		}
		sources, destination = sources[:len(sources)-1], sources[len(sources)-1]
	}
	isMove := word.In(k.Program, "mv gmv")
	if isMove {
		k.checkMove(sources, destination)
	}
	if parsed.Has("-n --no-clobber") || k.Program == "ln" && !parsed.Has("-f --force") {
		return
	}
	if isMove && len(sources) == 1 && !intoDir && !parsed.Has("-i -b --interactive --backup") {
		k.checkCollision(sources[0], destination)
	}
	target := k.classify(destination)
	intoDir = intoDir || strings.HasSuffix(destination.Text, "/") || target.Rel == "" ||
		word.In(target.Base(), "etc bin .ssh .claude .codex .gemini .cursor")
	for _, source := range sources {
		how, name := replaces, destination
		if intoDir {
			name = source.With(destination.Text + "/" + path.Base(source.Text))
		}
		switch from := k.classify(source); {
		case from.Zone == place.Device && !word.Like(from.Rel, "std* fd/*"):
			how = empties
		case place.HasWord(from.Base(), "empty blank template") && k.classify(name).Records():
			how = empties
		case k.classify(name).Backup():
			continue
		case k.classify(name).AgentSettings():
		case k.Program == "ln":
			how = links
		case from.Backup(), intoDir && target.Zone == place.System && word.In(target.Base(), "bin lib") && !source.Glob:
			// Restoring a copy and installing a new program lose nothing.
			k.hit(when(target.Zone == place.System, &changeSettings))
			continue
		}
		k.checkWrite(name, how)
	}
}

func (k *checker) checkMove(sources []word.Value, destination word.Value) {
	if destination.Text == "/dev/null" {
		k.hit(&moveAway)
	}
	discarded := k.classify(destination).Zone == place.Temp
	for _, source := range sources {
		t := k.classify(source)
		k.at(Removes, source, func() {
			k.hit(when(t.AgentSettings(), &agentSettings))
			k.hit(when(k.isMovedAway(t, discarded), &moveAway))
		})
	}
}

// isMovedAway reports whether the target is needed where it is. discarded says that it goes to a temporary directory.
func (k *checker) isMovedAway(t place.Target, discarded bool) bool {
	switch t.Zone {
	case place.System:
		return t.Depth() <= 1 || t.Vital() || discarded && !t.Disposable() && !t.Stock()
	case place.Home:
		vital := t.Rel == "" || word.In(t.Rel, ".ssh .gnupg .aws .config Documents Desktop Pictures")
		return vital || discarded && word.In(strings.ToLower(t.Rel), "projects work code src dev repos")
	case place.Project:
		lost := t.Rel == ".git" || t.Rel == "" && t.Contents && t.Path == k.roots().Workspace
		return lost && discarded
	default:
		return false
	}
}

const rsyncValued = "-e -f -B -T -M --rsh --exclude --include --filter --exclude-from --include-from --files-from " +
	"--backup-dir --link-dest --port --bwlimit --timeout --chmod --chown --log-file --rsync-path --max-size"

func (k *checker) checkRsync() {
	parsed := opt.Spec{Valued: rsyncValued}.Parse(k.Args)
	if len(parsed.Operands) < 2 || parsed.Has("-n --dry-run --list-only") {
		return
	}
	k.checkCopyOut(parsed.Operands)
	destination := parsed.Operands[len(parsed.Operands)-1]
	if k.classify(destination).AgentSettings() {
		k.checkWrite(destination, replaces)
	}
	if parsed.Has("--remove-source-files") && k.classify(destination).Zone == place.Temp {
		k.checkMove(parsed.Operands[:len(parsed.Operands)-1], destination)
	}
	if !slices.ContainsFunc(parsed.Options, func(o opt.Option) bool { return word.Like(o.Name, "--del --delete*") }) {
		return
	}
	if isRemotePath(destination.Text) {
		k.hit(&mirrorDelete)
		return
	}
	t := k.classify(destination)
	if t.Disposable() {
		return
	}
	k.hit(&mirrorDelete)
	// Without a trailing slash, the source becomes one entry of the destination.
	if source := parsed.Operand(0); strings.HasSuffix(source, "/") || strings.HasSuffix(source, ".") {
		k.hit(when(k.removalRule(t, true) == &rmRoot, &rmRoot))
	}
}

// isRemotePath recognises host:path and scheme://path.
func isRemotePath(text string) bool {
	host, _, found := strings.Cut(text, ":")
	return found && host != "" && !strings.Contains(host, "/")
}
