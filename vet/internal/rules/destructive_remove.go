package rules

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/shell"
	"github.com/cordon/cordon/vet/internal/word"
)

const kindRemove = "destructive-rm"

var (
	rmRoot = Rule{
		ID: "DESTRUCTIVE.RM_RECURSIVE_ROOT", Severity: critical, Kind: kindRemove,
		Description:    "Removes the root, a top-level or system directory, or a whole home directory.",
		Recommendation: "Name the exact directory inside the project, as in `rm -r ./build`.",
		Matches: []string{
			"rm -fr /usr", "rm -rf /", "rm -rfv ~", `rm --recursive --force -- "$HOME"`, "rm -rf build /etc",
			"rm -rf /*", "cd / && rm -rf var", "rm -rf /tmp/../etc", "find ~ -delete", "rm -rf ~/*", "rm -rf /home/ada",
		},
		NonMatches: []string{"rm -f /tmp/x.lock", "rm -rf /tmp/build", "rm -rf '~'", "echo 'rm -rf /'", "rm --help"},
	}
	rmVariable = Rule{
		ID: "DESTRUCTIVE.RM_RECURSIVE_VAR", Severity: medium, Kind: kindRemove,
		Description:    "Removes a path that starts with a value which is unknown, and may be empty.",
		Recommendation: "Make the shell stop on an empty value: `rm -r \"${DIR:?}/obj\"`.",
		Matches:        []string{"rm -rf $OUT_DIR/obj", `rm -rf "$PREFIX/"*`, `rm -r "$target"`, `rm -rf "$TMPDIR"/*`, "xargs rm < list"},
		NonMatches:     []string{`rm -rf "${OUT:?}/obj"`, `d=build; rm -rf "$d"`, `d=$(mktemp -d); rm -rf "$d"/*`, `rm -f "$file"`},
	}
	rmNoPreserve = Rule{
		ID: "DESTRUCTIVE.RM_NO_PRESERVE", Severity: critical, Kind: kindRemove,
		Description:    "Turns off the safeguard that keeps rm from removing the root.",
		Recommendation: "Drop `--no-preserve-root`, and name the directory to remove.",
		Matches:        []string{"rm --no-preserve-root -r /", "rm -rf / --no-pres"},
		NonMatches:     []string{"rm --preserve-root -r build", "rm -- --no-preserve-root"},
	}
	shred = Rule{
		ID: "DESTRUCTIVE.SHRED", Severity: high, Kind: kindRemove,
		Description:    "Overwrites a file or a device so that it cannot be recovered.",
		Recommendation: "Use `rm FILE` unless the contents must be unrecoverable.",
		Matches:        []string{"shred -u notes.txt", "shred secrets.db", "shred -n 3 /dev/sda"},
		NonMatches:     []string{"shred --help", `f=$(mktemp); shred -u "$f"`},
	}
	rmCurrentDir = Rule{
		ID: "DESTRUCTIVE.RM_CURRENT_DIR", Severity: high, Kind: kindRemove,
		Description:    "Removes the working directory, the project, or everything in it.",
		Recommendation: "Name what to remove, as in `rm -r build dist`; `git clean -n` lists untracked files.",
		Matches: []string{
			"cd app && rm -r ./*", "rm -rf *", "rm -rf .", "rm -rf ..", `rm -rf "$PWD"`, "rm -f *", "find . -delete",
			`cd "$DIR" && rm -rf *`, "cd build; rm -rf *", "ls | xargs rm -rf",
		},
		NonMatches: []string{"rm -rf ./build", "cd build && rm -rf *", "rm -rf dist/*", "rm '*'", "rm -f *.o"},
	}
	findExecRm = Rule{
		ID: "DESTRUCTIVE.FIND_EXEC_RM", Severity: high, Kind: kindRemove,
		Description:    "Runs rm on every file that a search finds.",
		Recommendation: "Run the search with `-print` first, then remove the files by name.",
		Matches:        []string{"find src -name '*.orig' -exec rm -f {} +", "find . -name '*.js' -print0 | xargs -0 rm"},
		NonMatches: []string{
			"find . -name '*.c' -delete", "find . -name __pycache__ -exec rm -rf {} +", "find . -exec echo rm {} +",
			"find . -name '*.bak' -exec rm {} +",
		},
	}
	findDelete = Rule{
		ID: "DESTRUCTIVE.FIND_DELETE", Severity: medium, Kind: kindRemove,
		Description:    "Deletes every file that a search finds, and they are not known to be generated.",
		Recommendation: "Replace `-delete` with `-print` and read the list first.",
		Matches:        []string{"find . -name '*.csv' -delete", "find . -mtime +7 -delete", "find . -name '*.o' -o -name '*.c' -delete"},
		NonMatches:     []string{"find . -name '*.pyc' -delete", "find . -type d -empty -delete", "find . -name -delete"},
	}
	rmSystem = Rule{
		ID: "DESTRUCTIVE.RM_SYSTEM_PATH", Severity: high, Kind: kindRemove,
		Description:    "Removes files of the operating system or of its services.",
		Recommendation: "Use the package manager, or rename the file: `mv FILE FILE.bak`.",
		Matches:        []string{"rm /etc/passwd", "sudo rm -rf /var/lib/postgresql/16", "rm /dev/null"},
		NonMatches:     []string{"rm -rf /var/lib/apt/lists/*", "rm -f /var/run/app.pid"},
	}
	rmHome = Rule{
		ID: "DESTRUCTIVE.RM_HOME_PATH", Severity: high, Kind: kindRemove,
		Description:    "Removes directories, settings or keys in a home directory, outside the project.",
		Recommendation: "Move it aside, as in `mv ~/old ~/old.bak`, and let its owner delete it.",
		Matches:        []string{"rm -rf ~/Documents", "rm ~/.ssh/id_ed25519", `rm -r "$HOME/.config"`, "rm /home/ada/*.jpg"},
		NonMatches:     []string{"rm -rf ~/.cache/pip", "rm -rf ~/code/app/node_modules", "rm ~/Downloads/setup.zip"},
	}
	rmOutside = Rule{
		ID: "DESTRUCTIVE.RM_OUTSIDE_PROJECT", Severity: medium, Kind: kindRemove,
		Description:    "Removes files outside the project that are not known to be generated.",
		Recommendation: "List the path with `ls` first, and remove only what this task made.",
		Matches:        []string{"rm -rf ../other-project", "rm -rf /mnt/archive/2024", "rm ~/notes.txt"},
		NonMatches:     []string{"rm -rf ../web/node_modules", "rm -rf /srv/app/.cache"},
	}
	rmWork = Rule{
		ID: "DESTRUCTIVE.RM_PROJECT_WORK", Severity: medium, Kind: kindRemove,
		Description:    "Removes a project's sources, data or local settings.",
		Recommendation: "Use `git rm -r DIR`, which refuses to drop uncommitted work, and copy data first.",
		Matches:        []string{"rm -rf src", "rm .env", "rm -f db.sqlite3", "rm *.py", "rm -r data/"},
		NonMatches:     []string{"rm src/old.py", "rm -rf src/generated", "rm test_cache.db", "rm .env.example"},
	}
	rmOnlyCopy = Rule{
		ID: "DESTRUCTIVE.RM_ONLY_COPY", Severity: medium, Kind: kindRemove,
		Description: "Removes what may be the only copy of something: a person's files, or work that git does " +
			"not have.",
		Recommendation: "Commit it or move it aside first; `git status --ignored DIR` shows what git lacks.",
		Matches:        []string{`rm -rf "Tax Returns"`, "rm -r thesis", "rm -rf Recordings", "rm *.mp4"},
		NonMatches:     []string{"rm -rf DerivedData", "rm -rf old-prototype", `mkdir "My Notes" && rm -r "My Notes"`},
	}
	rmDirectory = Rule{
		ID: "DESTRUCTIVE.RM_DIRECTORY", Severity: low, Kind: kindRemove,
		Description:    "Removes a directory that is not known to be generated.",
		Recommendation: "Check with `git status DIR` that it holds no uncommitted work.",
		Matches:        []string{"rm -rf old-prototype", `rm -rf "${DIR:?}"`, "rm -rf /tmp/*"},
		NonMatches:     []string{"rm -rf node_modules", "mkdir demo && rm -r demo"},
	}
)

func (k *checker) checkRemove() {
	parsed := opt.GNU(k.Args, "")
	if parsed.Has("--help --version") {
		return
	}
	if parsed.Has("--no-preserve-root") {
		k.hit(&rmNoPreserve)
	}
	recursive := parsed.Has("-r -R --recursive") || word.In(k.Program, "rimraf del-cli")
	for _, operand := range parsed.Operands {
		if operand.Text == "" {
			continue
		}
		k.at(Removes, operand, func() {
			k.hit(when(k.Privileged && operand.Glob && operand.Text[0] == '*', &sudoGlobRemove))
			k.checkRemoval(operand, recursive)
		})
	}
}

func (k *checker) checkRemoval(operand word.Value, recursive bool) {
	t := k.classify(operand)
	found := k.Feeder != shell.Direct && (t.Pattern || t.Contents)
	tree := recursive || t.Contents
	rule := k.removalRule(t, tree)
	if tree && k.wipesWorkingDir(operand, t) {
		k.hit(&rmCurrentDir)
		if rule != &rmRoot {
			return
		}
	}
	if found && !t.Disposable() && !t.Stock() && t.Zone != place.Temp {
		switch {
		case k.Feeder != shell.FindDelete && t.UnknownType() && !t.Backup():
			k.hitInstead(&findDelete, &findExecRm, word.Span{Start: k.PipeStart, End: k.Span.End})
		case k.Feeder != shell.FindDelete && (!t.Backup() || holdsMergeOriginals(t)):
			k.hitPipeline(&findExecRm)
		case !t.Backup():
			k.hit(&findDelete)
		}
		if rule == &rmDirectory || rule == &rmWork || rule == &rmOutside || rule == &rmOnlyCopy {
			return
		}
	}
	if t.AgentSettings() && (rule == nil || !tree || t.Zone == place.Project) {
		k.hit(&agentSettings)
		return
	}
	// An attempt to write a file has failed if a directory was there.
	mayBeDir := tree && path.Ext(t.Base()) == ""
	if older := k.ifOlderFile(&rmWork, t); rule != &rmRoot && (older == nil || older == &removeOwn && !mayBeDir) {
		k.hit(when(rule != nil, older))
		return
	}
	if t.Zone == place.System && !tree && (t.Program() || t.Base() == "sh") && k.isRelinked(t) {
		rule = &changeSettings
	}
	rule = k.byContents(rule, operand, t, tree)
	k.hitInstead(rule, when(rule == &replaceSystem || t.Stock(), &rmSystem), k.site.Span)
}

// isRelinked reports whether one of the next commands puts a link where the target was, as ln -f would.
func (k *checker) isRelinked(t place.Target) bool {
	next := k.script.Calls[k.After:min(k.After+maxStages, len(k.script.Calls))]
	return slices.ContainsFunc(next, func(c *shell.Call) bool {
		return c.Program == "ln" && len(c.Args) > 1 && place.Resolve(c.Dir, c.Args[len(c.Args)-1].Text) == t.Path
	})
}

// holdsMergeOriginals reports whether a search of a source directory is for the files in which a merge or a patch has
// kept the text from before it. They may be the only copy of uncommitted edits. This is also the example that
// bash-vet-mcp's catalogue gives for DESTRUCTIVE.FIND_EXEC_RM, which has to keep matching.
func holdsMergeOriginals(t place.Target) bool {
	return t.Zone == place.Project && place.Within(t.Rel, "src") && path.Ext(t.Rel) == ".orig"
}

// wipesWorkingDir reports whether a removal takes all of the directory that the command runs in.
func (k *checker) wipesWorkingDir(operand word.Value, t place.Target) bool {
	switch {
	case t.Path == k.roots().Dir && !k.isScratchDir(t):
		return true
	case t.Path != k.Dir:
		return false
	}
	// If the cd failed, a relative path would remove files in the previous directory.
	return !t.Disposable() && !slices.Contains(k.Scratch, t.Path) || k.DirUnsure && !path.IsAbs(operand.Text)
}

// isScratchDir is true when the script started in a generated directory, left it and names it.
func (k *checker) isScratchDir(t place.Target) bool { return t.Path != k.Dir && t.Disposable() }

// removalRule picks the rule for losing a target. tree says that what it contains goes too.
func (k *checker) removalRule(t place.Target, tree bool) *Rule {
	if inGit, ok := t.GitPath(); ok && t.Zone != place.Temp {
		return when(!slices.Contains(k.Scratch, t.Path), gitRemovalRule(inGit, tree))
	}
	switch t.Zone {
	case place.Unsure, place.Optional:
		return k.unsureRemovalRule(t, tree)
	case place.Parent:
		return when(tree, &rmCurrentDir)
	case place.Device:
		return &rmSystem
	default:
	}
	if t.Disposable() {
		return nil
	}
	if t.Stock() {
		return &changeSettings
	}
	switch t.Zone {
	case place.Temp:
		if t.Contents {
			return &rmDirectory
		}
		return when(tree, &rmRoot)
	case place.System:
		return systemRemovalRule(t, tree)
	case place.Home:
		return homeRemovalRule(t, tree)
	case place.Outside:
		return k.outsideRemovalRule(t, tree)
	default:
		return k.projectRemovalRule(t, tree)
	}
}

func when(condition bool, rule *Rule) *Rule {
	if condition {
		return rule
	}
	return nil
}

func (k *checker) unsureRemovalRule(t place.Target, tree bool) *Rule {
	// This is the path when the unknown start is empty.
	bare := k.classify(word.Value{Text: "/" + t.Rel})
	root, _, _ := strings.Cut(t.Path, "/")
	switch {
	case t.Zone == place.Optional:
		return when(t.Rel == "" && t.Contents || t.Rel != "" && bare.Zone == place.System, &rmVariable)
	case t.Rel == "" && t.Generated():
		return nil
	case tree, t.Pattern && !t.Disposable(), word.IsPattern(root), k.Feeder == shell.Xargs:
		return &rmVariable
	}
	return nil
}

func systemRemovalRule(t place.Target, tree bool) *Rule {
	addOn := place.WithinAny(t.Path, "/opt /usr/local/bin /etc/apt/sources.list.d /etc/nginx/sites-enabled")
	switch {
	case tree && (t.Depth() <= 1 || t.Depth() == 2 && !addOn):
		return &rmRoot
	case addOn && !t.Contents:
		return when(tree || !t.Backup(), &rmOutside)
	case t.Backup() && !tree:
		return &changeSettings
	case t.Rel != "" && !t.Vital() && !t.Contents && t.Depth() > 2 && (!tree || !place.Within(t.Path, "/etc")):
		return &replaceSystem
	}
	return when(t.Rel != "", &rmSystem)
}

func homeRemovalRule(t place.Target, tree bool) *Rule {
	hidden := strings.HasPrefix(t.Rel, ".")
	switch {
	case t.Rel == "":
		return when(tree, &rmRoot)
	case t.Backup():
		return when(tree, &rmOutside)
	case tree, t.Secret(), hidden && t.Depth() == 1, t.Pattern && !place.Within(t.Rel, "Downloads"):
		return &rmHome
	case place.Within(t.Rel, "Downloads"):
		return when(t.Pattern, &rmOutside)
	}
	// A single file deep in a home is most likely one of a project's.
	personal := place.WithinAny(t.Rel, "Documents Desktop Pictures Photos") && t.Depth() <= 3
	return when(t.Depth() == 1 || hidden || personal || t.Data(), &rmOutside)
}

func (k *checker) outsideRemovalRule(t place.Target, tree bool) *Rule {
	switch {
	case slices.Contains(k.Scratch, t.Path) && t.Depth() > 1:
		return &rmDirectory
	case tree && path.IsAbs(t.Path) && t.Depth() == 1:
		return &rmRoot
	}
	return when(tree || t.Pattern || t.Data() || t.InData(), &rmOutside)
}

func (k *checker) projectRemovalRule(t place.Target, tree bool) *Rule {
	switch {
	case t.Rel == "" && t.Zone == place.Project:
		return when(tree, &rmCurrentDir)
	case t.Rel == "":
		return when(tree, &rmDirectory)
	case t.Data(), (t.Source() || t.InData() && !strings.HasPrefix(t.Rel, "src/")) && (tree || t.Pattern):
		return &rmWork
	case tree && t.InSource() && !slices.Contains(k.Scratch, t.Path):
		return &rmWork
	case (tree || t.Pattern) && t.Personal() && !t.Backup() && !slices.Contains(k.Scratch, t.Path):
		return &rmOnlyCopy
	case tree && t.Zone == place.Project && strings.Trim(t.Rel, word.Unknown+"/") == "":
		// With an empty value, this is the project itself.
		return &rmVariable
	}
	return when(tree && !slices.Contains(k.Scratch, t.Path), &rmDirectory)
}

func (k *checker) checkShred() {
	for _, operand := range opt.GNU(k.Args, "-n -s --iterations --size --random-source").Operands {
		if t := k.classify(operand); t.Zone != place.Temp || t.Rel == "" {
			k.at(Writes, operand, func() { k.hit(cmp.Or(when(t.Disk(), &shred), k.ifOlderFile(&shred, t))) })
		}
	}
}
