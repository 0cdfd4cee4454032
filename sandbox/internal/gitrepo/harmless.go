package gitrepo

import (
	"slices"
	"strings"
)

// harmlessKeys lists, by section, the settings that name no program and no file to take more settings from.
func harmlessKeys(section string) string {
	switch section {
	case "core":
		return "repositoryformatversion filemode bare logallrefupdates symlinks ignorecase precomposeunicode " +
			"autocrlf eol safecrlf sparsecheckout sparsecheckoutcone quotepath abbrev compression whitespace " +
			"commitgraph untrackedcache splitindex longpaths"
	case "extensions":
		return "objectformat refstorage worktreeconfig partialclone relativeworktrees"
	case "user", "author", "committer":
		return "name email useconfigonly"
	case "remote":
		return "url pushurl fetch push mirror promisor partialclonefilter tagopt prune pushdefault " +
			"followremotehead gh-resolved"
	case "branch":
		return "remote pushremote merge rebase description autosetupmerge autosetuprebase sort " +
			"vscode-merge-base github-pr-owner-number github-pr-base-branch gh-merge-base"
	case "submodule":
		return "url active branch recurse"
	case "init", "pull", "push", "fetch", "merge", "rebase", "rerere", "commit", "tag", "diff",
		"gc", "maintenance", "index", "receive", "lfs", "feature":
		return "defaultbranch rebase ff default autosetupremote followtags prune conflictstyle autostash autosquash " +
			"updaterefs enabled gpgsign verbose algorithm renames auto autodetach version sparse " +
			"denycurrentbranch repositoryformatversion manyfiles"
	}
	return ""
}

// Harmless reports whether a setting cannot make git run a program of the setter's choice.
func (e Entry) Harmless() bool {
	if e.Section == "advice" || e.Section == "color" {
		return true
	}
	// These keys can name a program, but these values do not.
	switch e.Name() + "=" + e.Value {
	case "submodule.update=none", "submodule.update=checkout", "submodule.update=rebase", "submodule.update=merge",
		"core.fsmonitor=false", "core.hookspath=/dev/null":
		return true
	}
	// A URL can run a program: as "ext::command", or with a host that ssh takes for an option.
	isURL := slices.Contains([]string{"url", "pushurl", "remote", "pushremote", "pushdefault", "partialclone"}, e.Key)
	runs := strings.Contains(e.Value, "::") || strings.HasPrefix(e.Value, "-") || strings.Contains(e.Value, "://-")
	if isURL && runs {
		return false
	}
	return slices.Contains(strings.Fields(harmlessKeys(e.Section)), e.Key)
}
