package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

// workingDay has a script for each toolchain, which must succeed and print what it prints in plain bash.
var workingDay = map[string]string{
	"git": `git init -q; for i in 1 2 3 4; do echo $i > f$i; git add -A; git ci -qm "step $i"; done
		git switch -qc topic HEAD~2; echo t > t; git add t; git ci -qm topic; git rebase -q trunk
		echo more >> t; git stash -q; git stash pop -q; git ci -qam more; git gc -q
		git bisect start HEAD HEAD~5 > /dev/null; git bisect run test ! -e f3 > /dev/null
		git log -1 --format=%s refs/bisect/bad
		git clone -q -b trunk . copy; git -C copy pull -q origin topic; git -C copy subjects`,
	"c": `echo '#include <vector>
		int main() { std::vector<int> v(1); return v.data()[0]; }' > ok.cc; make -s CXXFLAGS=-g ok
		gdb -q -batch -ex 'break main' -ex run -ex backtrace ./ok 2>&1 | grep '^#0'
		echo 'int main(void) { char *p = __builtin_malloc(1); return p[1]; }' > bad.c; make -s bad
		valgrind -q ./bad 2>&1 | grep -o 'Invalid read'
		cc -fsanitize=address,undefined bad.c -o checked; ./checked 2>&1 | grep -om1 heap-buffer-overflow`,
	"python": `mkdir -p w/tiny-1.dist-info; cd w; echo 'print("tiny")' > tiny.py; cd tiny-1.dist-info; touch RECORD
		printf 'Metadata-Version: 2.1\nName: tiny\nVersion: 1\n' > METADATA
		printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' > WHEEL
		cd ..; python3 -m zipfile -c ../tiny-1-py3-none-any.whl *; cd ..
		python3 -m venv --without-pip v; export PYTHONPATH=$(echo /usr/share/python-wheels/pip-*.whl)
		v/bin/python -m pip install -q --no-index --disable-pip-version-check tiny-1-py3-none-any.whl
		v/bin/python -m tiny
		python3 -c 'import ssl; print(ssl.create_default_context().cert_store_stats())'
		python3 -c 'import mimetypes; print(mimetypes.guess_type("a.odt"))'`,
	"java": `echo 'class A { public static void main(String[] a) {
			System.out.println(java.time.ZoneId.systemDefault()); } }' > A.java
		javac A.java; java A
		echo '<project><modelVersion>4.0.0</modelVersion>
			<groupId>a</groupId><artifactId>a</artifactId><version>1</version></project>' > pom.xml
		mvn -B -o -Dmaven.repo.local=repository validate | grep -o 'BUILD SUCCESS'`,
	"scripts": `perl -MPOSIX -e 'print floor(2.5), "\n"'; echo 'puts [clock format 0 -gmt 1]' | tclsh; ` +
		`awk 'BEGIN { print 1 }'; locale -a`,
	"manuals": `printf '.TH A 1\n.SH NAME\na \\- b\n' > a.1; man -l a.1; manpath -g; dpkg-query -W bash || ` +
		`rpm --version`,
	"editors": `vim --not-a-term -c 'call writefile([&compatible, &runtimepath], "seen")' -c quit < /dev/null > /dev/null
		cat seen
		tmux -S socket new-session -d -s work cat; tmux -S socket list-sessions -F '#S'; tmux -S socket kill-server`,
	"archives": `mkdir d out; echo a > d/a; ln -s a d/l; tar --owner=1234 --group=1234 -czf a.tgz d
		tar -xzf a.tgz -C out
		cp -a d copied; rsync -a d/ synced; install -o "$(id -u)" -g "$(id -g)" -m 750 d/a installed
		find . -printf '%p %m %y\n' | sort`,
}

func TestToolchainsWorkingDay(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("home/.gitconfig",
			"[user]\nname = A\nemail = a@example.test\n[init]\ndefaultBranch = trunk\n[pull]\nrebase = true\n"+
				"[alias]\nci = commit\nsubjects = \"!git log --format='%s' | sort\"\n")
		c := f.Serve()
		for name, script := range workingDay {
			script = "set -e\n" + script
			cmd := f.Unconfined("bash", "-c", script)
			cmd.Dir = f.Mkdir("plain/" + name)
			f.Finish(cmd).Want(t, 0).
				WantEqual(t, name, harness.OutcomeOf(t,
					c.Run("run_bash", harness.Arguments{Command: script, WorkingDir: f.Mkdir("ws/" + name)})))
		}
	})
}

func TestToolchainsGitSettings(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("home/.config/git/config", "[pull] rebase\n[user]\nname = Overridden\n")
		f.Write("home/more", "[Merge]\r\n\tconflictStyle = diff3 # note\r\n[include]\npath = absent\n")
		f.Write("home/work", "[user]\nemail = work@example.test\nsigningKey = hunter2\n")
		f.Write("home/other", "[user]\nemail = hunter2@example.test\n")
		f.Write("home/.gitconfig", `[user]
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
[includeIf "gitdir:`+f.Dir+`/"]
	path = ~/work
[includeIf "gitdir:~/elsewhere/"]
	path = ~/other
`)
		f.Finish(f.Unconfined("git", "init", "-q")).Want(t, 0)
		const script = "for key in user.name user.email alias.long color.diff.meta merge.conflictstyle; " +
			"do git config $key; done; git config --bool pull.rebase"
		c := f.Serve()
		f.Finish(f.Unconfined("bash", "-c", script)).Want(t, 0, "work@", "diff3").
			WantEqual(t, "settings", harness.OutcomeOf(t, c.Bash(script)))
		if all := c.Output("git config -l; cat /etc/gitconfig"); strings.Contains(all, "hunter2") {
			t.Errorf("more was passed in than is harmless:\n%s", all)
		}
	})
}

func TestToolchainsGoModules(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		bin := bringGo(f)
		f.PrependPath(bin, f.Mkdir("home/go/bin"))
		// Go's telemetry would write to the home from a background process.
		f.Write("home/.config/go/telemetry/mode", "off")
		publishModule(f, "former", "example.test/old", "v1.0.0")
		publishModule(f, "former", "example.test/both", "v1.0.0")
		publishModule(f, "ws/proxy", "example.test/both", "v1.1.0")
		f.Env = append(f.Env, "GOSUMDB=off", "GOPROXY=file://"+f.Path("former"))
		f.Finish(f.Unconfined(bin+"/go", "mod", "download", "example.test/old@v1.0.0", "example.test/both@v1.0.0")).
			Want(t, 0)
		before := f.HomeListing()

		const old = "go mod download -json example.test/old@v1.0.0"
		f.Cordon("run", "--env", "GOPROXY=off", "-c", old).Want(t, 0, f.Home+"/go/pkg/mod/example.test/old@v1.0.0")
		f.Cordon("run", "--env", "GOPROXY=file://"+f.Path("ws/proxy"), "-c", old+" example.test/both@latest").
			Want(t, 0, "old@v1.0.0", "both@v1.1.0")
		// What "go install" makes is found before the host's older copy.
		f.Cordon("run", "-c", `to=$(go env GOBIN); mkdir -p "$to"; cp /bin/echo "$to/tool"; tool installed`).
			Want(t, 0, "installed")
		if f.HomeListing() != before {
			t.Error("the real home has changed")
		}
	})
}

func TestToolchainsCargoRegistry(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("home/.cargo/registry/cache/example.test-0123/dep-1.0.0.crate", "the host's")
		f.Write("home/.cargo/registry/cache/localhost-4567/dep-1.0.0.crate", "the host's")
		f.Write("home/.cargo/credentials.toml", "hunter2")
		// Cargo unpacks a crate before it builds one, and downloads beside those that it has.
		f.Serve().WantOutput(`cd ~/.cargo/registry; test ! -e ../credentials.toml &&
			mkdir -p src/example.test-0123/dep-1.0.0 cache/localhost-4567 &&
			touch cache/localhost-4567/new-1.0.0.crate && cat cache/example.test-0123/*`, "the host's")
	})
}

func TestToolchainsEnvironment(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		authority := f.Write("company/ca.pem", "authority\n")
		f.Write("company/ca.key", "hunter2")
		f.Mkdir("home/.pyenv/shims")
		f.WriteProgram("home/.pyenv/libexec/pyenv-rehash", "#!/bin/sh\ntouch ~/.pyenv/shims/new\n")
		wrapper := f.WriteProgram("home/.pyenv/libexec/pip",
			"#!/usr/bin/env bash\nset -e\npyenv-rehash\necho installed\n")
		f.PrependPath(filepath.Dir(wrapper))
		f.Env = append(f.Env, "SSL_CERT_FILE="+authority, "NODE_EXTRA_CA_CERTS="+authority, "CFLAGS=-O1",
			"GOPROXY=https://me:hunter2@example.test")
		o := f.Cordon("run", "-c", `cat "$SSL_CERT_FILE" "$NODE_EXTRA_CA_CERTS" "${SSL_CERT_FILE%/*}"/*; env; pip`)
		o.Want(t, 0, "authority\nauthority\n", "CFLAGS=-O1", "installed")
		if strings.Contains(o.Stdout, "hunter2") {
			t.Errorf("a secret was passed in:\n%s", o.Stdout)
		}
		if _, err := os.Stat(f.Path("home/.pyenv/shims/new")); err == nil {
			t.Error("the host's shims have changed")
		}
	})
}
