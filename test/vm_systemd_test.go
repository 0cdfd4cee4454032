//go:build vm

package test

import (
	"fmt"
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
