//go:build clients

package clients

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

// The hook managers are the real ones, from node_modules.
func TestHookManagersInstallTheirHooks(t *testing.T) {
	modules, err := filepath.Abs("node_modules")
	harness.Check(t, err)
	for name, manager := range map[string]struct{ file, text, install string }{
		"husky": {".husky/pre-commit", "test ! -e bad\n", "node node_modules/husky/bin.js"},
		"lefthook": {"lefthook.yml", "pre-commit: {commands: {a: {run: test ! -e bad}}}\n",
			"node node_modules/lefthook/bin/index.js install"},
	} {
		t.Run(name, func(t *testing.T) {
			harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
				copying := f.Unconfined("sh", "-ec", `mkdir node_modules; cp -r "$0"/"$1"* node_modules
					chown -R --reference=. node_modules`, modules, name)
				// The caller may not be able to read the source tree.
				copying.SysProcAttr.Credential = nil
				f.Finish(copying).Want(t, 0)
				f.Write("ws/.gitignore", "node_modules\n")
				f.Write("ws/"+manager.file, manager.text)
				f.MakeRepository()
				const commit = "echo more >> file; git commit -qam more"

				f.Cordon("run", "-c", manager.install).Want(t, 0, "holds for commands only")
				f.Cordon("run", "-c", commit).Want(t, 0)
				f.Cordon("run", "-c", "touch bad; "+commit).Want(t, 1)
				// The host has not got the hook.
				if got := f.OnHost(commit + "; git status --short"); got != "?? bad\n" {
					t.Errorf("the host's status is %q", got)
				}

				// Once the user has installed it too, installing it again inside still works, as "npm install" does.
				f.OnHost(manager.install + "; ! { " + commit + "; }; rm bad")
				again := f.Result("-c", manager.install+" && "+commit+" && touch bad && ! { "+commit+"; }")
				if again.ExitCode != 0 || again.Error != nil || strings.Contains(harness.Causes(again), "quarantine") {
					t.Errorf("%+v", again)
				}
			})
		})
	}
}
