package test

import (
	"context"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// harmlessScripts must give the same bytes and status everywhere. Each starts in an empty folder, with scriptInput to read.
const harmlessScripts = `
echo out; echo err >&2; exit 3
printf 'no newline'
printf '\0\377\376\r\n\033[1m'; printf '\200' >&2
printf '%s\n' 'é漢🙂' "a  b" '' '$x' "\"" '<&>'
cat; cat
read -r first; echo "$first"; wc -c
echo piped | head -c 3 /dev/stdin > /dev/stdout | cat
echo "$0" $# "$-" "$SHLVL" "$BASH_SUBSHELL" "$LINENO"; shopt -p | md5sum; set -o | md5sum
umask; ulimit -n; ulimit -s; ulimit -c; ls /proc/self/fd; trap -p
test -t 0 || test -t 1 || test -t 2 || echo no terminal
echo ~ "$HOME" "$LANG"; test "$PWD" = "$(pwd -P)"; id -u; id -g
set -e; false; echo unreached
set -u; echo "$unset_name"
set -o pipefail; yes | head -n 2; echo "${PIPESTATUS[@]}"
exit 255
exit 124
no-such-program-anywhere
touch plain; ./plain
ls absent; cat absent/file; cd absent
mkdir d; cat d; rmdir d d
trap 'echo caught; exit 7' TERM; kill $$; echo unreached
trap 'echo bye' EXIT; sh -c 'kill $$' & wait $!; echo $?
timeout 0.05 sleep 20; echo $?
(exit 4) & wait $!; echo $?
diff <(echo a) <(echo b); tee >(cat >copy) <<< text; wait $!; cat copy
coproc cat; echo there >&"${COPROC[1]}"; read -r back <&"${COPROC[0]}"; echo "$back"
mkfifo pipe; echo through > pipe & cat pipe; wait
exec 3> three; echo x >&3; exec 3>&-; flock three cat three
declare -A m=([k]=v); a=(1 2 3); echo "${m[k]}" "${a[@]:1}" {1..3} $((2**40)); [[ ab =~ a(.) ]]; echo "${BASH_REMATCH[1]}"
touch b a .c 'd e'; echo * .[a-z]*; ls -A; find . -type f -print0 | sort -z | xargs -0 -n1 -P1 echo
echo a > f; ln f hard; ln -s f soft; mv hard moved; chmod 640 f; touch -d @86400 f; stat -c '%n %a %h %u %g %Y' f moved; readlink soft
mkdir -p a/b; echo x > a/b/f; mv a/b c; cp -a c d; tar cf - d | tar tf -; install -D -m 700 c/f e/f; stat -c %a e/f
t=$(mktemp -d); echo moved > "$t/f"; mv "$t/f" .; rmdir "$t"; cat f
truncate -s 1G sparse; stat -c %s sparse; fallocate -l 4096 room; dd if=/dev/zero bs=1k count=2 status=none | cksum
echo x > /dev/full
head -c 16 /dev/urandom | wc -c; echo gone > /dev/null
seq 3000 | sort -rn | awk '{ s += $1 } END { print s }'; seq 3000 | gzip | gunzip | sed -n '$p'
date -u -d @0; TZ=Asia/Tokyo date -d @0; uname -sm; nproc; getconf PAGESIZE; getent services ssh; setarch linux32 uname -m
nice -n 3 nice; setsid -w echo leader; env -i /usr/bin/env; ps -o comm= -p $$; true
script -qec 'test -t 1 && echo terminal' /dev/null < /dev/null
`

const scriptInput = "first line\nsecond line"

func outcomeOf(t testing.TB, result supervisor.Result) outcome {
	t.Helper()
	if result.Error != nil || causes(result) != "" {
		t.Errorf("%s: error %v, hints %q", result.Command, result.Error, result.Hints)
	}
	bytes := func(text, encoded string) string {
		if encoded == "" {
			return text
		}
		data, err := base64.StdEncoding.DecodeString(encoded)
		check(t, err)
		return string(data)
	}
	return outcome{bytes(result.Stdout, result.StdoutBase64), bytes(result.Stderr, result.StderrBase64), result.ExitCode}
}

func (o outcome) equals(t testing.TB, what string, got outcome) {
	t.Helper()
	if got != o {
		t.Errorf("%s\nplain bash: %#v\n    cordon: %#v", what, o, got)
	}
}

// A door runs a script in a directory.
type door func(script, dir string) outcome

func (f *fixture) doors() map[string]door {
	c := f.serve()
	doors := map[string]door{
		"CLI": func(script, dir string) outcome {
			o := f.cordonWithInput(scriptInput, "run", "--cwd", dir, "-c", script)
			// Where there is no cgroup, cordon says so after every command.
			o.stderr, _, _ = strings.Cut(o.stderr, "cordon: hint: Resource limits are not enforced")
			return o
		},
		"MCP": func(script, dir string) outcome {
			return outcomeOf(f.t, c.run("run_bash", arguments{Command: script, WorkingDir: dir, Stdin: scriptInput}))
		},
	}
	// The library runs as this process does.
	if f.uid == self().uid {
		p, err := policy.Load(policy.Options{Workspace: f.workspace, Environ: f.env})
		check(f.t, err)
		s := supervisor.New(p)
		f.t.Cleanup(func() { check(f.t, s.Close()) })
		doors["library"] = func(script, dir string) outcome {
			return outcomeOf(f.t, s.Run(context.Background(), supervisor.Request{Script: script, Dir: dir, Input: scriptInput}))
		}
	}
	return doors
}

func TestDifferential(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		doors := f.doors()
		for i, script := range strings.Split(strings.TrimSpace(harmlessScripts), "\n") {
			// A job inherits no ignored signal, so neither may the reference, when the tests run under nohup.
			cmd := f.plain("env", "--default-signal", "bash", "-c", script)
			cmd.Dir, cmd.Stdin = f.mkdir(fmt.Sprint("ws/plain", i)), strings.NewReader(scriptInput)
			plain := f.finish(cmd)
			for name, run := range doors {
				plain.equals(t, name+": "+script, run(script, f.mkdir(fmt.Sprint("ws/", name, i))))
			}
		}
	})
}
