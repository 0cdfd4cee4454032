//go:build vm

package test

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

	"github.com/cordon/cordon/vet"
)

// Each way in which a real host starts cordon, with where the job's cgroup must then be.
func TestSystemdGivesACgroup(t *testing.T) {
	_, err := os.Stat("/run/systemd/system")
	need(t, err == nil && binDir == "/lane", "the VM lane's systemd")
	root, user := callers()[0], ordinaryUser()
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
		caller       caller
		launcher     []string
		before, want string
	}{
		{"a user's login shell", user, login("tester"), "", `/user@42420\.service/app\.slice` + scope + job},
		{"root's login shell", root, login("root"), "", `/user\.slice/user-0\.slice` + scope + job},
		{"a user's delegated unit", user, unit("lane-user", "Delegate=yes", "User=tester"), "exec", `/system\.slice/lane-user\.service` + job},
		{"root's delegated unit", root, unit("lane-root", "Delegate=yes"), "exec", `/system\.slice/lane-root\.service` + job},
		{"a script in root's plain unit", root, unit("lane-plain", "MemoryMax=700M"), "", `/system\.slice` + scope + job},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := newFixture(t, test.caller)
			script := stubborn + "until [ -e go ]; do sleep 0.2; done; probe allocate 96"
			argv := append(append([]string{"env"}, f.env...), "cordon", "run", "--workspace", f.workspace, "--ro", binDir, "--memory", "48M", "--cpus", "2", "--script", f.write("script", script))
			cmd := f.plain(test.launcher[0], append(test.launcher[1:], test.before+" "+vet.Quote(argv)+"; exit")...)
			cmd.SysProcAttr = &syscall.SysProcAttr{}
			done := make(chan outcome, 1)
			go func() { done <- f.finish(cmd) }()
			eventually(t, "the job", func() bool { return f.exists("ws/ready") || len(done) > 0 })
			if len(done) > 0 {
				t.Fatalf("it ended early: %+v", <-done)
			}

			name := f.awaitStubborn()
			if group := f.cgroupOf(); !regexp.MustCompile(test.want).MatchString(group) {
				t.Errorf("the job is in %s, want %s", group, test.want)
			}
			if slices.Contains(test.launcher, "MemoryMax=700M") {
				// The job lies three levels beneath the scope.
				if limit, err := os.ReadFile(filepath.Join(f.cgroupOf(), "../../../memory.max")); err != nil || string(limit) != fmt.Sprintln(700<<20) {
					t.Errorf("the scope did not take on the unit's limit: %q, %v", limit, err)
				}
			}
			f.write("ws/go", "")
			(<-done).want(t, 137, "lack of memory")
			f.wantNothingLeft(name)
			eventually(t, "the end of the scope", func() bool {
				out := f.finish(f.plain("find", "/sys/fs/cgroup", "-name", name+"*")).stdout
				return out == ""
			})
		})
	}

	t.Run("a user's plain unit", func(t *testing.T) {
		// A uid with no session, and so no manager to ask.
		f := newFixture(t, caller{name: "nobody", uid: 65534, gid: 65534})
		launcher := unit("lane-none", "User="+strconv.Itoa(f.uid))
		command := strings.Join(append([]string{"exec env"}, f.env...), " ") + " " + filepath.Join(binDir, "cordon") + " run --workspace " + f.workspace
		start := func(flags string) outcome {
			cmd := f.plain(launcher[0], append(launcher[1:], command+flags+" -- echo ran")...)
			cmd.SysProcAttr = &syscall.SysProcAttr{}
			return f.finish(cmd)
		}
		start(" --memory 48M").want(t, 103, "is not delegated to this user", "Delegate=yes")
		start("").want(t, 0, "ran\n", "limits are not enforced")
	})
}

// The unit's hardening must leave sandboxes and delegation working, and must hold for the server itself.
func TestSystemdPackagedService(t *testing.T) {
	_, err := os.Stat("/run/systemd/system")
	need(t, err == nil && binDir == "/lane", "the VM lane's systemd")
	f := rootFixture(t)
	f.env = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "HOME=" + f.home}
	host := func(script string) outcome { return f.finish(f.plain("sh", "-ec", script)) }
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(host("journalctl --no-pager --unit cordon; systemctl status cordon").stdout)
		}
	})
	const address, config = "127.0.0.1:8700", " --config /etc/cordon/server.yaml"
	mainPID := func() string {
		return strings.TrimSpace(host("systemctl show --value --property MainPID cordon").stdout)
	}

	// The triggers would index every manual page of the host, under emulation.
	host("dpkg --no-triggers --install /lane/cordon.deb").want(t, 0)
	host("systemctl is-active cordon").want(t, 3, "inactive")
	host("systemd-analyze verify --man=no --recursive-errors=no cordon.service").want(t, 0)
	t.Log(host("systemd-analyze security --no-pager cordon | tail -n 1").stdout)
	token := strings.TrimSpace(host("cordon token create --name ann --ttl 1d"+config).want(t, 0).stdout)
	connect := func() *client {
		eventually(t, "the service", func() bool {
			conn, err := net.Dial("tcp", address)
			return err == nil && conn.Close() == nil
		})
		return (&site{fixture: f, url: "http://" + address, transport: &http.Transport{}}).client(token, "")
	}
	host("printf 'limits: {memory: 64M, call_timeout: 2m}\n' >> /etc/cordon/config.yaml; systemctl enable --now cordon").want(t, 0)

	c, pid := connect(), mainPID()
	if out := c.output("id -un; uname -n; echo kept > file; pwd; script -qec tty /dev/null"); !strings.HasPrefix(out, "cordon\ncordon\n/var/lib/cordon-workspace\n/dev/pts/") {
		t.Errorf("a command printed %q", out)
	}
	if result := c.bash("head -c 200M /dev/zero | tail -c 200M >/dev/null"); result.LimitHit != "memory" {
		t.Errorf("the limit did not hold: %+v", result)
	}
	if result := c.bash("cat /var/lib/cordon/audit.key"); result.ExitCode != 1 || mainPID() != pid {
		t.Errorf("want a hidden key and the same server; got %+v, and pid %s after %s", result, mainPID(), pid)
	}

	// An approved directory is mounted into the live sandbox, by a helper that joins its namespaces.
	host("mkdir -m 777 /srv/shared; echo shared > /srv/shared/file").want(t, 0)
	elsewhere := arguments{Command: "cat file", WorkingDir: "/srv/shared"}
	host("cordon approvals approve "+c.run("run_bash", elsewhere).ApprovalID+config).want(t, 0)
	if result := c.run("run_bash", elsewhere); result.Stdout != "shared\n" {
		t.Errorf("in an approved directory: %+v (%v)", result, result.Error)
	}
	const write = "setpriv --reuid cordon --regid cordon --clear-groups touch /srv/shared/new"
	host("nsenter --mount --target "+pid+" "+write).want(t, 1, "Read-only")
	host(write).want(t, 0)

	// A killed server leaves groups behind in the unit's, and the next must still get it.
	host("systemctl kill --kill-whom=main --signal=KILL cordon").want(t, 0)
	eventually(t, "the restart", func() bool { return !slices.Contains([]string{pid, "0"}, mainPID()) })
	if out := connect().output("cat file"); out != "kept\n" {
		t.Errorf("after a restart: %q", out)
	}

	host("dpkg --no-triggers --remove cordon").want(t, 0)
	host("systemctl is-active cordon || test ! -e /sys/fs/cgroup/system.slice/cordon.service").want(t, 0, "inactive")
	host("/lane/cordon audit verify"+config).want(t, 0)
}
