//go:build agents

package agents

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// cacheDir holds the installed agents. It is not under root's home, because the unprivileged user runs them too.
const cacheDir = "/var/cache/cordon-test-agents"

// selectedAgents returns the agents that CORDON_TEST_AGENTS names, or all of them.
func selectedAgents() ([]*agent, error) {
	all := []*agent{claude, codex, gemini, opencode}
	names := os.Getenv("CORDON_TEST_AGENTS")
	if names == "" {
		return all, nil
	}
	var selected []*agent
	for name := range strings.SplitSeq(names, ",") {
		i := slices.IndexFunc(all, func(a *agent) bool { return a.name == name })
		if i < 0 {
			return nil, fmt.Errorf("CORDON_TEST_AGENTS names %q, which is not claude, codex, gemini or opencode", name)
		}
		selected = append(selected, all[i])
	}
	return selected, nil
}

// prefix returns the directory that the agent is installed in, which is laid out as by "npm install -g".
func (a *agent) prefix() string { return filepath.Join(cacheDir, a.name+"-"+a.version) }

// install installs the agent, unless the cache has it. The prefix appears by a rename, so it is whole or absent.
func (a *agent) install() error {
	if _, err := os.Stat(a.prefix()); err == nil {
		return nil
	}
	defer syscall.Umask(syscall.Umask(0o022))
	partial := a.prefix() + ".partial-" + strconv.Itoa(os.Getpid())
	defer os.RemoveAll(partial)
	out, err := exec.Command("npm", "install", "--global", "--prefix", partial, "--no-audit", "--no-fund",
		"--ignore-scripts="+strconv.FormatBool(!a.needsInstallScript), a.npmPackage+"@"+a.version).CombinedOutput()
	if err != nil {
		return fmt.Errorf("npm install: %w\n%s", err, out)
	}
	err = os.Rename(partial, a.prefix())
	if os.IsExist(err) {
		// Another run of the tests was quicker.
		return nil
	}
	return err
}
