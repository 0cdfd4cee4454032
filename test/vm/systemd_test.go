//go:build vm

package vm

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
	"github.com/cordon/cordon/vet"
)

// This test starts cordon in each way that a real host does, and checks where the job's cgroup is.
func TestSystemdGivesACgroup(t *testing.T) {
	_, err := os.Stat("/run/systemd/system")
	harness.Need(t, err == nil && harness.BinDir == "/lane", "the VM lane's systemd")
	root, user := harness.Callers()[0], harness.UnprivilegedUser()
	const scope, job = `/cordon-\w+\.scope`, `/cordon-\w+/sandbox-\d+/job-1$`
	// The shell stays, as a login shell does, so cordon does not have the session's scope to itself.
	login := func(name string) []string { return []string{"runuser", "--login", name, "--command"} }
	unit := func(name string, properties ...string) []string {
		args := []string{"systemd-run", "--quiet", "--pipe", "--wait", "--collect", "--unit", name}
		for _, property := range properties {
			args = append(args, "--property", property)
		}
		return append(args, "sh", "-c")
	}

	for _, test := range []struct {
		name         string
		caller       harness.Caller
		launcher     []string
		before, want string
	}{
		{"a user's login shell", user, login("tester"), "", `/user@42420\.service/app\.slice` + scope + job},
		{"root's login shell", root, login("root"), "", `/user\.slice/user-0\.slice` + scope + job},
		{"a user's delegated unit", user, unit("lane-user", "Delegate=yes", "User=tester"), "exec",
			`/system\.slice/lane-user\.service` + job},
		{"root's delegated unit", root, unit("lane-root", "Delegate=yes"), "exec",
			`/system\.slice/lane-root\.service` + job},
		{"a script in root's plain unit", root, unit("lane-plain", "MemoryMax=700M"),
			"", `/system\.slice` + scope + job},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := harness.NewFixture(t, test.caller)
			script := harness.Stubborn + "until [ -e go ]; do sleep 0.2; done; probe allocate 96"
			argv := append(append([]string{"env"}, f.Env...), "cordon", "run", "--workspace", f.Workspace,
				"--ro", harness.BinDir, "--memory", "48M", "--cpus", "2", "--script", f.Write("script", script))
			cmd := f.Unconfined(test.launcher[0],
				append(test.launcher[1:], test.before+" "+vet.Quote(argv)+"; exit")...)
			cmd.SysProcAttr = &syscall.SysProcAttr{}
			done := make(chan harness.Outcome, 1)
			go func() { done <- f.Finish(cmd) }()
			harness.Eventually(t, "the job", func() bool { return f.Exists("ws/ready") || len(done) > 0 })
			if len(done) > 0 {
				t.Fatalf("it ended early: %+v", <-done)
			}

			name := f.AwaitStubborn()
			if group := cgroupOf(f); !regexp.MustCompile(test.want).MatchString(group) {
				t.Errorf("the job is in %s, want %s", group, test.want)
			}
			if slices.Contains(test.launcher, "MemoryMax=700M") {
				// The job lies three levels beneath the scope.
				limit, err := os.ReadFile(filepath.Join(cgroupOf(f), "../../../memory.max"))
				if err != nil || string(limit) != fmt.Sprintln(700<<20) {
					t.Errorf("the scope did not take on the unit's limit: %q, %v", limit, err)
				}
			}
			f.Write("ws/go", "")
			(<-done).Want(t, 137, "lack of memory")
			f.WantNothingLeft(name)
			harness.Eventually(t, "the end of the scope", func() bool {
				out := f.Finish(f.Unconfined("find", "/sys/fs/cgroup", "-name", name+"*")).Stdout
				return out == ""
			})
		})
	}

	t.Run("a user's plain unit", func(t *testing.T) {
		// This uid has no login session, so it has no systemd user manager to ask for a scope.
		f := harness.NewFixture(t, harness.Caller{Name: "nobody", UID: 65534, GID: 65534})
		launcher := unit("lane-none", "User="+strconv.Itoa(f.UID))
		command := strings.Join(append([]string{"exec env"}, f.Env...), " ") + " " + filepath.Join(harness.BinDir,
			"cordon") + " run --workspace " + f.Workspace
		start := func(flags string) harness.Outcome {
			cmd := f.Unconfined(launcher[0], append(launcher[1:], command+flags+" -- echo ran")...)
			cmd.SysProcAttr = &syscall.SysProcAttr{}
			return f.Finish(cmd)
		}
		start(" --memory 48M").Want(t, 103, "is not delegated to this user", "Delegate=yes")
		start("").Want(t, 0, "ran\n", "limits are not enforced")
	})
}

// The unit's hardening must leave sandboxes and delegation working, and must hold for the server itself.
func TestSystemdPackagedService(t *testing.T) {
	_, err := os.Stat("/run/systemd/system")
	harness.Need(t, err == nil && harness.BinDir == "/lane", "the VM lane's systemd")
	f := harness.RootFixture(t)
	f.Env = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "HOME=" + f.Home}
	host := func(script string) harness.Outcome { return f.Finish(f.Unconfined("sh", "-ec", script)) }
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(host("journalctl --no-pager --unit cordon; systemctl status cordon").Stdout)
		}
	})
	const address, config = "127.0.0.1:8700", " --config /etc/cordon/server.yaml"
	mainPID := func() string {
		return strings.TrimSpace(host("systemctl show --value --property MainPID cordon").Stdout)
	}

	// The triggers would index every manual page of the host, under emulation.
	host("dpkg --no-triggers --install /lane/cordon.deb").Want(t, 0)
	host("systemctl is-active cordon").Want(t, 3, "inactive")
	host("systemd-analyze verify --man=no --recursive-errors=no cordon.service").Want(t, 0)
	t.Log(host("systemd-analyze security --no-pager cordon | tail -n 1").Stdout)
	token := strings.TrimSpace(host("cordon token create --name ann --ttl 1d"+config).Want(t, 0).Stdout)
	connect := func() *harness.Client {
		harness.Eventually(t, "the service", func() bool {
			conn, err := net.Dial("tcp", address)
			return err == nil && conn.Close() == nil
		})
		return (&harness.HTTPServer{
			Fixture: f, URL: "http://" + address, Transport: &http.Transport{},
		}).Client(token, "")
	}
	host("printf 'limits: {memory: 64M, call_timeout: 2m}\n' >> /etc/cordon/config.yaml; "+
		"systemctl enable --now cordon").Want(t, 0)

	c, pid := connect(), mainPID()
	out := c.Output("id -un; uname -n; echo kept > file; pwd; script -qec tty /dev/null")
	if !strings.HasPrefix(out, "cordon\ncordon\n/var/lib/cordon-workspace\n/dev/pts/") {
		t.Errorf("a command printed %q", out)
	}
	if result := c.Bash("head -c 200M /dev/zero | tail -c 200M >/dev/null"); result.LimitHit != "memory" {
		t.Errorf("the limit did not hold: %+v", result)
	}
	if result := c.Bash("cat /var/lib/cordon/audit.key"); result.ExitCode != 1 || mainPID() != pid {
		t.Errorf("want a hidden key and the same server; got %+v, and pid %s after %s", result, mainPID(), pid)
	}

	// An approved directory is mounted into the live sandbox, by a helper that joins its namespaces.
	host("mkdir -m 777 /srv/shared; echo shared > /srv/shared/file").Want(t, 0)
	elsewhere := harness.Arguments{Command: "cat file", WorkingDir: "/srv/shared"}
	host("cordon approvals approve "+c.Run("run_bash", elsewhere).ApprovalID+config).Want(t, 0)
	if result := c.Run("run_bash", elsewhere); result.Stdout != "shared\n" {
		t.Errorf("in an approved directory: %+v (%v)", result, result.Error)
	}
	const write = "setpriv --reuid cordon --regid cordon --clear-groups touch /srv/shared/new"
	host("nsenter --mount --target "+pid+" "+write).Want(t, 1, "Read-only")
	host(write).Want(t, 0)

	// A killed server leaves cgroups inside the unit's cgroup. The next server must still be able to use that cgroup.
	host("systemctl kill --kill-whom=main --signal=KILL cordon").Want(t, 0)
	harness.Eventually(t, "the restart", func() bool { return !slices.Contains([]string{pid, "0"}, mainPID()) })
	if out := connect().Output("cat file"); out != "kept\n" {
		t.Errorf("after a restart: %q", out)
	}

	host("dpkg --no-triggers --remove cordon").Want(t, 0)
	host("systemctl is-active cordon || test ! -e /sys/fs/cgroup/system.slice/cordon.service").Want(t, 0, "inactive")
	host("/lane/cordon audit verify"+config).Want(t, 0)
}
