package gitrepo

import (
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

var configs = []string{
	"[core]\n\tbare = false\n[remote \"a \\\"b\\\\\"]\n url = \"x ; y\" z  # c\n",
	"\ufeff[Core] FileMode\r\n; c \\\n[a.B]\nk = one \\\n two\\n\\t\"\"\n",
	"[a]k=\n[b \"]\"]k=v;\"\n[core]\nx = \"\\\n[alias]\"",
	"[a]\nk = v # \\\nfsmonitor = evil\n",
	"[branch.Release.1]\nk = v\n[a.b \"C.d\"]\nk\n[a \"\"]k\n[a.]k\n[ \"s\"]k\n[.]k\n[..]k",
	"top = 1\n\r[a\r\"s\"]\rk = \rx\ry\r\r\n# \f\x00\rk = hidden\nl = \fv\v\nm = a\x00b\nn = a \t b \\",
	"\f[a]\n", "[a]\nk\r= v", "[a]\nk # c\n", "[a \"s\" ]", "[]", "[a]\n1k = v", "[a]k=\\q", "[a]k=\"v\n", "\xef\xbb[a]",
}

// compareWithGit fails unless git and ParseConfig both refuse text, or both find the same settings in it.
func compareWithGit(t *testing.T, text string) {
	t.Helper()
	config, ok := ParseConfig(text)
	file := t.TempDir() + "/config"
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	git := exec.Command("git", "config", "--file", file, "--list", "-z")
	git.Dir, git.Env = "/", []string{"GIT_CONFIG_NOSYSTEM=1"}
	out, err := git.Output()
	if !ok && strings.Contains(text, "\x00") && isValid(strings.ReplaceAll(text, "\x00", "?")) {
		return // The NUL is in a subsection, which is refused on purpose.
	}
	var got, want string
	for _, e := range config {
		if e.Subsection != "" {
			e.Section += "." + e.Subsection
		}
		if e.Section != "" {
			got += e.Section + "."
		}
		got += e.Key + "\n" + e.Value + "\x00"
	}
	for entry := range strings.SplitSeq(string(out), "\x00") {
		if strings.Contains(entry, "\n") {
			want += entry + "\x00"
		} else if entry != "" {
			want += entry + "\ntrue\x00"
		}
	}
	// Versions of git differ in whether a blank within a value becomes a space.
	spaces := strings.NewReplacer("\t", " ", "\r", " ")
	if ok != (err == nil) || ok && spaces.Replace(got) != spaces.Replace(want) {
		t.Errorf("%q: got %q (%v), and git %q (%v)", text, got, ok, want, err)
	}
}

func isValid(text string) bool {
	_, ok := ParseConfig(text)
	return ok
}

func TestRandomConfigIsReadAsGitReadsIt(t *testing.T) {
	pieces := []string{"\n[a]", "\n[A.b.C]", "\n[a \"", "\"]", "\nk=", "\nk=", "\nK-1 = ", "\nk", "\n", "v", "v", " ", " ", "\t",
		"\r", "\r\n", "\f", "\x00", "\"", "\"\"", "\\\n", "\\", "\\n", "#", ";", ".", "]", "é"}
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		text := "[s]k="
		for range random.IntN(10) {
			text += pieces[random.IntN(len(pieces))]
		}
		compareWithGit(t, text)
	}
}

func TestBlanksWithinAValueAreKept(t *testing.T) {
	if config, _ := ParseConfig("[a]k = \tx \t y\t "); config.Get("a.k") != "x \t y" {
		t.Errorf("got %q", config)
	}
}

func TestASettingIsNotTakenForAnother(t *testing.T) {
	if isValid("[core \"hookspath\x00\"]\nk = v\n") {
		t.Error("a name that git would cut short was accepted")
	}
	config, _ := ParseConfig("[core \"\"]\nbare = v\n")
	if config.Get("core.bare") != "" {
		t.Error("an empty subsection was taken for none")
	}
	config, _ = ParseConfig(Config{{"core", "", "bare", "true"}, {"", "", "hookspath", "h"}}.String())
	if len(config) != 2 || config.Get("core.hookspath") != "" {
		t.Errorf("an entry with no section was written into one: %q", config)
	}
}

func TestASyntaxErrorNamesTheFileAndLine(t *testing.T) {
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	shell(t, dir, `printf '[a]\r\nk = v\\\r\n w\r\n[b\r\n' > c`)
	_, err := ReadConfig(hostfs.FS{}, dir+"/c")
	if !errors.Is(err, ErrSyntax) || !strings.Contains(err.Error(), dir+"/c, line 4") {
		t.Error(err)
	}
}

func FuzzConfigAgainstGit(f *testing.F) {
	for _, text := range configs {
		config, _ := ParseConfig(text)
		f.Add(text)
		f.Add(config.String())
	}
	f.Fuzz(compareWithGit)
}

func FuzzConfig(f *testing.F) {
	for _, text := range configs {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		config, _ := ParseConfig(text)
		if again, ok := ParseConfig(config.String()); !ok || !slices.Equal(again, config) {
			t.Errorf("%q became %q", config, again)
		}
	})
}
