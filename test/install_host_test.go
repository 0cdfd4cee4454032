//go:build install

package test

import (
	"bufio"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"
)

// installRecipe returns the manual's code block that has the text.
func installRecipe(t testing.TB, text string) string {
	t.Helper()
	manual, err := os.ReadFile("../docs/install.md")
	check(t, err)
	found := regexp.MustCompile("```\\w+\n([^`]*" + regexp.QuoteMeta(text) + "[^`]*)```").FindSubmatch(manual)
	if found == nil {
		t.Fatalf("docs/install.md has no example with %q", text)
	}
	return string(found[1])
}

func repository(t testing.TB) string {
	t.Helper()
	dir, err := filepath.Abs("..")
	check(t, err)
	return dir
}

// A throwawayHost is this host in a mount namespace where changes to the system end with the test.
type throwawayHost struct {
	*fixture
	// holder is the pid of the process that keeps the namespace.
	holder string
}

func newThrowawayHost(t *testing.T) throwawayHost {
	t.Helper()
	f := rootFixture(t)
	// With /run and securityfs covered, a package's scripts reach neither the host's systemd nor its AppArmor.
	cmd := f.plain("sh", "-ec", `
		mount -t tmpfs layers "$0"
		for dir in etc usr var; do
			mkdir "$0/$dir" "$0/$dir.work"
			mount -t overlay -o "lowerdir=/$dir,upperdir=$0/$dir,workdir=$0/$dir.work" throwaway /$dir
		done
		mount -t tmpfs -o mode=755 run /run
		mkdir /run/lock
		if [ -d /sys/kernel/security ]; then mount -t tmpfs security /sys/kernel/security; fi
		rm -rf /etc/cordon /etc/apparmor.d /etc/dpkg/dpkg.cfg.d /var/lib/cordon /var/lib/cordon-workspace /var/lib/man-db/auto-update
		echo ready
		read -r _`, f.mkdir("layers"))
	cmd.SysProcAttr.Unshareflags, cmd.Stderr = syscall.CLONE_NEWNS, os.Stderr
	input, err := cmd.StdinPipe()
	check(t, err)
	output, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() {
		input.Close()
		_ = cmd.Wait()
	})
	if line, _ := bufio.NewReader(output).ReadString('\n'); line != "ready\n" {
		t.Fatal("the overlays could not be mounted")
	}
	return throwawayHost{f, strconv.Itoa(cmd.Process.Pid)}
}

// shell runs a script in dir as the fixture's caller, with a home, no settings, and only what is installed.
func (h throwawayHost) shell(as *fixture, dir, script string) outcome {
	h.t.Helper()
	return h.finish(h.plain("nsenter", "--mount", "--target", h.holder,
		"setpriv", "--clear-groups", "--reuid", strconv.Itoa(as.uid), "--regid", strconv.Itoa(as.gid),
		"env", "-i", "-C", dir, "HOME="+as.home, "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "bash", "-ec", `sudo() { "$@"; }; `+script))
}

func (h throwawayHost) admin(script string) outcome {
	h.t.Helper()
	return h.shell(h.fixture, repository(h.t), script)
}
