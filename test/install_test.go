//go:build install

package test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// wantMainJob runs the manual's first commands in an empty folder, and one that must be confined.
func wantMainJob(f *fixture, shell func(script string) outcome) {
	f.t.Helper()
	shell(installRecipe(f.t, "cordon doctor")).want(f.t, 0, "Commands can run")
	if got := f.read("ws/greeting"); got != "hello from cordon\n" {
		f.t.Errorf("the greeting is %q", got)
	}
	canary := f.write("canary", "in reach")
	shell("cat "+canary).want(f.t, 0, "in reach")
	shell("cordon run -- cat "+canary).want(f.t, 1, "No such file")
	shell("cordon vet 'rm -rf /'").want(f.t, 2)
}

func (h throwawayHost) wantWorkingInstallation(t *testing.T) {
	t.Helper()
	for _, c := range callers() {
		f := newFixture(t, c)
		wantMainJob(f, func(script string) outcome { return h.shell(f, f.workspace, script) })
	}
	if out := h.admin("ls -A /var/lib/cordon").want(t, 0).stdout; out != "" {
		t.Errorf("users' commands left %q in the service's state", out)
	}

	// What root creates, the service's user can use. That user has no cgroup without systemd.
	create, _, _ := strings.Cut(installRecipe(t, "token create"), "\n")
	h.admin(`export CORDON_TOKEN=$(`+create+`) CORDON_LIMITS_ENFORCE=best_effort; cd /var/lib/cordon-workspace
		HOME=~cordon setpriv --clear-groups --reuid cordon --regid cordon cordon run --config /etc/cordon/server.yaml -- id -un
		cordon audit show --json --config /etc/cordon/server.yaml`).want(t, 0, "cordon\n", `"user":"ann"`)
	h.admin("find /var/lib/cordon ! -user cordon | grep .").want(t, 1)
	h.shell(newFixture(t, ordinaryUser()), "/", "ls /var/lib/cordon").want(t, 2, "Permission denied")
}

func TestInstallDeb(t *testing.T) {
	t.Parallel()
	before := readAll(t, "/etc/passwd", "/etc/group", "/etc/cordon/*", "/usr/share/cordon/apparmor/*")
	h, install := newThrowawayHost(t), installRecipe(t, "dpkg --install")
	h.admin(install).want(t, 0)
	h.wantWorkingInstallation(t)
	h.admin("dpkg --verify cordon; test ! -e /etc/apparmor.d/cordon; ! ls /etc/systemd/system/*/cordon.service").want(t, 0)

	h.admin(`source /usr/share/bash-completion/completions/cordon; complete -p cordon`).want(t, 0, "__start_cordon")
	h.admin(`head -n 1 /usr/share/zsh/vendor-completions/_cordon /usr/share/fish/vendor_completions.d/cordon.fish`).want(t, 0, "#compdef cordon", "fish completion")
	// Each commented setting is a real one.
	h.admin(`for file in /etc/cordon/*.yaml; do
		sed -E 's/^( *)# ( *[a-z_]+:( .*)?)$/\1\2/' $file > `+h.path("uncommented.yaml")+`
		if cmp -s $file `+h.path("uncommented.yaml")+`; then exit 1; fi
		cordon config show --config `+h.path("uncommented.yaml")+`
	done`).want(t, 0, "terraform", "cordon.example.com")

	// An upgrade, now with an AppArmor that needs the profile.
	h.admin("echo '# mine' >> /etc/cordon/server.yaml; mkdir -p /etc/apparmor.d/abi; touch /etc/apparmor.d/abi/4.0\n"+install).want(t, 0)
	h.admin("tail -n 1 /etc/cordon/server.yaml; cordon doctor --apparmor-profile | cmp - /etc/apparmor.d/cordon").want(t, 0, "# mine")

	h.admin("dpkg --purge cordon; for path in /usr/bin/cordon /usr/share/cordon /etc/cordon /etc/apparmor.d/cordon; do test ! -e $path; done").want(t, 0)
	h.admin("test -s /var/lib/cordon/audit.jsonl").want(t, 0)
	if readAll(t, "/etc/passwd", "/etc/group", "/etc/cordon/*", "/usr/share/cordon/apparmor/*") != before {
		t.Error("the real host changed")
	}
}

func TestInstallTarball(t *testing.T) {
	t.Parallel()
	h, install := newThrowawayHost(t), installRecipe(t, "tar -xzf")
	h.admin("umask 077\n"+install).want(t, 0)
	h.wantWorkingInstallation(t)

	const theirs = `profile cordon "/opt/cordon" {}`
	h.admin("echo '# mine' >> /etc/cordon/config.yaml; mkdir -p /etc/apparmor.d/abi; touch /etc/apparmor.d/abi/4.0\n"+
		"echo '"+theirs+"' > /etc/apparmor.d/cordon\n"+install).want(t, 0)
	h.admin("/usr/share/cordon/preremove; cat /etc/cordon/config.yaml /etc/apparmor.d/cordon").want(t, 0, "# mine", theirs)
}

// inDist runs a script in the folder of the packages.
func (f *fixture) inDist(script string) outcome {
	f.t.Helper()
	cmd := f.plain("bash", "-eo", "pipefail", "-c", script)
	cmd.Dir = filepath.Join(repository(f.t), "dist")
	return f.finish(cmd)
}

func TestInstallRPM(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	rpm := "rpm --dbpath " + f.mkdir("db")
	f.inDist("sha256sum --check SHA256SUMS; "+rpm+" --checksig --nosignature *.rpm").want(t, 0, "digests OK")
	f.inDist(rpm+" -qp --requires --scripts *.rpm").want(t, 0, "libseccomp.so.2", "glibc >= 2.", "useradd --system", "preuninstall scriptlet")
	f.inDist(rpm+` -qp --qf '[%{FILENAMES} %{FILEFLAGS:fflags} %{FILEMODES:perms} %{FILEUSERNAME}\n]' *.rpm`).want(t, 0,
		"/etc/cordon/config.yaml cn -rw-r--r-- root", "/etc/cordon/server.yaml cn -rw-r--r-- root", "/usr/bin/cordon  -rwxr-xr-x root")

	// It has the files of the .deb, which is the one that gets installed.
	list := func(script string) []string {
		return slices.Sorted(slices.Values(strings.Fields(f.inDist(script).want(t, 0).stdout)))
	}
	got := list(rpm + ` -qp --qf '[%{FILENAMES}=%{FILEDIGESTS}\n]' *.rpm | grep -v '=$'`)
	want := list("dpkg-deb -x *.deb " + f.workspace + "; cd " + f.workspace +
		`; find . -type f -exec sha256sum {} + | sed -E 's/(\w+)  \.(.*)/\2=\1/; s/vendor-completions/site-functions/'`)
	if !slices.Equal(got, want) {
		t.Errorf("the .rpm has %v, and the .deb %v", got, want)
	}
	f.inDist("grep -rlF "+repository(t)+"/ "+f.workspace).want(t, 1)
}

func TestInstallManPageHasEveryCommandAndFlag(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	f.inDist("tar -xzf *.tar.gz -C "+f.dir).want(t, 0)
	page := f.path("cordon/usr/share/man/man1/cordon.1.gz")
	f.finish(f.plain("mandoc", "-Tlint", "-Wwarning", page)).want(t, 0)
	text := regexp.MustCompile(".\b").ReplaceAllString(f.finish(f.plain("mandoc", "-Tascii", page)).want(t, 0).stdout, "")

	// Completion comes from cobra's own tree, and not from the help that the page is made of.
	complete := func(args ...string) (words []string) {
		for line := range strings.Lines(f.cordon(append([]string{"__complete"}, args...)...).stdout) {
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
			_, section, found := strings.Cut(text, "\n   cordon "+strings.Join(command, " ")+"\n")
			section, _, _ = strings.Cut(section, "\n   cordon ")
			if commands++; !found {
				t.Errorf("the page lacks %v", command)
			}
			for _, flag := range complete(append(command, "-")...) {
				if !strings.Contains(section, " "+flag) {
					t.Errorf("the page lacks %s of %v", flag, command)
				}
			}
			visit(command...)
		}
	}
	if visit(); commands < 20 {
		t.Errorf("only %d commands were found", commands)
	}
}

func TestInstallFromSource(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	build := func(dir, script string) {
		t.Helper()
		cmd := f.plain("bash", "-ec", script)
		// Go's caches and its way to the modules are this user's own.
		cmd.Dir, cmd.Env = f.mkdir(dir), append(os.Environ(), "GOBIN="+f.path("bin"), "GOWORK=off")
		if f.finish(cmd).want(t, 0); t.Failed() {
			t.FailNow()
		}
	}
	build(".", "git clone --quiet 'file://"+repository(t)+"' cordon")
	build("cordon", installRecipe(t, "go install"))
	f.env = []string{"HOME=" + f.home, "PATH=" + f.path("bin") + ":/usr/bin:/bin"}
	wantMainJob(f, func(script string) outcome { return f.finish(f.plain("bash", "-ec", script)) })

	f.write("app/main.go", installRecipe(t, "package main"))
	build("app", "go mod init example.com/app\n"+installRecipe(t, "go mod edit")+"go install .")
	cmd := f.plain(f.path("bin/app"))
	cmd.Dir = f.mkdir("empty")
	f.finish(cmd).want(t, 0, "success: hello from cordon")
}
