//go:build install

package install

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
	"github.com/cordon/cordon/vet"
)

// wantGitLabDriver runs a job with the programs and arguments of the manual's config.toml, from a shell that stands for
// the runner.
func (h throwawayHost) wantGitLabDriver(t *testing.T) {
	t.Helper()
	manual, err := os.ReadFile(harness.RepoPath(t, "docs/ci.md"))
	harness.Check(t, err)
	f := harness.NewFixture(t, harness.UnprivilegedUser())
	call := func(stage string) string {
		found := regexp.MustCompile(stage + `_exec = "(.*)"\n *` + stage + `_args = (.*)`).FindSubmatch(manual)
		if found == nil {
			t.Fatalf("docs/ci.md has no %s_exec", stage)
		}
		args := harness.Decode[[]string](t, strings.ReplaceAll(string(found[2]), "/var/lib/gitlab-runner", f.Dir))
		return string(found[1]) + " " + vet.Quote(args)
	}
	h.shell(f, f.Dir, strings.Join([]string{
		"export JOB_RESPONSE_FILE=" + f.Write("response.json", "{}") + " CORDON_LIMITS_ENFORCE=best_effort",
		call("config"),
		"export CORDON_GITLAB_BUILDS=" + f.Path("builds"),
		call("run") + " " + f.Write("first", "echo on $HOSTNAME > /tmp/note") + " build_script",
		call("run") + " " + f.Write("second", "cat /tmp/note") + " after_script",
		call("cleanup"),
		"rmdir builds",
	}, "\n")).Want(t, 0, "CORDON_GITLAB_BUILDS", "on cordon")
}
