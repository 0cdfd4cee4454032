package policy

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cordon/cordon/profiles"
)

// withEntry returns a configuration that has one entry in a list of the filesystem section.
func withEntry(t *testing.T, key, entry string) string {
	quoted, err := json.Marshal(entry)
	check(t, err)
	return fmt.Sprintf("filesystem: {%s: [%s]}", key, quoted)
}

// ownPatterns returns the patterns of a list that the profile does not have, with the site's path as DIR.
func (s site) ownPatterns(key string, g Guarded) string {
	pick := func(g Guarded) []string {
		return map[string][]string{
			"masked": g.Masked, "protected": g.Protected, "unmasked": g.Unmasked, "unprotected": g.Unprotected,
		}[key]
	}
	stock := pick(s.policy("", Options{}).Guarded)
	own := slices.DeleteFunc(slices.Clone(pick(g)), func(pattern string) bool { return slices.Contains(stock, pattern) })
	return strings.ReplaceAll(strings.Join(own, " "), s.dir, "DIR")
}

func TestSpellingsBecomePatterns(t *testing.T) {
	s := newSite(t)
	s.write("ws/secrets/a", "")
	s.write("real/a", "")
	check(t, os.Symlink("real", s.dir+"/alias"))
	for _, row := range []struct{ key, entry, want string }{
		{"masked", "secrets/", "secrets"},
		{"masked", "/secrets", "/secrets DIR/ws/secrets"},
		{"protected", "/secrets/**/*.pem", "/secrets/**/*.pem DIR/ws/secrets/**/*.pem"},
		{"masked", "/*.pem", "/*.pem DIR/ws/*.pem"},
		{"masked", "*.{pem,key}", "*.{pem,key} *.pem *.key"},
		{"masked", "{/secrets,~/{a,b}}", "{/secrets,~/{a,b}} /secrets DIR/home/a DIR/home/b DIR/ws/secrets"},
		{"masked", "{{name}}", "{{name}}"},
		{"masked", "k[^0-9]", "k[^0-9]"},
		{"masked", "k[[:digit:]]", "k[0-9] k[[:digit:]]"},
		{"masked", "k[]a]", `k[\]a]`},
		{"masked", "$SET/a", "DIR/real/a"},
		{"masked", "${SET}/{a,*.pem}", "DIR/real/{a,*.pem} DIR/real/a DIR/real/*.pem"},
		{"masked", "~/absent", "DIR/home/absent"},
		{"unmasked", "test/**/.env", "test/**/.env"},
		{"protected", ".{one,two}/", ".{one,two} .one .two"},
		{"unprotected", "{{name}}/", "{{name}}"},
		{"unmasked", s.dir + "/alias/a", "DIR/real/a"},
	} {
		p := s.policy(withEntry(t, row.key, row.entry), Options{Environ: []string{"SET=" + s.dir + "/alias"}})
		if got := s.ownPatterns(row.key, p.Guarded); got != row.want || len(p.Warnings) > 0 {
			t.Errorf("%+v: got %q, with the warnings %q", row, got, p.Warnings)
		}
		// A staged set is applied under these.
		g, err := p.Config.GuardedIn(p.Workspace, "")
		if got := s.ownPatterns(row.key, g); got != row.want || err != nil {
			t.Errorf("%+v: GuardedIn gives %q (%v)", row, got, err)
		}
	}
}

func TestAnEntryRestrictsNoLessThanFilepathMatchSays(t *testing.T) {
	s := newSite(t)
	for _, row := range []struct{ key, entry, want, advice string }{
		{"masked", "k[!0-9]", "k[^0-9] k[!0-9]", `write "k[^0-9]"`},
		{"protected", "~/k[!a]", "DIR/home/k[^a] DIR/home/k[!a]", `write "~/k[^a]"`},
		{"unmasked", "k[!0-9]", "k[!0-9]", `write "k[^0-9]"`},
		{"unmasked", ".env.{dev,prod}", ".env.{dev,prod}", "own list item"},
		{"unprotected", ".{idea,zed}/", ".{idea,zed}", "own list item"},
	} {
		p := s.policy(withEntry(t, row.key, row.entry), Options{})
		got := s.ownPatterns(row.key, p.Guarded)
		if got != row.want || len(p.Warnings) != 1 || !strings.Contains(p.Warnings[0], row.advice) {
			t.Errorf("%+v: got %q, with the warnings %q", row, got, p.Warnings)
		}
	}
}

func TestALeadingSlashLiftsNothingInTheWorkspace(t *testing.T) {
	s := newSite(t)
	s.write("ws/.env", "")
	for _, key := range []string{"unmasked", "unprotected"} {
		for _, entry := range []string{"/.env", "/.e*"} {
			p := s.policy(withEntry(t, key, entry), Options{})
			advice := fmt.Sprintf("write %q", p.Workspace+entry)
			if got := s.ownPatterns(key, p.Guarded); got != entry ||
				!strings.Contains(strings.Join(p.Warnings, ""), advice) {
				t.Errorf("%s %s: got %q, with the warnings %q", key, entry, got, p.Warnings)
			}
		}
	}
}

func TestAnchoringFollowsTheWorkspace(t *testing.T) {
	s := newSite(t)
	other, err := s.policy("filesystem: {masked: [/secrets]}", Options{}).For(s.mkdir("o[1]"), "")
	check(t, err)
	if got := s.ownPatterns("masked", other.Guarded); got != `/secrets DIR/o\[1]/secrets` {
		t.Errorf("got %q", got)
	}
}

func TestAnchoringKeepsTheHash(t *testing.T) {
	s := newSite(t)
	p := s.policy(withEntry(t, "masked", s.write("elsewhere/key", "")), Options{})
	unanchored := *p
	unanchored.Guarded.Masked = slices.DeleteFunc(slices.Clone(p.Guarded.Masked), func(pattern string) bool {
		return strings.HasPrefix(pattern, p.Workspace)
	})
	check(t, (&resolver{Policy: &unanchored}).computeHash())
	if len(unanchored.Guarded.Masked) != len(p.Guarded.Masked)-1 || unanchored.Hash() != p.Hash() {
		t.Errorf("the hash covers more than %q", unanchored.Guarded.Masked)
	}
}

func TestAnEntryThatCannotMatchIsQuotedInAWarning(t *testing.T) {
	s := newSite(t)
	for entry, advice := range map[string]string{
		"${NOPE}/secrets": "${NOPE} is not set", "$SET/absent": "does not exist", "/absent/*.pem": "exists",
		"*.pem, *.key": "own list item", "*.pem ": `write "*.pem"`, "k.pem - secrets": "indent", "!a": "negate",
		"#a": "comment", `secrets\prod`: `write "secrets/prod"`, "a*[": "close each [", "/**": "matches nothing",
		"*.{pem, key}": `alternative "*. key"`, "{a,..}": `alternative ".."`, "{1..999}": "not expanded",
	} {
		for _, key := range []string{"masked", "protected", "unmasked", "unprotected"} {
			p := s.policy(withEntry(t, key, entry), Options{Environ: []string{"SET=" + s.dir}})
			advice := advice
			if strings.HasPrefix(key, "un") && strings.HasSuffix(entry, "}") {
				advice = "braces are not expanded"
			}
			start := fmt.Sprintf("named.yaml:1: filesystem.%s: %q: ", key, entry)
			if len(p.Warnings) != 1 || !strings.Contains(p.Warnings[0], start) ||
				!strings.Contains(p.Warnings[0], advice) {
				t.Errorf("%s %q: %q", key, entry, p.Warnings)
			}
		}
	}
	for config, advice := range map[string]string{
		"filesystem:\n  masked:\n  - k.pem\n    - secrets\n": `"k.pem - secrets"`,
		"filesystem: {masked: [/usr/bin/env]}":               "system directory",
		"filesystem: {unmasked: ['.env.[!p]*']}":             `write ".env.[^p]*"`,
	} {
		if p := s.policy(config, Options{}); len(p.Warnings) != 1 || !strings.Contains(p.Warnings[0], advice) {
			t.Errorf("%s: %q", config, p.Warnings)
		}
	}
}

func TestAnEntryThatIsNoPatternIsQuotedInAnError(t *testing.T) {
	s := newSite(t)
	for _, entry := range []string{"", "**", "/", "../a", "[a"} {
		if _, err := s.load(withEntry(t, "masked", entry), Options{}); err == nil ||
			!strings.Contains(err.Error(), fmt.Sprintf("%q", entry)) {
			t.Errorf("%q: %v", entry, err)
		}
	}
}

func TestAFlagThatCannotMatchIsQuotedInAWarning(t *testing.T) {
	s := newSite(t)
	s.write("ws/a,b*", "")
	for path, advice := range map[string]string{
		".env": "", "a,b*": "", s.dir + "/ws/later": "",
		"*.pem": "no pattern", ".env,.aws": "repeat the flag", ".env.{a,b}": "no pattern", "$HOME/a": "variable",
		".env ": `write ".env"`, `.git\config`: `write ".git/config"`, "/.git/config": `write ".git/config"`,
	} {
		for flag, opts := range map[string]Options{"--unmask": {Unmask: []string{path}}, "--unprotect": {Unprotect: []string{path}}} {
			got := strings.Join(s.policy("", opts).Warnings, "\n")
			isQuoted := strings.HasPrefix(got, fmt.Sprintf("%s %q: ", flag, path))
			if advice == "" && got != "" || advice != "" && (!isQuoted || !strings.Contains(got, advice)) {
				t.Errorf("%s %q: %q", flag, path, got)
			}
		}
	}
}

func TestStockProfilesGiveNoWarningAboutTheirPatterns(t *testing.T) {
	s := newSite(t)
	for _, name := range profiles.Names() {
		if warnings := s.policy("", Options{Profile: name}).Warnings; len(warnings) > 0 {
			t.Errorf("%s: %q", name, warnings)
		}
	}
}
