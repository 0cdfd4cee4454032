package gitsettings

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestHooksDirIsGitsOwn(t *testing.T) {
	f := newFixture(t, map[string]string{"home/more": "[core]\nhooksPath = ~/hooks\n"})
	p, _ := f.load()
	git := func(args ...string) string {
		cmd := exec.Command("git", args...)
		cmd.Dir, cmd.Env = p.Workspace, f.env
		out, err := cmd.Output()
		f.check(err)
		return strings.TrimSpace(string(out))
	}
	git("init", "-qb", "release/1")
	git("remote", "add", "origin", "https://example.test/team/app")
	for _, condition := range []string{
		"gitdir:ws/", "gitdir:w/", "gitdir:WS/", "gitdir/i:WS/", "gitdir:ws", "gitdir:w[!a]/.git", "gitdir:/*/.git", "gitdir:~/",
		"gitdir:./", "gitdir:" + p.Workspace + "/", "onbranch:release/", "onbranch:*", "onbranch:*/1", "unknown:**",
		"hasconfig:remote.*.url:https://example.test/**", "hasconfig:remote.*.url:https://example.test/*",
	} {
		f.check(os.WriteFile(p.Home+"/.gitconfig", []byte(`[includeIf "`+condition+`"]path=more`), 0o600))
		got, err := HooksDir(p, p.Workspace, p.Workspace+"/.git")
		if want := git("rev-parse", "--path-format=absolute", "--git-path", "hooks"); got != want || err != nil {
			t.Errorf("%s: got %s (%v), and git %s", condition, got, err, want)
		}
	}
}
