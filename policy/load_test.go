package policy

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/cordon/cordon/policy/internal/configfile"
	"github.com/cordon/cordon/profiles"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A site is a temporary directory with a home and a workspace in it.
type site struct {
	t   *testing.T
	dir string
}

func newSite(t *testing.T) site {
	t.Helper()
	s := site{t, t.TempDir()}
	s.mkdir("home")
	t.Chdir(s.mkdir("ws"))
	return s
}

func (s site) mkdir(rel string) string {
	path := filepath.Join(s.dir, rel)
	check(s.t, os.MkdirAll(path, 0o755))
	return path
}

func (s site) write(rel, text string) string {
	path := filepath.Join(s.mkdir(filepath.Dir(rel)), filepath.Base(rel))
	check(s.t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func (s site) load(config string, opts Options) (*Policy, error) {
	opts.ConfigFile = s.write("named.yaml", config)
	opts.Environ = append([]string{"HOME=" + s.dir + "/home"}, opts.Environ...)
	return Load(opts)
}

func (s site) policy(config string, opts Options) *Policy {
	s.t.Helper()
	p, err := s.load(config, opts)
	check(s.t, err)
	return p
}

func TestProfiles(t *testing.T) {
	type row struct {
		writable         bool
		unlisted, review Action
		required         bool
		mode             string
	}
	want := map[string]row{
		"workspace": {true, Allow, Ask, false, "approval"},
		"readonly":  {false, Allow, Ask, false, "approval"},
		"strict":    {true, Deny, Ask, true, "approval"},
		"ci":        {true, Allow, Allow, true, "strict"},
	}
	s := newSite(t)
	for _, name := range profiles.Names() {
		p := s.policy("", Options{Profile: name})
		c := p.Config
		if got := (row{p.CanWrite(p.Workspace), c.Commands.Unlisted, c.Vet.Review, p.RequireCgroup, c.Security.DirectoryMode}); got != want[name] || p.Warnings != nil {
			t.Errorf("%s: %+v, %q", name, got, p.Warnings)
		}
	}
}

func TestLayers(t *testing.T) {
	s := newSite(t)
	s.write("ws/cordon.yaml", "not: read")
	s.write("ws/.env", "CORDON_PROFILE=ci")
	s.write("home/.config/cordon/config.yaml", "profile: strict\nlimits: {pids: 1, cpus: 1, memory: 1G, timeout: 1}\ncommands: {read: [a], blocked: [x]}")
	c := s.policy("limits: {cpus: 2, memory: 2G, timeout: 2}\ncommands: {read: [b], blocked: [y]}", Options{
		Environ: []string{"CORDON_LIMITS_MEMORY=3G", "CORDON_LIMITS_TIMEOUT=3", "CORDON_COMMANDS_READ=c, d"},
		Timeout: Duration(4 * time.Second),
	}).Config
	if l := c.Limits; c.Profile != "strict" || l.Pids != 1 || l.CPUs != 2 || l.Memory != 3<<30 || l.Timeout != Duration(4*time.Second) || l.Enforce != "required" {
		t.Errorf("%+v", l)
	}
	if !slices.Equal(c.Commands.Read, []string{"b", "c", "d"}) || !slices.Equal(c.Commands.Blocked, []string{"x", "y"}) {
		t.Errorf("%+v", c.Commands)
	}
}

func TestAListWithNoProfileRefusesTheRest(t *testing.T) {
	s := newSite(t)
	for config, want := range map[string]Action{
		"commands: {read: [ls]}": Deny, "commands: {blocked: [ls]}": Allow,
		"profile: workspace\ncommands: {read: [ls]}": Allow, "commands: {write: [cp], unlisted: ask}": Ask,
	} {
		if got := s.policy(config, Options{}).Config.Commands.Unlisted; got != want {
			t.Errorf("%q: %s", config, got)
		}
	}
}

func TestWhenACgroupIsRequired(t *testing.T) {
	s := newSite(t)
	const lenient = "limits: {memory: 1G, enforce: best_effort}"
	if !s.policy("limits: {memory: 1G}", Options{}).RequireCgroup || s.policy(lenient, Options{}).RequireCgroup || !s.policy(lenient, Options{Pids: 9}).RequireCgroup {
		t.Error("a named limit needs a cgroup, unless the file that names it settles for best_effort")
	}
}

func TestConfigAsPeopleSaveIt(t *testing.T) {
	const (
		asYAML = "profile: readonly\nlimits:\n  memory: 256M\n  timeout: 90s\nenvironment:\n  set:\n    URL: http://a/*b*/\n"
		asJSON = "// top\n{\n\t\"profile\":\t\"readonly\", // why\n\t/* more\n*/\"limits\": {\"memory\": 268435456, \"timeout\": 90},\n" +
			"\t\"environment\": {\"set\": {\"URL\": \"http:\\/\\/a/*b*/\"}},\n}\n"
	)
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(asJSON)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	s := newSite(t)
	want := s.policy(asYAML, Options{}).Hash()
	for _, variant := range []string{
		asJSON, string(wide), "\ufeff" + asYAML, "\ufeff" + asJSON, "---\n" + asYAML + "---\n", "version: 1\n" + asYAML + "commands:\n",
		strings.ReplaceAll(asYAML, "\n", "\r\n"), strings.ReplaceAll(asJSON, "\n", "\r\n"),
		strings.NewReplacer("readonly", "Read-Only", "256M", "256 MiB", "90s", "1m30s").Replace(asYAML),
		"{profile: readonly, limits: {memory: 0.25g, timeout: 90}, environment: {set: {URL: http://a/*b*/}}}",
	} {
		if p, err := s.load(variant, Options{}); err != nil || p.Hash() != want {
			t.Errorf("%q reads differently (%v)", variant, err)
		}
	}
}

func TestJSONEscapes(t *testing.T) {
	if got := newSite(t).policy(`{"server": {"name": "\u00e9\ud83d\ude00\\ud83d\""}}`, Options{}).Config.Server.Name; got != `é😀\ud83d"` {
		t.Errorf("got %q", got)
	}
}

func TestConfigMistakes(t *testing.T) {
	s := newSite(t)
	for config, want := range map[string]string{
		"\nprofil: ci":                                    `:2: unknown key "profil"; did you mean "profile"?`,
		"profile:\n":                                      `:1: profile: "" is not one of`,
		"memory: 1G":                                      `did you mean "limits.memory"?`,
		"limits:\n  colour: red":                          `:2: unknown key "limits.colour"; the keys here are enforce, memory`,
		"{\n// note\n\"limits\": {\"pid\": 1}}":           `:3: unknown key "limits.pid"`,
		"limits:\n  pids: many":                           `:2: limits.pids: "many" is not a whole number`,
		"limits: {cpus: NaN}":                             "is not a number",
		"limits: {memory: 0.1}":                           "is not a size",
		"limits: {timeout: -1s}":                          "is not a duration",
		"limits: {tmp_size: 0}":                           ":1: limits.tmp_size: it must be more than 0",
		"limits: 5":                                       "limits must be a section",
		"commands: {blocked: rm}":                         "commands.blocked must be a list",
		"commands: {blocked: [[rm]]}":                     "must be a single value",
		"profile: ci\nprofile: strict":                    `:2: "profile" was already set on line 1`,
		"profile: ci\n---\nprofile: strict":               "a second document",
		"limits:\n\tpids: 1":                              "not tabs",
		"- a":                                             "the file must be a section",
		"version: 2\nfuture: key":                         "upgrade cordon",
		"state_dir: state":                                "not an absolute path",
		"filesystem: {read_only: [data]}":                 "not an absolute path",
		"vet:\n  rules:\n    - {id: A.B, programm: x}":    `:3: unknown key "vet.rules.programm"; did you mean "vet.rules.program"?`,
		"vet: {allow: [{rule: NO.SUCH, command: ls}]}":    "NO.SUCH",
		"security: {whitelisted_directories: [/missing]}": "none of them exists",
		"security: {whitelisted_directories: [/]}":        "cannot be mounted",
		strings.Repeat("#", 1<<20+1):                      "larger than 1 MiB",
	} {
		if _, err := s.load(config, Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %q", config, err, want)
		}
	}
	if _, err := s.load("", Options{Environ: []string{"CORDON_LIMITS_PIDS=x"}}); err == nil || !strings.HasPrefix(err.Error(), "CORDON_LIMITS_PIDS: ") {
		t.Errorf("a bad variable: %v", err)
	}
}

func TestWorkspaceAndWhitelist(t *testing.T) {
	s := newSite(t)
	listed, data := s.mkdir("home/listed"), s.mkdir("data")
	const config = "security: {whitelisted_directories: [~/absent, ~/list*]}\nfilesystem: {read_only: [$DATA]}"
	opts := Options{Environ: []string{"DATA=" + data}}

	p := s.policy(config, opts)
	dir, err := p.CurrentDir()
	if p.Workspace != listed || p.CanWrite(s.dir+"/ws") || dir != s.dir+"/ws" || err != nil || len(p.Warnings) != 1 {
		t.Errorf("from outside the whitelist: %s, %s (%v), %q", p.Workspace, dir, err, p.Warnings)
	}
	if m, _ := p.mountOf(data); m != (Mount{Path: data, AsOwner: true}) || p.CanWrite(listed+"-not") {
		t.Errorf("%+v", p.Mounts)
	}

	// A desktop client starts its servers in the root.
	t.Chdir("/")
	if _, err := s.policy(config, opts).CurrentDir(); err == nil {
		t.Error("run would start in the root")
	}
	t.Chdir(s.mkdir("home/listed/project"))
	if p := s.policy(config, opts); p.Workspace != listed+"/project" {
		t.Errorf("from inside: %s", p.Workspace)
	}
}

func TestOwnFilesAreNeverMounted(t *testing.T) {
	s := newSite(t)
	if _, err := s.load("", Options{Writable: []string{s.mkdir("home/.local/state/cordon/homes")}}); err == nil || !strings.Contains(err.Error(), "cordon's own") {
		t.Errorf("got %v", err)
	}
	// The user's configuration is a symlink into the workspace, as with a repository of dotfiles.
	real := s.write("ws/dotfiles/cordon.yaml", "")
	check(t, os.Symlink(real, s.mkdir("home/.config/cordon")+"/config.yaml"))
	if p := s.policy("", Options{}); !slices.Contains(p.Hidden, real) {
		t.Errorf("hidden: %q", p.Hidden)
	}
	check(t, os.Symlink(s.mkdir("elsewhere"), s.dir+"/ws/state"))
	if _, err := s.load("state_dir: "+s.dir+"/ws/state", Options{}); err == nil || !strings.Contains(err.Error(), "symbolic link") {
		t.Errorf("a command could point the state elsewhere; got %v", err)
	}
}

func TestToolchainsAndEnvironment(t *testing.T) {
	s := newSite(t)
	s.write("home/.cargo/credentials.toml", "")
	bin := s.mkdir("home/.cargo/bin")
	p := s.policy("environment: {allow: ['APP_*', 'C*'], set: {MODE: test}}", Options{
		Env:     []string{"NAMED", "GIVEN=a=b"},
		Environ: []string{"JAVA_HOME=" + s.dir, "GOMODCACHE=" + s.mkdir("ws/.cache"), "SECRET=1", "APP_A=1", "NAMED=1", "CORDON_TOKEN=1"},
	})
	_, credentials := p.mountOf(s.dir + "/home/.cargo/credentials.toml")
	if m, _ := p.mountOf(bin); m != (Mount{Path: bin, AsOwner: true}) || credentials || !p.CanWrite(s.dir+"/ws/.cache") {
		t.Errorf("%+v", p.Mounts)
	}
	for variable, want := range map[string]bool{"APP_A=1": true, "NAMED=1": true, "GIVEN=a=b": true, "MODE=test": true, "SECRET=1": false, "CORDON_TOKEN=1": false} {
		if slices.Contains(p.Env, variable) != want {
			t.Errorf("%s in %q", variable, p.Env)
		}
	}
}

// Every key must count in the hash, or a record could not show which policy was in force.
func TestEveryKeyChangesTheHash(t *testing.T) {
	for _, f := range (&Config{}).root().keys() {
		// omitzero leaves a key out only while it is not set.
		if tag := strings.TrimSuffix(f.tag.Get("json"), ",omitzero"); tag == "-" || strings.Contains(tag, ",") {
			t.Errorf("%s is left out", f.key)
		}
	}
	s := newSite(t)
	if plain := s.policy("", Options{}).Hash(); plain == s.policy("commands: {blocked: [x]}", Options{}).Hash() ||
		plain == s.policy("limits: {hidden: true}", Options{}).Hash() ||
		plain == s.policy("", Options{User: "54321"}).Hash() ||
		plain == s.policy("", Options{ReadOnly: []string{s.mkdir("more")}}).Hash() {
		t.Error("different policies share a hash")
	}
}

func FuzzConfig(f *testing.F) {
	for _, seed := range []string{
		"profile: ci\nlimits: {memory: 50%, timeout: 1h}\nvet: {rules: [&r {id: A.B, args: [a]}, *r], severity: {A: low}}",
		"\ufeff// c\r\n{\"a\": \"\\\"//\", /* c */ \"b\":\t[1,true]//x\n}", "\xff\xfea\x00:\x00", "&a {limits: *a}",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		root, err := configfile.Parse("file", data)
		if err == nil {
			err = (&Config{origins: map[string][]origin{}}).mergeFile(file{name: "file", root: root})
		}
		if err != nil && !strings.HasPrefix(err.Error(), "file") {
			t.Errorf("the error does not name the file: %v", err)
		}
	})
}
