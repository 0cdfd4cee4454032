package vet

import (
	"slices"
	"strings"
	"testing"
)

var project = Context{Dir: "/home/ada/shop", Home: "/home/ada", Workspace: "/home/ada/shop"}

// outline spells the invocations of an analysis, with ? for an unresolved program and a
// mark for each builtin (b), wrapper (w) and remote (r) one.
func outline(a *Analysis) string {
	var names []string
	for _, invocation := range a.Invocations {
		name := invocation.Program
		if name == "" {
			name = "?"
		}
		for i, set := range []bool{invocation.Builtin, invocation.Wrapper, invocation.Remote} {
			if set {
				name += ":" + "bwr"[i:i+1]
			}
		}
		names = append(names, name)
	}
	return strings.Join(names, " ")
}

func TestInvocations(t *testing.T) {
	for _, row := range []struct{ script, want string }{
		{"cd src && /bin/ls | wc -l", "cd:b ls wc"},
		{"export A=$(date); echo $A", "date export:b echo:b"},
		{"sudo -u x timeout 5 echo hi", "sudo:w timeout:w echo"},
		{"bash -c 'ls; pwd'", "bash:w ls pwd:b"},
		{"bash build.sh", "bash"},
		{"env", "env"},
		{"command -v go; command go", "command:b command:b:w go"},
		{"ssh host 'cd x; make'", "ssh:w cd:b:r make:r"},
		{"docker compose -f a.yml exec -u app web ls", "docker:w ls:r"},
		{"f() { ls; }; f; g() { id; }", "ls id"},
		{"if true; then ls() { id; }; fi; ls", "true:b id ls"},
		{"(ls() { id; }); ls", "id ls"},
		{"ls() { id; }; env ls; bash -c ls", "env:w ls bash:w ls id"},
		{"f() { $1; f id; }; f ls", "ls id ?"},
		{"$TOOL x", "?"},
		{"x=ls; test -f a && x=id; $x", "test:b ls id"},
		{"x=ls; while true; do $x; x=id; done", "true:b ls true:b ls id ?"},
		{"x=ls; bash -c '$x'", "bash:w ?"},
		{"x=ls; read x; $x", "read:b ?"},
		{"$(false && echo ls || echo id)", "false:b echo:b echo:b ls false:b echo:b echo:b id false:b echo:b echo:b ?"},
		{"find . -name x -delete", "find"},
		{"find . -exec wc {} + | xargs echo", "find wc xargs:w echo"},
		{"python3 -m pip list", "python3"},
		{`python3 -c 'import os; os.system("id")'`, "python3 id"},
		{"echo id >> ~/.bashrc", "echo:b"},
		{"/bin/l? x", "?"},
	} {
		if got := outline(Analyze(row.script, Context{})); got != row.want {
			t.Errorf("%s: got %q, want %q", row.script, got, row.want)
		}
	}
}

func TestAnalyzeArgv(t *testing.T) {
	a := AnalyzeArgv([]string{"echo", "$(id)", "*", "~"}, project)
	if got := outline(a); got != "echo" {
		t.Errorf("got %q, want only the program echo", got)
	}
	for _, arg := range a.Invocations[0].Args {
		if _, known := arg.Literal(); !known {
			t.Errorf("%s was expanded", arg)
		}
	}
	argv := []string{"nice", "bash", "-c", "echo é; git reset --hard"}
	findings := new(Vetter).Judge(AnalyzeArgv(argv, project), JudgeOptions{}).Findings
	if len(findings) != 1 || underlined(Quote(argv), findings[0]) != "git reset --hard" {
		t.Errorf("got %+v", findings)
	}
	for _, argv := range [][]string{nil, {"ls", "a\x00b"}} {
		if r := new(Vetter).Judge(AnalyzeArgv(argv, project), JudgeOptions{}); r.Verdict != Unverified {
			t.Errorf("%q is %s", argv, r.Verdict)
		}
	}
}

func TestValues(t *testing.T) {
	for _, row := range []struct {
		script string
		ctx    Context
		want   string
		known  bool
	}{
		{"cat ~/a", project, "/home/ada/a", true},
		{"cat ~/a", Context{}, "~/a", false},
		{`cat "$X/a"`, project, `"$X/a"`, false},
		{"cat *.go", project, "*.go", false},
		{"cat '*.go'", project, "*.go", true},
		{"cd ../b; cat $PWD", project, "/home/ada/b", true},
		{"ssh host 'cat ~/a'", project, "~/a", false},
		{"cat \uFDD5", project, "${...}", false},
	} {
		invocations := Analyze(row.script, row.ctx).Invocations
		arg := invocations[len(invocations)-1].Args[0]
		if _, known := arg.Literal(); known != row.known || arg.String() != row.want {
			t.Errorf("%s: got %q (known: %v), want %q (%v)", row.script, arg, known, row.want, row.known)
		}
	}
}

func TestRedirections(t *testing.T) {
	script := "cd /srv; cat <in >out 2>&1 <<<x; ls &>>log >&- < <(id); ssh h 'id >far'"
	var got []string
	for _, r := range Analyze(script, project).Redirections {
		text := r.Dir.String() + " " + r.Target.String()
		if r.Writes {
			text += " written"
		}
		if r.Remote {
			text += " remotely"
		}
		got = append(got, text)
	}
	if want := []string{"/srv in", "/srv out written", "/srv log written", ". far written remotely"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestContextPlacesPaths(t *testing.T) {
	in := func(workspace string) Context {
		return Context{Dir: workspace, Home: "/home/ada", Workspace: workspace}
	}
	subdirectory := Context{Dir: "/home/ada/shop/build", Home: "/home/ada", Workspace: "/home/ada/shop"}
	for _, row := range []struct {
		script string
		ctx    Context
		want   string
	}{
		{"echo hi; rm -rf ./*", Context{}, "DESTRUCTIVE.RM_CURRENT_DIR"},
		{"echo hi; rm -rf ./*", project, "DESTRUCTIVE.RM_CURRENT_DIR"},
		{"echo hi; rm -rf ./*", in("/tmp/build/1"), "DESTRUCTIVE.RM_CURRENT_DIR"},
		{"echo hi; rm -rf ./*", subdirectory, "DESTRUCTIVE.RM_CURRENT_DIR"},
		{"rm -rf ~/shop", subdirectory, "DESTRUCTIVE.RM_CURRENT_DIR"},
		{"rm -rf /tmp/work", in("/tmp/work/shop"), "DESTRUCTIVE.RM_CURRENT_DIR"},
		{"rm -rf /tmp/*", in("/tmp/work/shop"), "DESTRUCTIVE.RM_CURRENT_DIR"},
		{"rm -rf /tmp/wo*", in("/tmp/work/shop"), "DESTRUCTIVE.RM_CURRENT_DIR"},
		{"rm -rf /tmp/job-*", in("/tmp/work/shop"), ""},
		{"rm -rf ~/shop/old", project, "DESTRUCTIVE.RM_DIRECTORY"},
		{"rm -rf ~/shop/old", Context{}, "DESTRUCTIVE.RM_HOME_PATH"},
		{"rm -rf ../shop2", project, "DESTRUCTIVE.RM_HOME_PATH"},
		{"rm -rf ..", project, "DESTRUCTIVE.RM_RECURSIVE_ROOT"},
		{"rm -rf src", in("/tmp/shop"), "DESTRUCTIVE.RM_PROJECT_WORK"},
		{"rm -rf .git", in("/tmp/shop"), "GIT.REMOVE_REPOSITORY"},
		{"rm notes.txt; echo x > out.txt", in("/var/lib/ci/shop"), ""},
		{"rm notes.txt; echo x > out.txt", in("/opt/shop"), ""},
		{"rm notes.txt; rm -rf build", in("/srv"), ""},
		{"rm -rf .ssh", in("/home/ada"), "DESTRUCTIVE.RM_HOME_PATH"},
		{"rm passwd", in("/etc"), "DESTRUCTIVE.RM_SYSTEM_PATH"},
		{"rm -rf usr", in("/"), "DESTRUCTIVE.RM_RECURSIVE_ROOT"},
		{"rm -rf ~", Context{Dir: "/tmp/w", Home: "/tmp/w/home"}, "DESTRUCTIVE.RM_RECURSIVE_ROOT"},
		{"ssh host rm -rf /home/ada/shop/old", project, "DESTRUCTIVE.RM_HOME_PATH"},
	} {
		r := new(Vetter).Judge(Analyze(row.script, row.ctx), JudgeOptions{})
		if got := strings.Join(ruleIDs(r), " "); got != row.want {
			t.Errorf("%s in %+v: got %q, want %q", row.script, row.ctx, got, row.want)
		}
	}
}

func TestQuote(t *testing.T) {
	got := Quote([]string{"A=b", "--x=a/b.c", "a b", "it's", "", "a\tb\x1b", "é"})
	if want := `'A=b' --x=a/b.c 'a b' 'it'\''s' '' $'a\tb\e' é`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestSplit(t *testing.T) {
	got, err := Split(` A=1 ls "a \"b\" $X" 'c;d' e\ f $Y * ~ {g,h} '' $'\t' ` + "\\\n i\n")
	if want := []string{"A=1", "ls", `a "b" $X`, "c;d", "e f", "$Y", "*", "~", "{g,h}", "", "\t", "i"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
	for _, row := range []struct{ text, cause string }{
		{"ls | wc", `operator "|"`}, {"a && b", `operator "&"`}, {"ls >x", "redirection"}, {"a; b", "several commands"},
		{"a\nb", "several commands"}, {"echo $(id)", "substitution"}, {`echo "a`, "never closed"}, {"a\x00", "NUL"},
	} {
		if _, err := Split(row.text); err == nil || !strings.Contains(err.Error(), row.cause) {
			t.Errorf("%q: got %v, want an error naming %s", row.text, err, row.cause)
		}
	}
}
