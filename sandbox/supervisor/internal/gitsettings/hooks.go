package gitsettings

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

// HooksDir returns the directory in which the host's git looks for the hooks of a working tree. The repository has a
// say in it, so the result is fit for a hint and must not be mounted. The repository's own includes are not followed.
func HooksDir(p *policy.Policy, tree, gitDir string) (string, error) {
	var host hostfs.FS
	common, err := gitrepo.Common(host, gitDir)
	if err != nil {
		return "", err
	}
	r := repository{gitDir: gitDir}
	for _, file := range []string{common + "/config", gitDir + "/config.worktree"} {
		config, err := gitrepo.ReadConfig(host, file)
		if hostfs.IsFailure(err) {
			return "", err
		}
		r.config = append(r.config, config...)
	}
	head, err := host.ReadFile(gitDir+"/HEAD", gitrepo.MaxConfig)
	if err != nil {
		return "", err
	}
	if branch, found := strings.CutPrefix(string(head), "ref: refs/heads/"); found {
		r.branch = strings.TrimSpace(branch)
	}

	var config gitrepo.Config
	if p.TakesSettings(policy.GitPrograms) {
		settings, err := readHost(p, r.satisfies)
		if err != nil {
			return "", err
		}
		for _, s := range settings {
			config = append(config, s.Entry)
		}
	}
	dir := slices.Concat(config, r.config).Get("core.hookspath")
	if dir == "" {
		return common + "/hooks", nil
	}
	return filepath.Clean(expandPath(p, dir, tree+"/")), nil
}
