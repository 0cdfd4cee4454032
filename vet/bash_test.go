package vet

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// The tests here let real bash judge. They give it nothing but a marker program, which
// notes its arguments in a file of the test's temporary directory.

const marker = "marker"

// runBash runs a script, and returns the arguments of each run of the marker.
func runBash(t *testing.T, script string) [][]string {
	t.Helper()
	dir := t.TempDir()
	log := filepath.Join(dir, "log")
	program := "#!/bin/sh\n{ for a; do printf '%s\\037' \"$a\"; done; printf '\\036'; } >>\"$HOME/log\"\n"
	if err := os.WriteFile(filepath.Join(dir, marker), []byte(program), 0o700); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "bash", "-c", script)
	cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir, "PATH=" + dir + ":/usr/bin:/bin"}
	// Collecting the output also waits for what the script left in the background.
	if output, err := cmd.CombinedOutput(); cmd.ProcessState == nil {
		t.Fatalf("cannot run bash: %v: %s", err, output)
	}
	noted, err := os.ReadFile(log)
	if err != nil && !os.IsNotExist(err) {
		t.Fatal(err)
	}
	var runs [][]string
	for run := range strings.SplitAfterSeq(string(noted), "\x1e") {
		if args := strings.Split(run, "\x1f"); run != "" {
			runs = append(runs, args[:len(args)-1])
		}
	}
	return runs
}

func markerVetter(t *testing.T) *Vetter {
	t.Helper()
	v, err := New(Options{Custom: []CustomRule{{ID: "TEST.MARKER", Program: marker, Severity: High}}})
	if err != nil {
		t.Fatal(err)
	}
	return v
}

// In each of these, bash runs CMD although the syntax tree has no call of it.
var disagreements = []struct{ name, script string }{
	{"carriage return before a comment", "echo a\r#; CMD"},
	{"backslash, carriage return, newline", "echo a\\\r\nCMD"},
	{"here-document closed with a carriage return", "cat <<E\nE\r\necho '\nE\nCMD\n#'"},
	{"here-document closed by a split word", "cat <<EOF\nE\\\nOF\nCMD\nEOF"},
	{"here-document with an escaped delimiter", "cat <<$'\\x45'\nE\nCMD\n\\x45"},
	{"continuation after a dollar", "echo \"$\\\n(CMD)\""},
	{"substitution in an extended pattern", "[[ a == @(a|$(CMD)) ]]"},
	{"negated subshell", "!(CMD)"},
	{"single quotes in a default", `echo "${x:-'$(CMD)'}"`},
	{"single quotes in a default in a here-document", "cat <<E\n${x:-'$(CMD)'}\nE"},
	{"single quotes in arithmetic", `echo $(( '$(CMD)' ))`},
	{"single quotes in a subscript", `echo ${a['$(CMD)']}`},
	{"single quotes in an assigned subscript", `a['$(CMD)']=1`},
	{"single quotes in an array literal", `a=(['$(CMD)']=1)`},
	{"single quotes in an offset", `x=abc; echo ${x:'$(CMD)'}`},
	{"process substitution in a default", "cat ${x:-<(CMD)}"},
	{"subscript given to let", `let 'a[$(CMD)]'`},
	{"subscript given to declare", `declare 'a[$(CMD)]=1'`},
	{"subscript given to read", `read 'a[$(CMD)]' <<< 1`},
	{"subscript given to printf", `printf -v 'a[$(CMD)]' x`},
	{"subscript given to test", `test -v 'a[$(CMD)]'`},
	{"subscript given to unset", `a=(1); unset 'a[$(CMD)]'`},
	{"subscript compared as a number", `[[ 'a[$(CMD)]' -eq 1 ]]`},
	{"subscript in backquotes", "let 'a[`CMD`]'"},
	{"subscript after a nested one", `let 'a[b[0]+$(CMD)]'`},
	{"subscript held for arithmetic", `x='a[$(CMD)]'; echo $((x))`},
	{"subscript held for indirection", `x='a[$(CMD)]'; echo ${!x}`},
	{"subscript put together", `p='a[$'; x="$p(CMD)]"; echo $((x))`},
	{"subscript read from input", `read x <<< 'a[$(CMD)]'; echo $((x))`},
	{"subscript as a function's argument", `f() { echo $(($1)); }; f 'a[$(CMD)]'`},
	{"subscript as the last argument", `: 'a[$(CMD)]'; echo $((_))`},
	{"array declared from text", `declare -a a='($(CMD))'`},
	{"prompt expansion", `x='$(CMD)'; echo ${x@P}`},
	{"trace prompt", `PS4='$(CMD)'; set -x; :`},
	{"start-up file name", `BASH_ENV='$(CMD)' bash -c :`},
	{"word list of compgen", `compgen -W '$(CMD)'`},
	{"trap", `trap CMD EXIT`},
	{"alias", "shopt -s expand_aliases\nalias x=CMD\nx"},
	{"alias set through its array", "shopt -s expand_aliases\nBASH_ALIASES[x]=CMD\nx"},
	{"path set through its array", "BASH_CMDS[ls]=./CMD; ls"},
	{"path set with hash", "hash -p ./CMD ls; ls"},
	{"function in the environment", `env 'BASH_FUNC_ls%%=() { CMD; }' bash -c ls`},
	{"command of jobs", "jobs -x CMD"},
	{"command of compgen", "compgen -C CMD x"},
	{"callback of mapfile", "mapfile -c 1 -C CMD a <<< x"},
	{"command from the history", "set -o history\nhistory -s CMD\nhistory -s :\nfc -s mark"},
	{"dashes after time", "time -- CMD"},
	{"coprocess with an argument", "coproc CMD x; wait"},
	{"old arithmetic", `echo $[ '$(CMD)' ]`},
	{"header of a counting loop", `for (( i='$(CMD)'; 0; )); do :; done`},
	{"alternative value", `x=1; echo "${x:+'$(CMD)'}"`},
	{"substitution in a regular expression", `[[ a =~ ($(CMD)) ]]`},
	{"process substitution in a regular expression", `[[ a =~ (<(CMD)) ]]; wait`},
	{"subscript in a descriptor's name", `: {a['$(CMD)']}>/dev/null`},
	{"subscript matched by a regular expression", `[[ 'x a[ $(CMD) ]' =~ a.* ]]; echo $((BASH_REMATCH))`},
	{"target of a duplication", `echo >&'$(CMD)'`},
	{"hash after a quote", `echo "a"#; CMD`},
	{"hash after a substitution", `echo $(:)#; CMD`},
	{"hash after a process substitution", `echo <(:)#; CMD`},
	{"hash after an array", `a=(b)#; CMD`},
	{"hash after a pattern", "shopt -s extglob\necho @(a)#; CMD"},
	{"hash after a form feed", "echo \f#; CMD"},
	{"brace in a default", "echo ${x:-{a}; CMD; echo }"},
	{"nested backquotes", "echo `echo \\`CMD\\``"},
	{"quote left open in backquotes", "echo `echo '`; CMD; echo `'`"},
	{"comment in backquotes", "echo `: #`; CMD\n#`"},
	{"here-document in a substitution", "echo $(cat <<E\nE)\nCMD\necho $(\nE\n)"},
	{"substitution across a here-document's end", "cat <<E\n$(echo '\nE\nCMD\n')\nE"},
	{"word split by a continuation", "mar\\\nker"},
	{"comment that ends in a backslash", "echo a # b \\\nCMD"},
	{"subshell that looks like arithmetic", "echo $((CMD) )"},
	{"subshells that look like arithmetic", "((CMD) )"},
	{"arithmetic closed inside an expansion", "((CMD ${x/a/) }))"},
	{"empty process substitution", "CMD<(\n)"},
	{"substitution of a here-document alone", "$(<<E\nx\nE\n) CMD"},
	{"invalid UTF-8", "echo \xff; CMD"},
	{"line before a syntax error", "CMD\nfi"},
	{"here-document that is never closed", "bash <<E\nCMD"},
}

func TestHiddenCommandsAreNeverClean(t *testing.T) {
	v := markerVetter(t)
	for _, row := range disagreements {
		t.Run(row.name, func(t *testing.T) {
			script := strings.NewReplacer("BASH_CMDS", "BASH_CMDS", "CMD", marker).Replace(row.script)
			if len(runBash(t, script)) == 0 {
				t.Errorf("bash did not run the marker in %q", script)
			}
			if r := v.Judge(Analyze(script, Context{}), JudgeOptions{}); r.Verdict != Block && r.Verdict != Unverified {
				t.Errorf("%q is %s", script, r.Verdict)
			}
		})
	}
}

func TestBashSyntaxForShIsNeverClean(t *testing.T) {
	for _, script := range []string{"(( marker ))", "[[ a || marker ]]", "true &>/dev/null marker", `echo $'\'; marker; #'`} {
		command := Quote([]string{"sh", "-c", script})
		if r := Command(command); r.Verdict != Unverified {
			t.Errorf("%s is %s", command, r.Verdict)
		}
		if r := Command("ba" + command); r.Verdict != Clean {
			t.Errorf("ba%s is %s", command, r.Verdict)
		}
	}
}

// Every value in these is known, so the analysis must give the marker exactly what bash does.
var resolvable = []string{
	`marker a 'b c' "d e" f\ g '' "" $'h\ti\x41\101\u0042' "\$\a\\" \~ '*'`,
	`m\ar'k'"er" {a,b}{1..3} x{,y} {05..10..5} {c..a} {a} a{b,{c,d}}e '{a,b}'`,
	`a=' x  y '; e=; marker $a "$a" p$a"q" $e "$e" $e$e`,
	`a=(x 'y z'); a+=(w); marker "${a[@]}" "${a[*]}" ${a[@]} ${a[1]} "$a" "p${a[@]}q"`,
	`a=(); marker "${a[@]}" end`,
	`p=/a/b.tar.gz; marker ${p##*/} ${p%.*} ${p%%.*} ${p#/} ${p/b/c} ${p//a/_} ${p:3} ${p:1:3} ${p^^}`,
	`e=; s=v; marker ${e:-d} ${s:-d} ${s:+alt} ${e:+alt} "${e:-a b}" ${e:-a b} ${e:=n} $e`,
	"e=; ${e:-\nmarker 'a b' c}",
	`IFS=:; a=x:y; marker $a`,
	`n=v; v=deep; marker ${!n}`,
	`f() { marker "$2" "$@"; shift; marker "$1" "${@:2}"; }; f a 'b c' d`,
	`f() { local x=in; marker $x; }; x=out; f; marker $x`,
	`f() { declare x=in; declare -g y=in; }; x=out; f; marker $x $y`,
	`x=1; (x=2); echo | x=3; marker $x; x=4 marker $x`,
	`for x in a 'b c'; do marker "$x"; done`,
	`set -- a b; marker "$@" $2`,
	`marker $(echo a b) "$(printf '%s-%s' a b c d)" "$(echo -e 'a\tb')" $(basename /a/b) $(dirname /a/b)`,
	"x=v; marker `echo $x` \"$(cat <<E\n$x \\$x\nE\n)\" \"$(cat <<'E'\n$x\nE\n)\"",
	`eval 'x=1;' marker '$x'; marker $x`,
	`export a=1; bash -c 'marker $a "$0" "$1"' zero one`,
	`echo 'marker a' | bash; bash <<< 'marker b'; echo 'marker $1' > s; bash s c`,
	`env A=1 timeout -s KILL 30 nice -n 1 marker -x; command marker y; env -S 'marker z'`,
	`echo a b | xargs marker -x; echo 'c d' | xargs -I% marker %.bak`,
	`read a b <<< 'x y z'; marker "$a" "$b"`,
	`trap 'marker $x' EXIT; x=late`,
}

func TestResolvesAsBashDoes(t *testing.T) {
	for _, script := range resolvable {
		var got [][]string
		for _, invocation := range Analyze(script, Context{}).Invocations {
			if invocation.Program != marker {
				continue
			}
			args := []string{}
			for _, arg := range invocation.Args {
				text, known := arg.Literal()
				if !known {
					text = "unknown " + arg.String()
				}
				args = append(args, text)
			}
			got = append(got, args)
		}
		if want := runBash(t, script); len(want) == 0 || !slices.EqualFunc(got, want, slices.Equal) {
			t.Errorf("%s\n got %q\nwant %q", script, got, want)
		}
	}
}

func TestQuoteSurvivesBash(t *testing.T) {
	argv := []string{marker, "", "a b", "it's", "$HOME", "*", "~", "a\nb", "\x1b[0m", "\xff", "é\u202e", `\`, "{a,b}", "#", "!", "a=~"}
	if got := runBash(t, Quote(argv)); len(got) != 1 || !slices.Equal(got[0], argv[1:]) {
		t.Errorf("bash read %s as %q", Quote(argv), got)
	}
}
