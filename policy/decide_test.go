package policy

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cordon/cordon/vet"
)

// Decide runs nothing, so these commands are only text.

func decide(p *Policy, script string, granted Grants) Decision {
	return p.Decide(Request{Script: script, Dir: p.Locate(""), Granted: granted})
}

func TestVerdictsByProfile(t *testing.T) {
	s := newSite(t)
	for profile, onReview := range map[string]Action{"workspace": Ask, "readonly": Ask, "ci": Allow} {
		p := s.policy("", Options{Profile: profile})
		for script, want := range map[string]Action{
			"make test": Allow, "git reset --hard": onReview, "make && git reset --hard": onReview, "if": onReview,
			"rm -rf ./*": Deny, "": Deny, "a\x00b": Deny,
		} {
			if d := decide(p, script, Grants{}); d.Action != want || (d.Reason == "") != (want == Allow) {
				t.Errorf("%s, %q: %+v", profile, script, d)
			}
		}
	}
}

func TestClasses(t *testing.T) {
	p := newSite(t).policy(`commands:
  read: [ls, cat, git status, go test, sudo, sed, sort, find, uniq, tee]
  write: [cp, git, ./build.sh]
  system: [ps]
  blocked: [sudo, git push]`, Options{})
	for script, want := range map[string]Class{
		"ls | cat":                      Read,
		"cd x && /bin/ls; echo $PWD":    Read,
		"ls 2>&1 >/dev/null":            Read,
		"git status --short":            Read,
		"CI=1 timeout 60 go test ./...": Read,
		"f() { ls; }; f":                Read,
		"git commit":                    Write,
		"ls > out":                      Write,
		"ls > /dev/fd/../../x":          Write,
		"./build.sh":                    Write,
		"sed -n p f; sort -k2o f; find -name x; uniq -f 1 f; tee /dev/null": Read,
		"sed -ni.bak p f":              Write,
		"sed --in-pl p f":              Write,
		"sort f -ro g":                 Write,
		"find . -name '*.tmp' -delete": Write,
		"uniq f g":                     Write,
		"ls | tee f":                   Write,
		"git status --output=f":        Write,
		"PATH=. ls":                    Unlisted,
		"export LD_PRELOAD=./x.so; ls": Unlisted,
		"printf -vPATH .; ls":          Unlisted,
		"declare -n r=PATH; r=.; ls":   Unlisted,
		"for PATH  in .; do ls; done":  Unlisted,
		"read PATH; ls":                Unlisted,
		"MYPATH=x ls $PATH":            Read,
		"cp a b; ps":                   System,
		"ls\nmake":                     Unlisted,
		"go build":                     Unlisted,
		"./ls":                         Unlisted,
		"./timeout 1 ls":               Unlisted,
		"$UNKNOWN":                     Unlisted,
		"cat $(make)":                  Unlisted,
		"ls; if":                       Unlisted,
		"sudo ls":                      Blocked,
		"make; env ./sudo":             Blocked,
		"git -C dir push":              Blocked,
	} {
		d := decide(p, script, Grants{})
		if d.Class != want || (d.Action == Deny) != (want.rank() >= Unlisted.rank()) {
			t.Errorf("%q: %s, %s: %s", script, d.Class, d.Action, d.Reason)
		}
	}
	if d := decide(p, "go test && go build", Grants{}); !strings.Contains(d.Reason, `"go build"`) {
		t.Errorf("the refusal does not name the program: %s", d.Reason)
	}
}

func TestStrictApprovesClassesApart(t *testing.T) {
	p := newSite(t).policy("", Options{Profile: "strict"})
	for _, test := range []struct {
		script   string
		granted  []Class
		needs    []Need
		writable bool
	}{
		{"ls", nil, nil, false},
		{"ls", []Class{Write}, nil, true},
		{"touch a", nil, []Need{{AboutClass, "write"}}, true},
		{"touch a", []Class{System}, []Need{{AboutClass, "write"}}, true},
		{"ps", nil, []Need{{AboutClass, "system"}}, false},
		{"ps > a", []Class{Write}, []Need{{AboutClass, "system"}}, true},
	} {
		if d := decide(p, test.script, Grants{Classes: test.granted}); !slices.Equal(d.Needs, test.needs) || d.Writable != test.writable {
			t.Errorf("%+v: %+v", test, d)
		}
	}
}

func TestDirectoryModes(t *testing.T) {
	s := newSite(t)
	other := s.mkdir("ws-other")
	check(t, os.Symlink(other, s.dir+"/ws/link"))
	check(t, os.Symlink("/etc", s.dir+"/to-etc"))
	for mode, outside := range map[string]Action{"strict": Deny, "approval": Ask, "auto": Allow} {
		p := s.policy("security: {directory_mode: "+mode+"}", Options{})
		for dir, want := range map[string]Action{
			"": Allow, "sub/..": Allow, "/usr": Allow, "/tmp": Allow, "~": Allow, "link": Allow,
			other: outside, "../ws-other": outside,
			"/": Deny, "/proc": Deny, "/etc": Deny, s.dir: Deny, s.dir + "/to-etc": Deny, "/no/such": Deny, s.mkdir("home/.config/cordon"): Deny,
		} {
			d := p.Decide(Request{Script: "ls", Dir: p.Locate(dir)})
			if mounts := want != Deny && strings.HasSuffix(dir, "other"); d.Action != want || (d.Directories != nil) != mounts {
				t.Errorf("%s, %q: %+v", mode, dir, d)
			}
		}
		if d := p.Decide(Request{Script: "ls", Dir: p.Locate(s.mkdir("ws-other/sub")), Granted: Grants{Directories: []string{other}}}); d.Action != Allow || d.Directories != nil {
			t.Errorf("%s, beneath a granted directory: %+v", mode, d)
		}
	}
}

func TestDangerousPatterns(t *testing.T) {
	p := newSite(t).policy(`commands:
  dangerous_patterns:
    - 'sed\s.*s([/|#]).*\1.*\1[a-z]*e'
    - '(?P<word>twice) (?P=word)'
    - '^(?=x)(x+x+)+\1y'`, Options{})
	for script, want := range map[string]string{
		"sed 's|a|b|e' f": "matches the dangerous pattern", "sed 's|a|b/e' f": "", "echo twice twice": "matches", "echo twice": "",
		strings.Repeat("x", 200) + " y": "could not be checked",
	} {
		if d := decide(p, script, Grants{}); !strings.Contains(d.Reason, want) || (d.Action == Allow) != (want == "") {
			t.Errorf("%.30q: %s: %s", script, d.Action, d.Reason)
		}
	}
}

func TestSeparatorsOff(t *testing.T) {
	p := newSite(t).policy("security: {allow_command_separators: false}", Options{})
	for script, want := range map[string]Action{"grep 'a|b;c' f": Allow, "timeout 5 ls": Allow, "ls | wc": Deny, "ls\nwc": Deny, "ls $(wc)": Deny} {
		if d := decide(p, script, Grants{}); d.Action != want {
			t.Errorf("%q: %s", script, d.Action)
		}
	}
}

func TestAnotherPathKeepsItsClass(t *testing.T) {
	p := newSite(t).policy("profile: workspace\ncommands: {system: [uname]}", Options{})
	for _, script := range []string{"uname", "/usr//bin/uname", "/usr/bin/../bin/uname"} {
		if d := p.Decide(Request{Script: script, Dir: p.Locate(""), Forbidden: []Class{System}}); d.Action != Deny {
			t.Errorf("%s: %s", script, d.Action)
		}
	}
}

func TestInputIsVettedWhereItIsRun(t *testing.T) {
	p := newSite(t).policy("", Options{})
	for script, want := range map[string]Action{"bash": Ask, "cd . && sh -s # note": Ask, "cat > notes": Allow, "wc -l &": Allow} {
		if d := p.Decide(Request{Script: script, Input: "echo 'a'\ngit reset --hard\n", Dir: p.Locate("")}); d.Action != want {
			t.Errorf("%s: %s: %s", script, d.Action, d.Reason)
		}
	}
}

func TestUnreadableInputNeedsApprovalOnlyWhereItIsRun(t *testing.T) {
	p := newSite(t).policy("", Options{})
	for script, want := range map[string]Action{"bash": Ask, "psql": Ask, "cat > notes": Allow, "wc -l": Allow} {
		d := p.Decide(Request{Script: script, Input: "echo a\n#\x00\n", Dir: p.Locate("")})
		unverified := d.Report.Verdict == vet.Unverified && strings.Contains(d.Reason, "NUL byte")
		if d.Action != want || unverified != (want == Ask) {
			t.Errorf("%s: %s: %s", script, d.Action, d.Reason)
		}
	}
}

// The ci profile lets an unverified command run, so there a finding must not get lost.
func TestBlockedInputStaysBlockedUnderCI(t *testing.T) {
	p := newSite(t).policy("profile: ci", Options{})
	for _, r := range []Request{
		{Script: "bash", Input: "rm -rf /\n#\x00"},
		{Argv: []string{"bash"}, Input: "rm -rf /\n#\xff"},
		{Script: "bash\nif", Input: "rm -rf /\n"},
	} {
		r.Dir = p.Locate("")
		if d := p.Decide(r); d.Action != Deny {
			t.Errorf("%q with the input %q: %s", r.Command(), r.Input, d.Action)
		}
	}
}

func TestRequireSessionIDAsksAsItDid(t *testing.T) {
	s := newSite(t)
	for config, want := range map[string]Action{"require_session_id: true": Ask, "require_session_id: true, allow_user_confirmation: false": Allow} {
		if d := decide(s.policy("security: {"+config+"}", Options{}), "ls > a", Grants{}); d.Action != want {
			t.Errorf("%s: %s", config, d.Action)
		}
	}
}
