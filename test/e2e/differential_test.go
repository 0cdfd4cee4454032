package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
	"github.com/cordon/cordon/test/internal/harness"
)

// harmlessScripts must give the same output and status through every front end. Each script starts in an empty
// directory, with scriptInput as its standard input.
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
declare -A m=([k]=v); a=(1 2 3); echo "${m[k]}" "${a[@]:1}" {1..3} $((2**40))
[[ ab =~ a(.) ]]; echo "${BASH_REMATCH[1]}"
touch b a .c 'd e'; echo * .[a-z]*; ls -A; find . -type f -print0 | sort -z | xargs -0 -n1 -P1 echo
echo a > f; ln f hard; mv hard moved; chmod 640 f; touch -d @86400 f; stat -c '%n %a %h %u %g %Y' f moved
echo a > f; ln -s f soft; readlink soft
mkdir -p a/b; echo x > a/b/f; mv a/b c; cp -a c d; tar cf - d | tar tf -; install -D -m 700 c/f e/f; stat -c %a e/f
t=$(mktemp -d); echo moved > "$t/f"; mv "$t/f" .; rmdir "$t"; cat f
truncate -s 1G sparse; stat -c %s sparse; fallocate -l 4096 room; dd if=/dev/zero bs=1k count=2 status=none | cksum
echo x > /dev/full
head -c 16 /dev/urandom | wc -c; echo gone > /dev/null
seq 3000 | sort -rn | awk '{ s += $1 } END { print s }'; seq 3000 | gzip | gunzip | sed -n '$p'
date -u -d @0; TZ=Asia/Tokyo date -d @0; uname -sm; nproc; getconf PAGESIZE
getent services ssh; setarch linux32 uname -m
nice -n 3 nice; setsid -w echo leader; env -i /usr/bin/env; ps -o comm= -p $$; true
script -qec 'test -t 1 && echo terminal' /dev/null < /dev/null
`

const scriptInput = "first line\nsecond line"

// A frontEnd runs a script in a directory.
type frontEnd func(script, dir string) harness.Outcome

func frontEnds(f *harness.Fixture) map[string]frontEnd {
	c := f.Serve()
	all := map[string]frontEnd{
		"CLI": func(script, dir string) harness.Outcome {
			o := f.CordonWithInput(scriptInput, "run", "--cwd", dir, "-c", script)
			// Where there is no cgroup, cordon says so after every command.
			o.Stderr, _, _ = strings.Cut(o.Stderr, "cordon: hint: Resource limits are not enforced")
			return o
		},
		"MCP": func(script, dir string) harness.Outcome {
			return harness.OutcomeOf(f.T,
				c.Run("run_bash", harness.Arguments{Command: script, WorkingDir: dir, Stdin: scriptInput}))
		},
	}
	// The library runs in this process, so it can be tested only for this process's user.
	if f.UID == harness.Self().UID {
		p, err := policy.Load(policy.Options{Workspace: f.Workspace, Environ: f.Env})
		harness.Check(f.T, err)
		s := supervisor.New(p)
		f.T.Cleanup(func() { harness.Check(f.T, s.Close()) })
		all["library"] = func(script, dir string) harness.Outcome {
			return harness.OutcomeOf(f.T,
				s.As(supervisor.Operator()).Run(context.Background(),
					supervisor.Request{Script: script, Dir: dir, Input: scriptInput}))
		}
	}
	return all
}

func TestDifferential(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		all := frontEnds(f)
		for i, script := range strings.Split(strings.TrimSpace(harmlessScripts), "\n") {
			// A job inherits no ignored signal. The reference must not either, as it would if the tests ran under
			// nohup.
			cmd := f.Unconfined("env", "--default-signal", "bash", "-c", script)
			cmd.Dir, cmd.Stdin = f.Mkdir(fmt.Sprint("ws/plain", i)), strings.NewReader(scriptInput)
			plain := f.Finish(cmd)
			for name, run := range all {
				plain.WantEqual(t, name+": "+script, run(script, f.Mkdir(fmt.Sprint("ws/", name, i))))
			}
		}
	})
}
