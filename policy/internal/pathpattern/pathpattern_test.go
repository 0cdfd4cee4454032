package pathpattern

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestBracesExpandAsInBash(t *testing.T) {
	for _, entry := range []string{
		"a", "*.{pem,key}", "{a,b{c,d}}/{e,f}", "a{,.bak}", "k{1..3}", "{a}", "{{name}}", "{a,b", "a,b}", "{a/**,b}/c",
	} {
		out, err := exec.Command("bash", "-fc", "printf '%s\\n' "+entry).Output()
		got, expandErr := ExpandBraces(entry)
		if want := strings.Fields(string(out)); err != nil || expandErr != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %q (%v), and bash %q (%v)", entry, got, expandErr, want, err)
		}
	}
}

func TestBracesAreBounded(t *testing.T) {
	deep := strings.Repeat("{a,", 5000) + strings.Repeat("}", 5000)
	for _, entry := range []string{strings.Repeat("{a,b}", 9), "{1..999999999}", deep} {
		if got, err := ExpandBraces(entry); err == nil {
			t.Errorf("%.30s has %d alternatives", entry, len(got))
		}
	}
	if got, err := ExpandBraces(strings.Repeat("{a,b}", 8)); len(got) != maxAlternatives {
		t.Errorf("at the limit: %d alternatives (%v)", len(got), err)
	}
}

func TestNormalize(t *testing.T) {
	for entry, want := range map[string]string{
		"a/": "a", "./a": "a", "a/**": "a", "**/a": "a", "**/**/a/**/**": "a", "a/**/b": "a/**/b",
		"a/***/**/b/": "a/**/b",
		"/**/a":       "/**/a", "a**b": "a**b", "/a//b": "/a/b", "/**": "",
	} {
		if got, err := Normalize(entry); got != want || err != nil {
			t.Errorf("%s: got %q (%v)", entry, got, err)
		}
	}
	for _, entry := range []string{"", ".", "/", "**", "**/**", "../a", "[a", `a\`} {
		if got, err := Normalize(entry); err == nil {
			t.Errorf("%q is accepted as %q", entry, got)
		}
	}
}

func TestClassesMatchAsInBash(t *testing.T) {
	var names []string
	for c := byte(1); c < 0x80; c++ {
		if c != '/' {
			names = append(names, string(c))
		}
	}
	classes := []string{"[!a]", "[^a-c]", "[]a]", "[!]a]", "[-a]", "[a-]", "[!-]", `[\]\-]`, "[![:alpha:]_]", "[a[]"}
	for name := range namedClasses {
		classes = append(classes, "[[:"+name+":]]")
	}
	for _, class := range classes {
		cmd := exec.Command("bash", "-c", `p=$1; shift; for n; do case $n in $p) printf %s "$n";; esac; done`, "-",
			class)
		cmd.Args, cmd.Env = append(cmd.Args, names...), []string{"LC_ALL=C"}
		want, err := cmd.Output()
		var got string
		for _, name := range names {
			if matched, _ := filepath.Match(TranslateClasses(class), name); matched {
				got += name
			}
		}
		if got != string(want) || err != nil {
			t.Errorf("%s: got %q, and bash %q (%v)", class, got, want, err)
		}
	}
}

func TestMistakes(t *testing.T) {
	for entry, want := range map[string]string{
		"!keep.pem": `list "keep.pem" under exceptions`, "# keys": "comment", "k.pem - secrets": "indent",
		"- a":          "indent",
		"*.pem, *.key": "own list item", "a,b": "comma", "*.pem ": `write "*.pem"`, " a": `write "a"`,
		"a\n":     `write "a"`,
		"\ufeffa": `write "a"`, "a\u00a0": `write "a"`, "*.pem *.key": "space", "*. key": "space",
		`secrets\prod`: `write "secrets/prod"`, `secrets\\prod`: `write "secrets/prod"`, `a\*.pem`: `write "a/*.pem"`,
		"~ann/.ssh": "full path", "a/$USER": "variable", "a${B}": "variable", "a*[": "close each [",

		"*.pem": "", "My Documents": "", `\!a`: "", `\#a`: "", `a\ - b`: "", `a\,b`: "", `a\ `: "", `\[a\]`: "",
		"[*]":  "",
		"[ ,]": "", "~/.ssh": "", "${HOME}/a": "", "A$B.class": "", "~$*.docx": "", "a#b!": "", "é": "", `[\\]`: "",
	} {
		if got := Mistake(entry, "exceptions"); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%q: got %q, want %q", entry, got, want)
		}
	}
}

// releasedPattern is how version 1 of the configuration reads an entry. Stored approvals are keyed on its results.
func releasedPattern(entry string) (string, bool) {
	entry = filepath.Clean(entry)
	for strings.HasPrefix(entry, "**/") {
		entry = entry[len("**/"):]
	}
	entry = strings.TrimSuffix(entry, "/**")
	for name := range strings.SplitSeq(entry, "/") {
		if _, err := filepath.Match(name, ""); err != nil || name == ".." {
			return "", false
		}
	}
	return entry, entry != "." && entry != "/" && !strings.Contains(entry, "**")
}

func FuzzEntry(f *testing.F) {
	for _, entry := range []string{"**/a/**", "/a/{b,c{1..3}}/**/[!x]", `[[:alpha:]-]\`, "/**", "! a, b ", "[!]", "[!-a]"} {
		f.Add(entry)
	}
	f.Fuzz(func(t *testing.T, entry string) {
		released, wasAccepted := releasedPattern(entry)
		if got, err := Normalize(entry); wasAccepted && (got != released || err != nil) {
			t.Fatalf("%q was %q, and is %q (%v)", entry, released, got, err)
		}
		if _, err := Normalize(TranslateClasses(entry)); wasAccepted && err != nil {
			t.Fatalf("%q was accepted, and %q is not: %v", entry, TranslateClasses(entry), err)
		}
		alternatives, _ := ExpandBraces(entry)
		if len(alternatives) > maxAlternatives {
			t.Fatalf("%d alternatives", len(alternatives))
		}
		for _, alternative := range alternatives {
			mistake := Mistake(alternative, "")
			pattern, err := Normalize(alternative)
			if err != nil || pattern == "" {
				continue
			}
			if again, err := Normalize(pattern); again != pattern || err != nil {
				t.Fatalf("%q became %q, and then %q (%v)", alternative, pattern, again, err)
			}
			if isMalformed(pattern) && mistake == "" {
				t.Fatalf("%q can never match, and is not reported", pattern)
			}
			if filepath.IsAbs(pattern) {
				if dir, rest := Split(pattern); filepath.Join(dir, rest) != pattern || Literal(dir) != dir {
					t.Fatalf("%q is split into %q and %q", pattern, dir, rest)
				}
			}
		}
	})
}
