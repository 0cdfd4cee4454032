package pathguard

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestRules(t *testing.T) {
	rules := testRules()
	for _, row := range []struct {
		path, root        string
		masked, protected bool
	}{
		{"/w/.env", "/w", true, false},
		{"/w/a/b/.env.local", "/w", true, false},
		{"/w/.env.example", "/w", false, false},
		{"/w/.env.example/.env", "/w", false, false},
		{"/w/x.env", "/w", false, false},
		{"/w/.aws/credentials", "/w", true, false},
		{"/w/.aws/credentials", "/w/.aws", false, false},
		{"/w/.config/gh/hosts", "/w", true, false},
		{"/w/gh", "/w", false, false},
		{"/w/vault/a.pem", "/w", true, false},
		{"/w/vault/a/b/c.pem", "/w", true, false},
		{"/w/vaults/a.pem", "/w", false, false},
		{"/w/.vscode/tasks.json", "/w", false, true},
		{"/w/free/.vscode", "/w", false, false},
		{"/w/.git/hooks/pre-commit", "/w", false, true},
		{"/w/.git/modules/a/b/config", "/w", false, true},
		{"/w/.git/modules/a/refs/heads/config", "/w", false, false},
		{"/w/.git/objects", "/w", false, false},
	} {
		masked, protected := rules.Masks(row.path, row.root), rules.Protects(row.path, row.root)
		if masked != row.masked || protected != row.protected {
			t.Errorf("%s in %s: masked %v, protected %v", row.path, row.root, masked, protected)
		}
	}
}

func TestPatternsMatchAsGitDoes(t *testing.T) {
	files := strings.Fields("b a/b a/x/b a/x/y/b a/a/b/b x/a/b x/b a/k.pem a/x/k.pem x/k.pem ab/b a/x/c/y/b a/c/b")
	w := newWorld(t, "git init -q; put "+strings.Join(files, " "))
	for _, line := range strings.Fields("b /b /a/b /a/**/b **/a/**/b **/x/b /a/**/*.pem /**/b /a/**/**/b /a/**/c/**/b " +
		"/*/b /a/*/b /a/** *.pem /a/k**m /a/**/x /?/k.pem /[a-b]/b") {
		ignored := w.sh("echo '" + line + "' > .git/info/exclude; git check-ignore " + strings.Join(files, " "))
		text := line
		if filepath.IsAbs(line) {
			text = w.work + line
		}
		rules := NewRules([]string{text}, nil, nil, nil)
		masked := slices.DeleteFunc(slices.Clone(files), func(f string) bool { return !rules.Masks(w.work+"/"+f, w.work) })
		w.equal(line, strings.Join(masked, "\n"), ignored)
	}
}

// matchSlowly is the definition of a match of a whole path.
func matchSlowly(p pattern, names []string) bool {
	if len(p) == 0 {
		return len(names) == 0
	}
	if p[0] == anyDepth {
		return matchSlowly(p[1:], names) || len(names) > 0 && matchSlowly(p, names[1:])
	}
	if len(names) == 0 || (p[0] == "") != (names[0] == "") {
		return false
	}
	matched, _ := filepath.Match(p[0], names[0])
	return matched && matchSlowly(p[1:], names[1:])
}

func FuzzPattern(f *testing.F) {
	f.Add("a/**/b", "x/a/a/b")
	f.Add("/a/**/b/*/**/c", "a/b/b/x/c")
	f.Add(`**/\[a]/**`, "[a]")
	f.Add("/**/a/b", "a/a/b")
	f.Fuzz(func(t *testing.T, text, path string) {
		path = filepath.Join("/", path)
		if path == "/" || filepath.Clean(text) != text || strings.Count(text+path, "/") > 16 {
			return
		}
		list, names := compile([]string{text}), strings.Split(path, "/")
		matched := list.match(path)
		if matched != matchSlowly(append(pattern{anyDepth}, list[0]...), names) {
			t.Fatalf("%q matches %q: %v", text, path, matched)
		}
		// A scan of the parent must try every name that matches.
		last := len(names) - 1
		tries := func(component string) bool { return matchName(component, names[last]) }
		if matched && !slices.ContainsFunc(list.appendNext(nil, names[:last], true), tries) {
			t.Fatalf("a scan for %q would not try %q", text, path)
		}
		component := list[0][len(list[0])-1]
		if name, ok := literalName(component); ok && matched && name != names[last] {
			t.Fatalf("%q is taken for the literal %q, but matches %q", component, name, names[last])
		}
	})
}
