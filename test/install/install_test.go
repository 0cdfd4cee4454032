//go:build install

package install

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

// wantMainJob runs the manual's first commands in an empty directory, and then a command that must be confined.
func wantMainJob(f *harness.Fixture, shell func(script string) harness.Outcome) {
	f.T.Helper()
	shell(installRecipe(f.T, "cordon doctor")).Want(f.T, 0, "Commands can run")
	if got := f.Read("ws/greeting"); got != "hello from cordon\n" {
		f.T.Errorf("the greeting is %q", got)
	}
	canary := f.Write("canary", "in reach")
	shell("cat "+canary).Want(f.T, 0, "in reach")
	shell("cordon run -- cat "+canary).Want(f.T, 1, "No such file")
	shell("cordon vet 'rm -rf /'").Want(f.T, 2)
}

func (h throwawayHost) wantWorkingInstallation(t *testing.T) {
	t.Helper()
	for _, c := range harness.Callers() {
		f := harness.NewFixture(t, c)
		wantMainJob(f, func(script string) harness.Outcome { return h.shell(f, f.Workspace, script) })
	}
	if out := h.admin("ls -A /var/lib/cordon").Want(t, 0).Stdout; out != "" {
		t.Errorf("users' commands left %q in the service's state", out)
	}

	h.wantGitLabDriver(t)

	// The service's user can use a token that root creates. Without systemd, that user has no cgroup.
	create, _, _ := strings.Cut(installRecipe(t, "token create"), "\n")
	h.admin(`export CORDON_TOKEN=$(`+create+`) CORDON_LIMITS_ENFORCE=best_effort; cd /var/lib/cordon-workspace
		HOME=~cordon setpriv --clear-groups --reuid cordon --regid cordon \
			cordon run --config /etc/cordon/server.yaml -- id -un
		cordon audit show --json --config /etc/cordon/server.yaml`).Want(t, 0, "cordon\n", `"user":"ann"`)
	h.admin("find /var/lib/cordon ! -user cordon | grep .").Want(t, 1)
	h.shell(harness.NewFixture(t, harness.UnprivilegedUser()), "/", "ls /var/lib/cordon").
		Want(t, 2, "Permission denied")
}

func TestInstallDeb(t *testing.T) {
	t.Parallel()
	before := systemFiles(t)
	h, install := newThrowawayHost(t), installRecipe(t, "dpkg --install")
	h.admin(install).Want(t, 0)
	h.wantWorkingInstallation(t)
	h.admin("dpkg --verify cordon; test ! -e /etc/apparmor.d/cordon; ! ls /etc/systemd/system/*/cordon.service").
		Want(t, 0)

	h.admin(`source /usr/share/bash-completion/completions/cordon; complete -p cordon`).Want(t, 0, "__start_cordon")
	h.admin(`head -n 1 /usr/share/zsh/vendor-completions/_cordon /usr/share/fish/vendor_completions.d/cordon.fish`).
		Want(t, 0, "#compdef cordon", "fish completion")
	// Each commented setting is a real one.
	h.admin(`for file in /etc/cordon/*.yaml; do
		sed -E 's/^( *)# ( *[a-z_]+:( .*)?)$/\1\2/' $file > `+h.Path("uncommented.yaml")+`
		if cmp -s $file `+h.Path("uncommented.yaml")+`; then exit 1; fi
		cordon config show --config `+h.Path("uncommented.yaml")+`
	done`).Want(t, 0, "terraform", "cordon.example.com")

	// Upgrade the package, this time on a host whose AppArmor needs the profile.
	h.admin("echo '# mine' >> /etc/cordon/server.yaml; mkdir -p /etc/apparmor.d/abi; touch /etc/apparmor.d/abi/4.0\n"+
		install).Want(t, 0)
	h.admin("tail -n 1 /etc/cordon/server.yaml; cordon doctor --apparmor-profile | cmp - /etc/apparmor.d/cordon").
		Want(t, 0, "# mine")

	h.admin("dpkg --purge cordon; for path in /usr/bin/cordon /usr/share/cordon /etc/cordon /etc/apparmor.d/cordon; "+
		"do test ! -e $path; done").Want(t, 0)
	h.admin("test -s /var/lib/cordon/audit.jsonl").Want(t, 0)
	if systemFiles(t) != before {
		t.Error("the real host changed")
	}
}

func TestInstallTarball(t *testing.T) {
	t.Parallel()
	h, install := newThrowawayHost(t), installRecipe(t, "tar -xzf")
	h.admin("umask 077\n"+install).Want(t, 0)
	h.wantWorkingInstallation(t)

	const theirs = `profile cordon "/opt/cordon" {}`
	h.admin("echo '# mine' >> /etc/cordon/config.yaml; mkdir -p /etc/apparmor.d/abi; touch /etc/apparmor.d/abi/4.0\n"+
		"echo '"+theirs+"' > /etc/apparmor.d/cordon\n"+install).Want(t, 0)
	h.admin("/usr/share/cordon/preremove; cat /etc/cordon/config.yaml /etc/apparmor.d/cordon").
		Want(t, 0, "# mine", theirs)
}

// inDist runs a script in the directory that holds the built packages.
func inDist(f *harness.Fixture, script string) harness.Outcome {
	f.T.Helper()
	cmd := f.Unconfined("bash", "-eo", "pipefail", "-c", script)
	cmd.Dir = harness.RepoPath(f.T, "dist")
	return f.Finish(cmd)
}

func TestInstallRPM(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	rpm := "rpm --dbpath " + f.Mkdir("db")
	inDist(f, "sha256sum --check SHA256SUMS; "+rpm+" --checksig --nosignature *.rpm").Want(t, 0, "digests OK")
	inDist(f, rpm+" -qp --requires --scripts *.rpm").
		Want(t, 0, "libseccomp.so.2", "glibc >= 2.", "useradd --system", "preuninstall scriptlet")
	inDist(f, rpm+` -qp --qf '[%{FILENAMES} %{FILEFLAGS:fflags} %{FILEMODES:perms} %{FILEUSERNAME}\n]' *.rpm`).
		Want(t, 0,
			"/etc/cordon/config.yaml cn -rw-r--r-- root", "/etc/cordon/server.yaml cn -rw-r--r-- root",
			"/usr/bin/cordon  -rwxr-xr-x root")

	// The .rpm must have the same files as the .deb, which is the package that the tests install.
	list := func(script string) []string {
		return slices.Sorted(slices.Values(strings.Fields(inDist(f, script).Want(t, 0).Stdout)))
	}
	got := list(rpm + ` -qp --qf '[%{FILENAMES}=%{FILEDIGESTS}\n]' *.rpm | grep -v '=$'`)
	want := list("dpkg-deb -x *.deb " + f.Workspace + "; cd " + f.Workspace +
		`; find . -type f -exec sha256sum {} + | sed -E 's/(\w+)  \.(.*)/\2=\1/; s/vendor-completions/site-functions/'`)
	if !slices.Equal(got, want) {
		t.Errorf("the .rpm has %v, and the .deb %v", got, want)
	}
	inDist(f, "grep -rlF "+harness.RepoPath(t, ".")+"/ "+f.Workspace).Want(t, 1)
}

func TestInstallManPageHasEveryCommandAndFlag(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	inDist(f, "tar -xzf *.tar.gz -C "+f.Dir).Want(t, 0)
	read := func(command ...string) string {
		name := strings.Join(append([]string{"cordon"}, command...), "-")
		page := f.Path("cordon/usr/share/man/man1/" + name + ".1.gz")
		f.Finish(f.Unconfined("mandoc", "-Tlint", "-Wwarning", page)).Want(t, 0)
		return regexp.MustCompile(".\b").
			ReplaceAllString(f.Finish(f.Unconfined("mandoc", "-Tascii", page)).Want(t, 0).Stdout, "")
	}
	if !strings.Contains(read(), "/etc/cordon/config.yaml") {
		t.Error("cordon(1) does not name the configuration file")
	}

	// Completion lists the commands and flags of the built binary.
	complete := func(args ...string) (words []string) {
		for line := range strings.Lines(f.Cordon(append([]string{"__complete"}, args...)...).Stdout) {
			if word, _, ok := strings.Cut(line, "\t"); ok && word != "help" && word != "--help" && word != "-h" {
				words = append(words, word)
			}
		}
		return words
	}
	commands := 0
	var visit func(path ...string)
	visit = func(path ...string) {
		for _, name := range complete(append(path, "")...) {
			command := append(slices.Clip(path), name)
			section := read(command...)
			commands++
			for _, flag := range complete(append(command, "-")...) {
				if !strings.Contains(section, " "+flag) {
					t.Errorf("the page lacks %s of %v", flag, command)
				}
			}
			visit(command...)
		}
	}
	visit()
	if commands < 20 {
		t.Errorf("only %d commands were found", commands)
	}
}

func TestInstallFromSource(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	build := func(dir, script string) {
		t.Helper()
		cmd := f.Unconfined("bash", "-ec", script)
		// The build uses this user's Go caches and module proxy settings.
		cmd.Dir, cmd.Env = f.Mkdir(dir), append(os.Environ(), "GOBIN="+f.Path("bin"), "GOWORK=off")
		f.Finish(cmd).Want(t, 0)
		if t.Failed() {
			t.FailNow()
		}
	}
	build(".", "git clone --quiet 'file://"+harness.RepoPath(t, ".")+"' cordon")
	build("cordon", installRecipe(t, "go install"))
	f.Env = []string{"HOME=" + f.Home, "PATH=" + f.Path("bin") + ":/usr/bin:/bin"}
	wantMainJob(f, func(script string) harness.Outcome { return f.Finish(f.Unconfined("bash", "-ec", script)) })

	f.Write("app/main.go", installRecipe(t, "package main"))
	build("app", "go mod init example.com/app\n"+installRecipe(t, "go mod edit")+"go install .")
	cmd := f.Unconfined(f.Path("bin/app"))
	cmd.Dir = f.Mkdir("empty")
	f.Finish(cmd).Want(t, 0, "success: hello from cordon")
}
