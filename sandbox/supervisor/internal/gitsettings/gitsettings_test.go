package gitsettings

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/internal/pathguard"
)

// A fixture is a directory with a home and, beside it, a workspace named ws.
type fixture struct {
	t   *testing.T
	dir string
	env []string
}

func newFixture(t *testing.T, files map[string]string) *fixture {
	t.Helper()
	f := &fixture{t: t, dir: t.TempDir()}
	f.env = []string{"HOME=" + f.path("home")}
	f.check(errors.Join(os.Mkdir(f.path("home"), 0o755), os.Mkdir(f.path("ws"), 0o755)))
	for name, text := range files {
		f.check(os.MkdirAll(filepath.Dir(f.path(name)), 0o755))
		f.check(os.WriteFile(f.path(name), []byte(strings.ReplaceAll(text, "$DIR", f.dir)), 0o644))
	}
	return f
}

func (f *fixture) path(name string) string { return filepath.Join(f.dir, name) }

func (f *fixture) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) load() (*policy.Policy, *pathguard.Rules) {
	f.t.Helper()
	p, err := policy.Load(policy.Options{Workspace: f.path("ws"), Environ: f.env})
	f.check(err)
	g := p.Guarded
	return p, pathguard.NewRules(g.Masked, g.Unmasked, g.Protected, g.Unprotected)
}

// read returns the settings as git itself reads them from the generated file, and the ignore patterns.
func (f *fixture) read() (settings map[string]string, ignores string) {
	f.t.Helper()
	files, err := Read(f.load())
	f.check(err)
	etc := f.t.TempDir() + "/"
	for name, text := range files {
		f.check(os.WriteFile(etc+name, []byte(strings.ReplaceAll(text, `path = "/etc/`, `path = "`+etc)), 0o644))
	}
	git := exec.Command("git", "config", "--list", "--null")
	git.Dir, git.Env = f.path("ws"), []string{"GIT_CONFIG_SYSTEM=" + etc + configFile}
	out, err := git.Output()
	f.check(err)
	settings = map[string]string{}
	for entry := range strings.SplitSeq(string(out), "\x00") {
		key, value, _ := strings.Cut(entry, "\n")
		settings[key] = value
	}
	return settings, files[filepath.Base(settings["core.excludesfile"])]
}

// want checks some settings. An empty value means that the setting must be absent.
func (f *fixture) want(want map[string]string) {
	f.t.Helper()
	settings, _ := f.read()
	for key, value := range want {
		if settings[key] != value {
			f.t.Errorf("%s is %q, want %q", key, settings[key], value)
		}
	}
}

func (f *fixture) wantIgnores(want string) {
	f.t.Helper()
	if _, got := f.read(); got != want {
		f.t.Errorf("the ignore file holds %q, want %q", got, want)
	}
}

func TestOnlyHarmlessSettingsAreKept(t *testing.T) {
	newFixture(t, map[string]string{"home/.gitconfig": "\ufeff" + `[user]
		name = "Ann \"A\" Lee"
		signingkey = ABCD
	[alias]
		st = status --short
		up = !git push https://ann:made-up-password@example.test/repo
	[filter "lfs"]
		clean = git-lfs clean -- %f
	[filter "other"]
		clean = other
	[credential]
		helper = store
	[http]
		extraheader = X-Made-Up: 1
	[core]
		hookspath = ~/hooks
		excludesfile = ~/ignored
	`}).want(map[string]string{
		"user.name": `Ann "A" Lee`, "alias.st": "status --short", "filter.lfs.clean": "git-lfs clean -- %f",
		"filter.other.clean": "other", "filter.other.required": "true", "core.hookspath": "~/hooks",

		"user.signingkey": "", "alias.up": "", "credential.helper": "", "http.extraheader": "",
	})
}

func TestFilesAndIncludesAreReadInGitsOrder(t *testing.T) {
	f := newFixture(t, map[string]string{
		"home/.config/git/config": "[alias]\nweakest = kept\nshared = weakest\n",
		"home/.gitconfig": `[alias]
			shared = strongest
			before = outer
		[include]
			path = git/relative
			path = ~/git/home
			path = absent
		[includeIf "gitdir:$DIR/ws/"]
			path = $DIR/home/git/here
		[includeIf "gitdir:$DIR/w/**"]
			path = ~/git/elsewhere
		[includeIf "onbranch:main"]
			path = ~/git/elsewhere
		[alias]
			after = outer
		`,
		"home/git/relative":  "[alias]\nbefore = inner\nafter = inner\n",
		"home/git/home":      "[alias]\nhome = kept\n",
		"home/git/here":      "[alias]\nhere = kept\n",
		"home/git/elsewhere": "[alias]\nelsewhere = kept\n",
	})
	f.check(exec.Command("git", "init", "-qb", "trunk", f.path("ws")).Run())
	f.want(map[string]string{
		"alias.weakest": "kept", "alias.shared": "strongest", "alias.before": "inner", "alias.after": "outer",
		"alias.home": "kept", "alias.here": "kept", "alias.elsewhere": "",
	})
}

func TestIncludeCycleEnds(t *testing.T) {
	newFixture(t, map[string]string{
		"home/.gitconfig": "[include]\npath = .gitconfig\npath = .gitconfig\n[user]\nname = Ann\n",
	}).want(map[string]string{"user.name": "Ann"})
}

func TestIgnoreFile(t *testing.T) {
	naming := func(path string) map[string]string {
		return map[string]string{
			"home/.gitconfig":         "[core]\nexcludesfile = " + path + "\n",
			"home/.config/git/ignore": "default\n", "home/named": "named\n", "home/.ssh/key": "canary\n",
		}
	}
	newFixture(t, map[string]string{"home/.config/git/ignore": "\ufeffdefault\n"}).wantIgnores("default\n")
	newFixture(t, naming("~/named")).wantIgnores("named\n")
	newFixture(t, naming("~/absent")).wantIgnores("")
	newFixture(t, naming("~/.ssh/key")).wantIgnores("")
}

func TestACommandCannotChooseWhatIsRead(t *testing.T) {
	// The control has the same file where no command can write to it.
	for dir, trusted := range map[string]bool{"ws": false, "home": true} {
		f := newFixture(t, map[string]string{
			"home/.gitconfig": "[include]\npath = $DIR/" + dir + "/shared\npath = $DIR/" + dir + "/symlink\n",
			dir + "/shared":   "[user]\nname = Ann\n[core]\nexcludesfile = ~/canary\n[include]\npath = ~/included\n",
			"home/canary":     "canary\n",
			"home/included":   "[alias]\nincluded = canary\n",
			"home/target":     "[alias]\ntarget = canary\n",
		})
		f.check(os.Symlink(f.path("home/target"), f.path(dir+"/symlink")))
		settings, ignores := f.read()
		if settings["user.name"] != "Ann" {
			t.Errorf("from %s, a plain setting was lost: %q", dir, settings)
		}
		for route, got := range map[string]string{
			"ignore file": ignores, "include": settings["alias.included"], "symlink": settings["alias.target"],
		} {
			if strings.Contains(got, "canary") != trusted {
				t.Errorf("from %s, the %s gave %q", dir, route, got)
			}
		}
	}
}

func TestUnusableFilesCountAsEmpty(t *testing.T) {
	f := newFixture(t, map[string]string{
		"home/.gitconfig": "[include]\npath = fifo\npath = loop\npath = .gitconfig/file\npath = .\npath = /dev/null\n" +
			"path = " + strings.Repeat("n", 300) + "\n[user]\nname = Ann\n",
	})
	f.check(errors.Join(unix.Mkfifo(f.path("home/fifo"), 0o644), os.Symlink("loop", f.path("home/loop"))))
	f.want(map[string]string{"user.name": "Ann"})
}

func TestLackOfDescriptorsIsAnError(t *testing.T) {
	f := newFixture(t, map[string]string{"home/.gitconfig": "[user]\nname = Ann\n"})
	p, rules := f.load()
	// The limit is the whole process's, so no test in this package runs in parallel.
	var limit unix.Rlimit
	f.check(unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	f.check(unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 0, Max: limit.Max}))
	files, err := Read(p, rules)
	f.check(unix.Setrlimit(unix.RLIMIT_NOFILE, &limit))
	if !errors.Is(err, unix.EMFILE) || files != nil {
		t.Errorf("got %q, %v", files, err)
	}
	f.want(map[string]string{"user.name": "Ann"})
}
