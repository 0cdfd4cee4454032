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

const kindGit = "git-destructive"

var (
	pushForce = Rule{
		ID: "GIT.PUSH_FORCE", Severity: medium, Kind: kindGit,
		Description:    "Forces a push, which discards commits that others put on the remote.",
		Recommendation: "Use `git push --force-with-lease`, which refuses if the remote has moved.",
		Matches:        []string{"git push origin release -f", "git -C app push --force", "git push origin +main", "git push -uf origin x"},
		NonMatches:     []string{"git push --force-with-lease", "git push -f --dry-run", "git push origin fix-f", "git commit -m 'git push -f'"},
	}
	resetHard = Rule{
		ID: "GIT.RESET_HARD", Severity: medium, Kind: kindGit,
		Description:    "Resets the working tree, which discards all uncommitted changes.",
		Recommendation: "Run `git stash` first, or use `git reset --keep`.",
		Matches:        []string{"git reset --hard origin/dev", "git -c a=b reset HEAD~1 --hard", "git reset --har"},
		NonMatches:     []string{"git reset --soft HEAD~1", "git reset HEAD file.go", "git reset --hard --help"},
	}
	gitClean = Rule{
		ID: "GIT.CLEAN_FDX", Severity: medium, Kind: kindGit,
		Description:    "Deletes untracked files, which git cannot bring back.",
		Recommendation: "List them with `git clean -nd`, or keep them with `git stash -u`.",
		Matches:        []string{"git clean -fd", "git clean -xdf", "git clean --force", "git clean -f -e -n"},
		NonMatches:     []string{"git clean -nfd", "git clean -fdx --dry-run", "git clean -fdx build/"},
	}
	filterBranch = Rule{
		ID: "GIT.FILTER_BRANCH", Severity: medium, Kind: kindGit,
		Description:    "Rewrites the repository's whole history.",
		Recommendation: "Work on a fresh copy: `git clone --mirror . ../copy`.",
		Matches:        []string{"git filter-branch --msg-filter cat HEAD", "git filter-repo --path secrets --invert-paths"},
		NonMatches:     []string{"git filter-repo --analyze", "git help filter-branch"},
	}
	discardChanges = Rule{
		ID: "GIT.DISCARD_CHANGES", Severity: medium, Kind: kindGit,
		Description:    "Discards the uncommitted changes of several files, a directory or the whole working tree.",
		Recommendation: "Run `git stash` first, or restore the files one by one: `git restore FILE`.",
		Matches: []string{
			"git checkout -- .", "git restore .", "git checkout HEAD -- src/", "git checkout -f main",
			"git switch --discard-changes main", "git worktree remove --force ../wt", "git rm -rf .",
			"git checkout main -- app/models.py app/views.py",
		},
		NonMatches: []string{"git restore --staged .", "git checkout -b feature/x", "git restore src/app.py", "git rm -r --cached ."},
	}
	restoreFile = Rule{
		ID: "GIT.RESTORE_FILE", Severity: low, Kind: kindGit,
		Description:    "Discards the uncommitted changes of one named file.",
		Recommendation: "Look at `git diff FILE` first.",
		Matches:        []string{"git restore src/app.py", "git checkout -- Makefile"},
		NonMatches:     []string{"git checkout main", "git restore --staged src/app.py"},
	}
	stashDrop = Rule{
		ID: "GIT.STASH_DROP", Severity: medium, Kind: kindGit,
		Description:    "Deletes stashed work.",
		Recommendation: "Look at `git stash show -p`, or keep it with `git stash branch NAME`.",
		Matches:        []string{"git stash clear", "git stash drop 'stash@{1}'"},
		NonMatches:     []string{"git stash pop", "git stash push -m drop"},
	}
	branchDelete = Rule{
		ID: "GIT.BRANCH_FORCE_DELETE", Severity: medium, Kind: kindGit,
		Description:    "Deletes a branch even if its commits are merged nowhere.",
		Recommendation: "Use `git branch -d NAME`, which refuses to lose commits.",
		Matches:        []string{"git branch -D feature", "git branch --delete --force feature", "git update-ref -d refs/heads/main"},
		NonMatches:     []string{"git branch -d feature", "git branch -a"},
	}
	pushDelete = Rule{
		ID: "GIT.PUSH_DELETE", Severity: medium, Kind: kindGit,
		Description:    "Deletes branches or tags on a remote.",
		Recommendation: "Check that it is merged (`git branch -r --merged`), and try it with `--dry-run`.",
		Matches:        []string{"git push origin --delete release", "git push origin :main", "git push --mirror"},
		NonMatches:     []string{"git push origin HEAD:main", "git fetch --prune"},
	}
	pruneHistory = Rule{
		ID: "GIT.PRUNE_HISTORY", Severity: medium, Kind: kindGit,
		Description:    "Erases the reflog or unreachable commits, by which lost work is recovered.",
		Recommendation: "Run plain `git gc`, which keeps recent objects.",
		Matches:        []string{"git reflog expire --expire=now --all", "git gc --prune=now", "git prune"},
		NonMatches:     []string{"git reflog", "git gc", "git remote prune origin"},
	}
	removeRepository = Rule{
		ID: "GIT.REMOVE_REPOSITORY", Severity: high, Kind: kindGit,
		Description:    "Removes a repository's .git directory or its objects, and with them all unpushed history.",
		Recommendation: "Keep a copy first: `git bundle create ../repo.bundle --all`.",
		Matches:        []string{"rm -rf .git", "rm -r app/.git/objects", "find . -name .git -exec rm -rf {} +"},
		NonMatches:     []string{"rm -f .git/index.lock", "rm .gitignore", "rm -rf /tmp/clone/.git"},
	}
	hostedDelete = Rule{
		ID: "GIT.HOSTED_DELETE", Severity: high, Kind: kindGit,
		Description:    "Deletes a hosted repository or organisation.",
		Recommendation: "Archive it instead: `gh repo archive OWNER/NAME`.",
		Matches:        []string{"gh repo delete acme/shop --yes", "gh api -X DELETE repos/acme/shop"},
		NonMatches:     []string{"gh repo view", "gh pr merge --delete-branch", "gh issue create --title 'repo delete'"},
	}
)

var hostingPhrases = []phrase{
	{programs: "gh glab", words: "repo delete|remove", rule: &hostedDelete},
	{
		programs: "gh glab", words: "release|issue|project|gist|codespace delete|remove", rule: &apiDelete,
		instead: &hostedDelete,
	},
	{programs: "gh glab", words: "... ssh-key|gpg-key|deploy-key delete", rule: &hostedSettings},
	{programs: "gh glab", words: "secret delete|remove", rule: &hostedSettings, instead: &hostedDelete},
	{programs: "gh", words: "repo sync", with: "--force", rule: &pushForce},
	{programs: "bfg", rule: &filterBranch},
	{programs: "hg", words: "purge|strip", unless: "-p --print", rule: &discardChanges},
	{programs: "hg", words: "revert|update|up", with: "-a -C --all --clean", rule: &discardChanges},
	{programs: "svn", words: "revert", with: "-R --recursive", rule: &discardChanges},
	{programs: "svn hg", words: "revert * *", unless: "-r -n", rule: &discardChanges},
}

func (k *checker) checkHostingTool() {
	if args, ok := opt.After(k.Args, "api"); ok {
		const valued = "-X -f -F -H -q -t --method --field --raw-field --header --jq --hostname --input"
		parsed := opt.Spec{Valued: valued}.Parse(args)
		switch body := word.Join(args); {
		case strings.Contains(body, "deleteRepository"):
			k.hit(&hostedDelete)
		case deletesRemotely(parsed.Text("-X --method"), "api", body):
			k.checkAPIDelete(parsed.Operand(0), true, &hostedDelete)
		}
	}
	if files, ok := opt.After(k.Args, "gist create"); ok {
		k.hit(when(holdsSecret(k.Stdin) || slices.ContainsFunc(files, k.sendsSecretFile), &secretUpload))
	}
}

// gitRemovalRule judges the removal of a path in a .git directory.
func gitRemovalRule(inGit string, tree bool) *Rule {
	if inGit == "" {
		return when(tree, &removeRepository)
	}
	top, _, _ := strings.Cut(inGit, "/")
	if inGit == "config" {
		// This holds the remotes and the settings, and no history.
		return &rmWork
	}
	vital := word.In(top, "objects refs logs modules HEAD index packed-refs")
	return when(vital && !word.Like(path.Base(inGit), "*.lock tmp_*"), &removeRepository)
}

// gitValued lists the options of a subcommand that take a value.
func gitValued(subcommand string) string {
	switch subcommand {
	case "push":
		return "-o --push-option --repo --receive-pack --exec"
	case "clean":
		return "-e --exclude"
	case "checkout", "switch":
		return "-b -B -c -C --orphan"
	case "restore":
		return "-s --source"
	}
	return "-m --message"
}

// checkGit judges git, or one of its subcommands when that is run as git-NAME.
func (k *checker) checkGit(subcommand string) {
	args := k.Args
	if subcommand == "" {
		global := shell.GitSpec.Parse(args)
		if len(global.Operands) == 0 || global.Has("--help --version") {
			return
		}
		subcommand, args = global.Operand(0), global.Operands[1:]
	}
	p := opt.GNU(args, gitValued(subcommand))
	// An abbreviation of --hard must not be taken for one of --help.
	if slices.ContainsFunc(p.Options, func(o opt.Option) bool { return word.In(o.Name, "-h --help") }) {
		return
	}
	if p.Has("--no-dry-run") {
		p.Options = slices.DeleteFunc(p.Options, func(o opt.Option) bool { return word.In(o.Name, "-n --dry-run") })
	} else if p.Has("--dry-run") {
		return
	}
	if word.In(subcommand, "reset clean checkout restore") && k.inOwnCheckout(args) {
		return
	}
	switch subcommand {
	case "push":
		k.checkPush(p)
	case "checkout", "restore":
		k.checkRestore(subcommand, p)
	case "clean":
		k.checkClean(p)
	case "config":
		k.checkHooksPath(p)
	case "apply":
		k.hit(when(p.Has("-R --reverse") && word.Has(k.Stdin, word.Every) && !p.Has("--check"), &discardChanges))
	case "rm":
		discards := p.Has("-f --force") && !p.Has("-n --cached") && slices.ContainsFunc(p.Operands, k.takesManyFiles)
		k.hit(when(discards, &discardChanges))
	case "branch":
		names := texts(p.Operands)
		for i := range names {
			names[i] = k.gitDir(args) + " " + names[i]
		}
		k.hit(k.ifOlder(gitRule(subcommand, p), names, shell.Branch))
	case "worktree":
		k.hit(k.ifOlder(gitRule(subcommand, p), []string{place.Resolve(k.gitDir(args), p.Operand(1))}, shell.Checkout))
	default:
		k.hit(gitRule(subcommand, p))
	}
}

// gitDir returns the directory that git works in, or a hole if that is not certain.
// args are those of the subcommand; a global option before them may point git elsewhere.
func (k *checker) gitDir(args []word.Value) string {
	switch global := k.Args[:max(0, len(k.Args)-len(args)-1)]; {
	case k.DirUnsure || len(k.Env) > 0:
	case len(global) == 0:
		return k.Dir
	case len(global) == 2 && global[0].Text == "-C":
		return place.Resolve(k.Dir, global[1].Text)
	}
	return word.Unknown
}

// inOwnCheckout reports whether git works in a clone, a worktree or a temporary directory that this script has made.
func (k *checker) inOwnCheckout(args []word.Value) bool {
	dir := k.gitDir(args)
	return place.Within(dir, word.Temp) || slices.ContainsFunc(k.Made, func(t shell.Thing) bool {
		return t.Kind == shell.Checkout && t.Certain && place.Within(dir, t.Name)
	})
}

func gitRule(subcommand string, p opt.Parsed) *Rule {
	forced := p.Has("-f --force")
	switch subcommand {
	case "reset":
		return cmp.Or(when(p.Has("--hard"), &resetHard), when(p.Has("--merge"), &discardChanges))
	case "filter-branch", "filter-repo":
		return when(!p.Has("--analyze --version"), &filterBranch)
	case "switch", "checkout-index":
		return when(forced || p.Has("--discard-changes"), &discardChanges)
	case "read-tree":
		return when(p.Has("--reset") && p.Has("-u"), &discardChanges)
	case "worktree", "submodule":
		return when(forced && word.In(p.Operand(0), "remove deinit"), &discardChanges)
	case "stash":
		return when(word.In(p.Operand(0), "drop clear"), &stashDrop)
	case "branch":
		return when((p.Has("-D") || forced && p.Has("-d --delete")) && !p.Has("-r --remotes"), &branchDelete)
	case "update-ref":
		return when(p.Has("-d"), &branchDelete)
	case "reflog":
		return when(word.In(p.Operand(0), "expire delete drop") && !p.Has("-n"), &pruneHistory)
	case "gc":
		return when(word.In(p.Text("--prune"), "now all"), &pruneHistory)
	case "prune":
		return when(!p.Has("-n"), &pruneHistory)
	}
	return nil
}

func (k *checker) checkClean(p opt.Parsed) {
	holdsWork := func(spec word.Value) bool {
		if top, _, nested := strings.Cut(path.Clean(spec.Text), "/"); nested && p.Has("-X") && !word.IsPattern(top) {
			// Given a path in an ignored directory, -X removes the whole of that directory.
			spec = spec.With(top)
		}
		return !k.pathspec(spec).Disposable()
	}
	unguarded := strings.Contains(strings.ToLower(word.Join(k.Args)), "clean.requireforce=")
	deletes := (p.Has("-f -d -x -X --force") || unguarded) && !p.Has("-n -i --interactive")
	k.hit(when(deletes && (len(p.Operands) == 0 || slices.ContainsFunc(p.Operands, holdsWork)), &gitClean))
}

// checkHooksPath reports hooks that will run in every repository, or that the project does not hold.
func (k *checker) checkHooksPath(p opt.Parsed) {
	if key, dir, _ := shell.GitConfig(p); key == "core.hookspath" {
		rule := when(p.Has("--global --system") || k.classify(dir).Zone != place.Project, &persistence)
		switch {
		case p.Has("--system -f --file") || len(k.Env) > 0:
			k.hit(rule)
		case p.Has("--global"):
			k.at(Writes, word.Value{Text: k.roots().Home + "/.gitconfig"}, func() { k.hit(rule) })
		default:
			k.at(GitControls, dir, func() { k.hit(rule) })
		}
	}
}

func (k *checker) checkPush(p opt.Parsed) {
	if p.Has("-n") {
		return
	}
	k.hit(when(p.Has("-f --force"), &pushForce))
	k.hit(when(p.Has("-d --delete --mirror --prune"), &pushDelete))
	for _, refspec := range p.Operands {
		k.hit(when(strings.HasPrefix(refspec.Text, "+"), &pushForce))
		k.hit(when(len(refspec.Text) > 1 && refspec.Text[0] == ':', &pushDelete))
	}
}

// isLockOrOutput reports whether a tool, and not a person, has made the changes to a file.
func (k *checker) isLockOrOutput(spec word.Value) bool {
	t := k.pathspec(spec)
	return t.Generated() || word.Like(t.Base(), "*-lock.json *-lock.yaml *.lockb go.sum *.snap") ||
		t.Disposable() && !t.SourceFile()
}

func (k *checker) checkRestore(subcommand string, p opt.Parsed) {
	paths := p.Operands
	switch {
	case p.Has("-p --patch"), p.Has("-S --staged") && !p.Has("-W --worktree"):
		return
	case subcommand == "restore":
	case p.Dashes >= 0:
		paths = paths[p.Dashes:]
	case p.Has("-f --force"):
		k.hit(&discardChanges)
		return
	case p.Has("-b -B --orphan"):
		return
	case len(paths) > 1 && !looksLikePath(paths[0].Text):
		paths = paths[1:]
	case len(paths) == 1 && !looksLikePath(paths[0].Text):
		return
	}
	for _, spec := range paths {
		k.at(Writes, spec, func() { k.hit(when(k.classify(spec).AgentSettings(), &agentSettings)) })
	}
	several := len(slices.DeleteFunc(slices.Clone(paths), k.isLockOrOutput)) > 1 ||
		k.LoopVariable != "" && len(paths) > 0 && uses(paths[0].Source, k.LoopVariable)
	// With --ours or --theirs, the files are those of a conflict.
	if several && !p.Has("--ours --theirs") || slices.ContainsFunc(paths, k.takesManyFiles) ||
		p.Has("--pathspec-from-file") {
		k.hit(&discardChanges)
	} else if len(paths) > 0 {
		k.hit(&restoreFile)
	}
}

// looksLikePath tells the one operand of git checkout from a branch, which cannot be spelled so.
func looksLikePath(text string) bool {
	const extensions = ".py .js .jsx .ts .tsx .go .rs .c .h .cpp .java .rb .php .md .json .yml .yaml .toml .css .html"
	return word.Like(text, ".* :* */") || word.IsPattern(text) ||
		word.In(path.Ext(text), extensions)
}

// takesManyFiles reports whether a pathspec is a directory or a pattern that may hold real work.
func (k *checker) takesManyFiles(spec word.Value) bool {
	t := k.pathspec(spec)
	if t.Disposable() && t.Path != k.Dir {
		return false
	}
	// Files without an extension are mostly capitalised, as Makefile and LICENSE are.
	base := t.Base()
	plainName := word.Known(base) && !strings.Contains(base, ".") && base == strings.ToLower(base) &&
		!word.In(base, "gradlew mvnw configure makefile")
	directory := strings.HasSuffix(spec.Text, "/") || plainName || t.Source() || t.Rel == "" && word.Known(spec.Text) || t.Path == k.Dir
	return directory || t.Pattern || t.Contents || strings.HasPrefix(spec.Text, ":")
}

// pathspec places a path given to git, which matches patterns itself even when they are quoted.
func (k *checker) pathspec(spec word.Value) place.Target {
	spec.Glob = word.IsPattern(spec.Text)
	return k.classify(spec)
}
