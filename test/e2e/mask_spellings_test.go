package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

func TestMaskSpellingsHideWhatGitIgnores(t *testing.T) {
	f := harness.NewFixture(t, harness.Self())
	files := strings.Fields("k.pem k1.key kx.key secrets/k.pem secrets/note secrets/prod/eu/k.pem app/secrets/k.pem app/k.pem")
	for _, file := range files {
		f.Write("ws/"+file, "canary")
	}
	all := strings.Join(files, " ")
	f.OnHost("git init -q")
	// Git has no braces, so an entry with them comes with the lines that say the same.
	for entry, lines := range map[string]string{
		"secrets": "", "secrets/": "", "/secrets": "", "/secrets/": "", "/*.pem": "", "**/k.pem": "", "/secrets/**": "",
		"/secrets/**/*.pem": "", "**/secrets/**/k.pem": "", "/**/prod/**/*.pem": "", "k[^0-9].key": "",
		"k[[:digit:]].*": "",
		"*.{pem,key}":    "*.pem\n*.key", "/{app,secrets/{note,prod}}": "/app\n/secrets/note\n/secrets/prod",
	} {
		if lines == "" {
			lines = entry
		}
		f.Write("ws/.git/info/exclude", lines+"\n")
		ignored := strings.Fields(f.OnHost("git check-ignore " + all))
		f.Configure(fmt.Sprintf("filesystem: {masked: ['%s']}", entry))
		o := f.Cordon("run", "--yes", "-c", `for f in `+all+`; do grep -qs canary "$f" || echo "$f"; done`).Want(t, 0)
		if hidden := strings.Fields(o.Stdout); fmt.Sprint(hidden) != fmt.Sprint(ignored) ||
			strings.Contains(o.Stderr, "warning") {
			t.Errorf("%s hides %q, and git ignores %q\n%s", entry, hidden, ignored, o.Stderr)
		}
	}
}

func TestAnAnchoredProtectedPathIsReadOnlyAtTheTopAlone(t *testing.T) {
	f := harness.NewFixture(t, harness.Self())
	f.Write("ws/Makefile", "old\n")
	f.Write("ws/app/Makefile", "old\n")
	f.Configure("filesystem: {protected: [/Makefile]}")
	f.Cordon("run", "--yes", "-c", "echo new > Makefile; echo new > app/Makefile").Want(t, 0)
	if got := f.Read("ws/Makefile") + f.Read("ws/app/Makefile"); got != "old\nnew\n" {
		t.Errorf("got %q", got)
	}
}

func TestAMaskThatCannotMatchIsReported(t *testing.T) {
	f := harness.NewFixture(t, harness.Self())
	f.Configure("filesystem: {masked: ['*.pem, *.key']}")
	for _, args := range [][]string{{"config", "check"}, {"run", "--", "true"}, {"serve"}} {
		f.CordonWithInput("", args...).Want(t, 0, "warning", `"*.pem, *.key"`, "own list item")
	}
}

func TestMasksInADirectoryThatCannotBeListed(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("ws/x/.env", "canary")
		f.Write("ws/x/other", "control")
		f.OnHost("chmod 311 x")
		defer f.OnHost("chmod 755 x")
		o := f.Cordon("run", "--", "cat", "x/other", "x/.env").Want(t, 0, "control", "is masked")
		if strings.Contains(o.Stdout, "canary") {
			t.Errorf("%+v", o)
		}
	})
}
