package test

import (
	"archive/zip"
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func hostSays(t testing.TB, program string, args ...string) string {
	t.Helper()
	out, err := exec.Command(program, args...).Output()
	check(t, err)
	return strings.TrimSpace(string(out))
}

// bringGo returns the folder to put on PATH.
func (f *fixture) bringGo() string {
	root := hostSays(f.t, "go", "env", "GOROOT")
	f.env = append(f.env, "GOROOT="+root, "GOTOOLCHAIN=local")
	return root + "/bin"
}

// bringRust puts this user's rustup, which another could not reach, under the fixture's home. It returns the folder to put on PATH.
func (f *fixture) bringRust(t *testing.T) string {
	cargo, err := exec.LookPath("cargo")
	need(t, err == nil, "cargo")
	rustup, err := exec.LookPath("rustup")
	if err != nil {
		return filepath.Dir(cargo)
	}
	bring := func(rel string, sources ...string) string {
		args := append([]string{"-t", f.mkdir(rel)}, sources...)
		if exec.Command("cp", append([]string{"-RLl"}, args...)...).Run() != nil {
			hostSays(t, "cp", append([]string{"-RLn"}, args...)...) // from another filesystem
		}
		return f.path(rel)
	}
	sysroot := hostSays(t, "rustc", "--print", "sysroot")
	bring("home/.rustup/toolchains/brought", sysroot+"/bin", sysroot+"/lib")
	f.write("home/.rustup/settings.toml", "version = \"12\"\ndefault_toolchain = \"brought\"\n")
	return bring("home/.cargo/bin", rustup, cargo, filepath.Dir(cargo)+"/rustc")
}

// workingDay has a script for each toolchain, which must succeed and print what it prints in plain bash.
var workingDay = map[string]string{
	"git": `git init -q; for i in 1 2 3 4; do echo $i > f$i; git add -A; git ci -qm "step $i"; done
		git switch -qc topic HEAD~2; echo t > t; git add t; git ci -qm topic; git rebase -q trunk
		echo more >> t; git stash -q; git stash pop -q; git ci -qam more; git gc -q
		git bisect start HEAD HEAD~5 > /dev/null; git bisect run test ! -e f3 > /dev/null; git log -1 --format=%s refs/bisect/bad
		git clone -q -b trunk . copy; git -C copy pull -q origin topic; git -C copy subjects`,
	"c": `echo '#include <vector>
		int main() { std::vector<int> v(1); return v.data()[0]; }' > ok.cc; make -s CXXFLAGS=-g ok
		gdb -q -batch -ex 'break main' -ex run -ex backtrace ./ok 2>&1 | grep '^#0'
		echo 'int main(void) { char *p = __builtin_malloc(1); return p[1]; }' > bad.c; make -s bad
		valgrind -q ./bad 2>&1 | grep -o 'Invalid read'
		cc -fsanitize=address,undefined bad.c -o checked; ./checked 2>&1 | grep -om1 heap-buffer-overflow`,
	"python": `mkdir -p w/tiny-1.dist-info; cd w; echo 'print("tiny")' > tiny.py; cd tiny-1.dist-info; touch RECORD
		printf 'Metadata-Version: 2.1\nName: tiny\nVersion: 1\n' > METADATA; printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' > WHEEL
		cd ..; python3 -m zipfile -c ../tiny-1-py3-none-any.whl *; cd ..
		python3 -m venv --without-pip v; export PYTHONPATH=$(echo /usr/share/python-wheels/pip-*.whl)
		v/bin/python -m pip install -q --no-index --disable-pip-version-check tiny-1-py3-none-any.whl; v/bin/python -m tiny
		python3 -c 'import ssl, mimetypes; print(ssl.create_default_context().cert_store_stats(), mimetypes.guess_type("a.odt"))'`,
	"java": `echo 'class A { public static void main(String[] a) { System.out.println(java.time.ZoneId.systemDefault()); } }' > A.java; javac A.java; java A
		echo '<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>a</artifactId><version>1</version></project>' > pom.xml
		mvn -B -o -Dmaven.repo.local=repository validate | grep -o 'BUILD SUCCESS'`,
	"scripts": `perl -MPOSIX -e 'print floor(2.5), "\n"'; echo 'puts [clock format 0 -gmt 1]' | tclsh; awk 'BEGIN { print 1 }'; locale -a`,
	"manuals": `printf '.TH A 1\n.SH NAME\na \\- b\n' > a.1; man -l a.1; manpath -g; dpkg-query -W bash || rpm --version`,
	"editors": `vim --not-a-term -c 'call writefile([&compatible, &runtimepath], "seen")' -c quit < /dev/null > /dev/null; cat seen
		tmux -S socket new-session -d -s work cat; tmux -S socket list-sessions -F '#S'; tmux -S socket kill-server`,
	"archives": `mkdir d out; echo a > d/a; ln -s a d/l; tar --owner=1234 --group=1234 -czf a.tgz d; tar -xzf a.tgz -C out
		cp -a d copied; rsync -a d/ synced; install -o "$(id -u)" -g "$(id -g)" -m 750 d/a installed; find . -printf '%p %m %y\n' | sort`,
}

func TestToolchainsWorkingDay(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.write("home/.gitconfig", "[user]\nname = A\nemail = a@example.test\n[init]\ndefaultBranch = trunk\n[pull]\nrebase = true\n"+
			"[alias]\nci = commit\nsubjects = \"!git log --format='%s' | sort\"\n")
		c := f.serve()
		for name, script := range workingDay {
			script = "set -e\n" + script
			cmd := f.plain("bash", "-c", script)
			cmd.Dir = f.mkdir("plain/" + name)
			f.finish(cmd).want(t, 0).equals(t, name, outcomeOf(t, c.run("run_bash", arguments{Command: script, WorkingDir: f.mkdir("ws/" + name)})))
		}
	})
}

// PostgreSQL refuses root, and on the host also a user with no account, so there is nothing to compare with.
func TestToolchainsPostgreSQL(t *testing.T) {
	t.Parallel()
	newFixture(t, ordinaryUser()).serve().prints(`set -e; for dir in /usr/lib/postgresql/*/bin; do PATH=$dir:$PATH; done
		initdb -N -A trust db; pg_ctl -D db -l log -o "-F -k $PWD" start; trap 'pg_ctl -D db -m immediate stop' EXIT
		psql -h "$PWD" postgres -c 'create table t as select 6 * 707'; psql -h localhost postgres -c 'table t'`, "4242")
}

func TestToolchainsGitSettings(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.write("home/.config/git/config", "[pull] rebase\n[user]\nname = Overridden\n")
		f.write("home/more", "[Merge]\r\n\tconflictStyle = diff3 # note\r\n[include]\npath = absent\n")
		f.write("home/work", "[user]\nemail = work@example.test\nsigningKey = hunter2\n")
		f.write("home/other", "[user]\nemail = hunter2@example.test\n")
		f.write("home/.gitconfig", `[user]
	name = "  A \"B\" C" D  ; note
	email = home@example.test
[alias]
	long = log \
--oneline "#;" \\ \t
	deploy = !curl -H 'Authorization: Bearer hunter2hunter2hunter2' example.test
[color "diff"]
	meta = blue bold
[http]
	extraHeader = one \
[user] name = hunter2
[url "https://me:hunter2@example.test/"]
	insteadOf = hunter2:
[credential]
	helper = hunter2
[include]
	path = more
[includeIf "gitdir:`+f.dir+`/"]
	path = ~/work
[includeIf "gitdir:~/elsewhere/"]
	path = ~/other
`)
		f.finish(f.plain("git", "init", "-q")).want(t, 0)
		const script = "for key in user.name user.email alias.long color.diff.meta merge.conflictstyle; do git config $key; done; git config --bool pull.rebase"
		c := f.serve()
		f.finish(f.plain("bash", "-c", script)).want(t, 0, "work@", "diff3").equals(t, "settings", outcomeOf(t, c.bash(script)))
		if all := c.output("git config -l; cat /etc/gitconfig"); strings.Contains(all, "hunter2") {
			t.Errorf("more was passed in than is harmless:\n%s", all)
		}
	})
}

// publish puts a module in a folder that Go can use as a proxy.
func (f *fixture) publish(proxy, module, version string) {
	var archive bytes.Buffer
	w, goMod := zip.NewWriter(&archive), "module "+module+"\n"
	file, err := w.Create(module + "@" + version + "/go.mod")
	check(f.t, err)
	_, err = file.Write([]byte(goMod))
	check(f.t, errors.Join(err, w.Close()))
	for name, text := range map[string]string{"list": version + "\n", version + ".info": `{"Version": "` + version + `"}`, version + ".mod": goMod, version + ".zip": archive.String()} {
		f.write(filepath.Join(proxy, module, "@v", name), text)
	}
}

func TestToolchainsGoModules(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		bin := f.bringGo()
		f.searchFirst(bin, f.mkdir("home/go/bin"))
		// The host's go would count its runs in the home, in the background.
		f.write("home/.config/go/telemetry/mode", "off")
		f.publish("former", "example.test/old", "v1.0.0")
		f.publish("former", "example.test/both", "v1.0.0")
		f.publish("ws/proxy", "example.test/both", "v1.1.0")
		f.env = append(f.env, "GOSUMDB=off", "GOPROXY=file://"+f.path("former"))
		f.finish(f.plain(bin+"/go", "mod", "download", "example.test/old@v1.0.0", "example.test/both@v1.0.0")).want(t, 0)
		before := f.homeListing()

		const old = "go mod download -json example.test/old@v1.0.0"
		f.cordon("run", "--env", "GOPROXY=off", "-c", old).want(t, 0, f.home+"/go/pkg/mod/example.test/old@v1.0.0")
		f.cordon("run", "--env", "GOPROXY=file://"+f.path("ws/proxy"), "-c", old+" example.test/both@latest").want(t, 0, "old@v1.0.0", "both@v1.1.0")
		// What "go install" makes is found before the host's older copy.
		f.cordon("run", "-c", `to=$(go env GOBIN); mkdir -p "$to"; cp /bin/echo "$to/tool"; tool installed`).want(t, 0, "installed")
		if f.homeListing() != before {
			t.Error("the real home has changed")
		}
	})
}

func TestToolchainsCargoRegistry(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.write("home/.cargo/registry/cache/example.test-0123/dep-1.0.0.crate", "the host's")
		f.write("home/.cargo/registry/cache/localhost-4567/dep-1.0.0.crate", "the host's")
		f.write("home/.cargo/credentials.toml", "hunter2")
		// Cargo unpacks a crate before it builds one, and downloads beside those that it has.
		f.serve().prints(`cd ~/.cargo/registry; test ! -e ../credentials.toml && mkdir -p src/example.test-0123/dep-1.0.0 cache/localhost-4567 &&
			touch cache/localhost-4567/new-1.0.0.crate && cat cache/example.test-0123/*`, "the host's")
	})
}

func TestToolchainsEnvironment(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		authority := f.write("company/ca.pem", "authority\n")
		f.write("company/ca.key", "hunter2")
		f.mkdir("home/.pyenv/shims")
		f.program("home/.pyenv/libexec/pyenv-rehash", "#!/bin/sh\ntouch ~/.pyenv/shims/new\n")
		wrapper := f.program("home/.pyenv/libexec/pip", "#!/usr/bin/env bash\nset -e\npyenv-rehash\necho installed\n")
		f.searchFirst(filepath.Dir(wrapper))
		f.env = append(f.env, "SSL_CERT_FILE="+authority, "NODE_EXTRA_CA_CERTS="+authority, "CFLAGS=-O1", "GOPROXY=https://me:hunter2@example.test")
		o := f.cordon("run", "-c", `cat "$SSL_CERT_FILE" "$NODE_EXTRA_CA_CERTS" "${SSL_CERT_FILE%/*}"/*; env; pip`)
		if o.want(t, 0, "authority\nauthority\n", "CFLAGS=-O1", "installed"); strings.Contains(o.stdout, "hunter2") {
			t.Errorf("a secret was passed in:\n%s", o.stdout)
		}
		if _, err := os.Stat(f.path("home/.pyenv/shims/new")); err == nil {
			t.Error("the host's shims have changed")
		}
	})
}
