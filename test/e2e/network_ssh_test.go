package e2e

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/test/internal/harness"
)

// An sshSite is two OpenSSH servers that both accept the user's keys: allowed.test:22, and other.test:2222, which has a
// certificate. They run as the account "git", whose home is the fixture's.
type sshSite struct{ *harness.Fixture }

// startSSHSite must be called in a network namespace.
func startSSHSite(t *testing.T) sshSite {
	const uid = harness.UnprivilegedUID + 1
	s := sshSite{harness.NewFixture(t, harness.Caller{Name: "git", UID: uid, GID: uid})}
	harness.ReplaceFile(t, "/etc/hosts", harness.PublicAddress+" allowed.test other.test\n")
	harness.ReplaceFile(t, "/etc/passwd", fmt.Sprintf("root:x:0:0::/nonexistent:/bin/sh\ngit:x:%d:%[1]d::%s:/bin/sh\n"+
		"user:x:%d:%[3]d::/nonexistent:/bin/sh\n", uid, s.Home, harness.UnprivilegedUID))
	s.OnHost(`for key in allowed other authority user; do ssh-keygen -q -t ed25519 -N '' -f $key; done
		ssh-keygen -q -s authority -I other -h -n other.test other.pub
		git init -q --bare ~/repo.git`)
	for name, port := range map[string]string{"allowed": "22", "other": "2222"} {
		args := []string{"-i", "-f", "/dev/null", "-E", s.Path("ws/" + name + ".log"), "-h", s.Path("ws/" + name),
			"-o", "AuthorizedKeysFile=" + s.Path("ws/user.pub"), "-o", "StrictModes=no",
			"-o", "AuthenticationMethods=publickey", "-o", "KexAlgorithms=curve25519-sha256"}
		if name == "other" {
			args = append(args, "-c", s.Path("ws/other-cert.pub"))
		}
		harness.TCPOriginOn(t, harness.PublicAddress+":"+port, func(conn *net.TCPConn) {
			// The client reports whatever fails here. sshd's own status only says how the client left.
			if socket, err := conn.File(); err == nil {
				defer socket.Close()
				sshd := s.Unconfined("/usr/sbin/sshd", args...)
				sshd.Stdin, sshd.Stdout = socket, socket
				_ = sshd.Run()
			}
		})
	}
	return s
}

// equip gives the caller an agent that has the user's key, and a known_hosts file with both servers and a third host.
func (s sshSite) equip(f *harness.Fixture) {
	f.Write("home/.ssh/known_hosts", "allowed.test "+s.Read("ws/allowed.pub")+"private.test "+s.Read("ws/user.pub")+
		"@cert-authority [*.test]:2222 "+s.Read("ws/authority.pub"))
	agent := f.Unconfined("ssh-agent", "-D", "-a", f.Path("agent"))
	harness.Check(f.T, agent.Start())
	f.T.Cleanup(func() {
		harness.Check(f.T, agent.Process.Signal(syscall.SIGTERM))
		_ = agent.Wait() // Its status is that of the signal.
	})
	f.Env = append(f.Env, "SSH_AUTH_SOCK="+f.Path("agent"))
	harness.Eventually(f.T, "the agent", func() bool { return f.Finish(f.Unconfined("ssh-add", "-l")).Status == 1 })
	harness.Check(f.T, os.Chmod(f.Write("key", s.Read("ws/user")), 0o600))
	f.OnHost("ssh-add -q ../key; ssh-keygen -q -H -f ~/.ssh/known_hosts")
}

func needSSH(t *testing.T) {
	needProgram(t, "ssh")
	_, err := exec.LookPath("/usr/sbin/sshd")
	harness.Need(t, err == nil, "sshd")
}

func TestNetworkSSHAgent(t *testing.T) {
	needSSH(t)
	harness.InNetworkNamespace(t, func(t *testing.T) {
		site := startSSHSite(t)
		harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
			site.equip(f)
			f.MakeRepository()
			f.Write("ws/user.pub", site.Read("ws/user.pub"))
			f.OnHost("git remote add origin git@allowed.test:repo.git")
			const other = "ssh -p 2222 -o StrictHostKeyChecking=no -o UserKnownHostsFile=/tmp/hosts git@other.test :"
			push := "git push -q origin main:" + f.Name

			// Without the agent, each failure names the flag.
			harness.WantHint(t, f.Result("--allow-host", "allowed.test:22", "-c", push),
				"--ssh-agent allowed.test ", "--secret GIT_TOKEN@allowed.test.")

			c := f.Serve("--ssh-agent", "allowed.test", "--allow-host", "other.test:2222")
			harness.OutcomeOf(t, c.Bash(push)).Want(t, 0)
			site.OnHost("git -C ~/repo.git rev-parse " + f.Name)
			record := f.AwaitConnection(func(n audit.Network) bool { return n.Kind == "ssh_agent" })
			fingerprint := strings.Fields(f.OnHost("ssh-add -l"))[1]
			if n := record.Network; record.Status != "allowed" || n.Host != "allowed.test" || n.Port != 22 ||
				n.User != "git" || n.Key != fingerprint {
				t.Errorf("%+v with %+v", record, n)
			}
			hostKey := strings.Fields(site.Read("ws/allowed.pub"))[1]
			c.WantOutput("cat /etc/ssh/ssh_known_hosts", "allowed.test ssh-ed25519 "+hostKey+"\n")

			for script, hint := range map[string]string{
				other:                                "--ssh-agent other.test:2222 ",
				"ssh -A git@allowed.test ssh-add -l": "cannot be forwarded",
				"ssh-keygen -Y sign -n git -f user.pub < file":       "which server it is logging in to",
				"ssh-add -T user.pub":                                "which server it is logging in to",
				"ssh-add -D":                                         "cannot be added, removed or locked",
				"ssh-keygen -qt ed25519 -N '' -f new && ssh-add new": "cannot be added, removed or locked",
			} {
				result := c.Bash(script)
				harness.WantHint(t, result, hint)
				if result.ExitCode <= 0 {
					t.Errorf("%s: %+v", script, result)
				}
			}
			// A login that the server itself refuses is not blamed on the sandbox.
			harness.OutcomeOf(t, c.Bash("ssh nobody@allowed.test true")).Want(t, 255, "Permission denied")
			f.AwaitConnection(func(n audit.Network) bool { return n.Reason == "agent_refused" })
			harness.Check(t, c.Close())

			// The agent is as it was, and would have signed. The other server accepts the key once it is listed.
			if keys := f.OnHost("ssh-add -T user.pub; ssh-add -l"); strings.Count(keys, "\n") != 1 {
				t.Errorf("the agent has:\n%s", keys)
			}
			// With -h, the agent signs only in a session that the relay has bound to that server.
			f.Write("hosts", "@cert-authority other.test "+site.Read("ws/authority.pub"))
			f.OnHost("ssh-add -q -D; ssh-add -q -H ../hosts -h other.test ../key")
			f.Env = append(f.Env, "CORDON_NETWORK_SSH_AGENT=other.test:2222")
			held := f.Hold("ssh -p 2222 git@other.test echo inside; ")
			harness.Check(t, held.Input.Close())
			held.Outcome().Want(t, 0, "inside\n")
			f.WantNothingLeft(held.Name)
		})
		if logins := strings.Count(site.Read("ws/other.log"), "Accepted publickey"); logins != len(harness.Callers()) {
			t.Errorf("the other server had %d logins", logins)
		}
	})
}

func TestNetworkSSHAgentThatCannotServeIsAnError(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	want := func(host string, texts ...string) {
		t.Helper()
		f.Cordon("run", "--ssh-agent", host, "--", "touch", "ran").Want(t, 104, texts...)
	}
	want("git@a.test", "--ssh-agent", "without a user")
	want("*.test", "--ssh-agent", "a single name")
	want("a.test", "SSH_AUTH_SOCK is not set")
	f.Cordon("serve", "--ssh-agent", "a.test").Want(t, 104, "SSH_AUTH_SOCK is not set")
	f.Env = append(f.Env, "SSH_AUTH_SOCK="+f.Path("agent"))
	want("a.test", "no SSH agent answers", "no such file")
	listen(t, "unix", f.Path("agent"))
	want("a.test:2222", "known_hosts has no key for a.test:2222", "ssh -p 2222 a.test")
	f.Mkdir("home/.ssh")
	harness.Check(t, os.Symlink(f.Write("ws/known_hosts", "# text\n"), f.Path("home/.ssh/known_hosts")))
	want("a.test", "which commands can change")
	if f.Exists("ws/ran") {
		t.Error("a command ran")
	}
}

func TestNetworkGitWithoutCredentialsGetsAHint(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	o := harness.HTTPSOrigin(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
		w.WriteHeader(http.StatusUnauthorized)
	})
	f.PinNames()
	f.Trust(o)
	result := f.Result("--allow-host", o.Host, "-c", "git -c http.sslCAInfo=ca.pem ls-remote https://"+o.Host+"/repo")
	harness.WantHint(t, result, "--secret GIT_TOKEN@"+o.Host+" ", "--ssh-agent allowed.test.")
}
