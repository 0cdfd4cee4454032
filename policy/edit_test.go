package policy

import (
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cordon/cordon/policy/internal/configfile"
)

func (s site) options(name string) Options {
	return Options{ConfigFile: s.dir + "/" + name, Environ: []string{"HOME=" + s.dir + "/home", "CORDON_COMMANDS_BLOCKED=from-a-variable"}}
}

func (s site) read(name string) string {
	data, err := os.ReadFile(s.dir + "/" + name)
	check(s.t, err)
	return string(data)
}

func TestEditKeepsTheRestOfTheText(t *testing.T) {
	const head = "profile: ci # why\n"
	s := newSite(t)
	for before, after := range map[string]string{
		"": "profile: \"workspace\"\ncommands:\n  blocked: [\"b\"]\nlimits:\n  pids: 9\n",
		head + "\ncommands:\n  # é\n  blocked:\n  - a # one\n\nlimits:\n    pids: 1  # few":                                      head + "\ncommands:\n  # é\n  blocked:\n  - a # one\n  - \"b\"\n\nlimits:\n    pids: 9  # few\n",
		head + "commands: {blocked: ['é''', a]}\nlimits:\n  # none\n":                                                            head + "commands: {blocked: ['é''', a, \"b\"]}\nlimits:\n  pids: 9\n  # none\n",
		head + "commands:\n  blocked: []\nlimits:\n  cpus: 1\n":                                                                  head + "commands:\n  blocked: [\"b\"]\nlimits:\n  pids: 9\n  cpus: 1\n",
		head + "commands:\n  blocked: [b]\nlimits:\n  pids:\n":                                                                   head + "commands:\n  blocked: [b]\nlimits:\n  pids: 9\n",
		"\ufeff{ // é\r\n\t\"profile\": \"ci\",\r\n\t/* é */ \"commands\": {\"blocked\": [\r\n\t\t\"a\" // one\r\n\t]}\r\n}\r\n": "\ufeff{\r\n\t\"limits\": {\"pids\": 9}, // é\r\n\t\"profile\": \"ci\",\r\n\t/* é */ \"commands\": {\"blocked\": [\r\n\t\t\"a\",\r\n\t\t\"b\" // one\r\n\t]}\r\n}\r\n",
	} {
		s.write("c.yaml", before)
		check(t, Add(s.options("c.yaml"), "commands.blocked", "b"))
		check(t, Set(s.options("c.yaml"), "limits.pids", "9"))
		if got := s.read("c.yaml"); got != after {
			t.Errorf("%q\n got %q\nwant %q", before, got, after)
		}
	}
}

func TestEditChangesNothingElseInThePolicy(t *testing.T) {
	s := newSite(t)
	for before, unlisted := range map[string]Action{"": Allow, "commands: {write: [cp]}": Deny, "profile: strict": Deny} {
		s.write("c.yaml", before)
		old, err := LoadConfig(s.options("c.yaml"))
		check(t, err)
		check(t, Add(s.options("c.yaml"), "commands.read", "zz"))
		now, err := LoadConfig(s.options("c.yaml"))
		check(t, err)
		if now.Commands.Unlisted != unlisted || !slices.Equal(now.Commands.Read, append(old.Commands.Read, "zz")) {
			t.Errorf("%q became %q", before, s.read("c.yaml"))
		}
	}
}

func TestEditRefusesAndLosesNothing(t *testing.T) {
	s := newSite(t)
	const before = "profile: ci\nlimits:\n  pids: &n 5\n"
	s.write("c.yaml", before)
	for want, err := range map[string]error{
		`did you mean "limits.memory"`: Set(s.options("c.yaml"), "limits.memroy", "1G"),
		"not a size":                   Set(s.options("c.yaml"), "limits.memory", "lots"),
		"would not load":               Add(s.options("c.yaml"), "commands.dangerous_patterns", "("),
		"is a list":                    Set(s.options("c.yaml"), "commands.read", "ls"),
		"edit it by hand":              Set(s.options("c.yaml"), "limits.pids", "6"),
	} {
		if err == nil || !strings.Contains(err.Error(), want) || s.read("c.yaml") != before {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestConcurrentEditsThroughASymlink(t *testing.T) {
	s := newSite(t)
	check(t, os.Chmod(s.write("real.yaml", ""), 0o640))
	check(t, os.Symlink("real.yaml", s.dir+"/link.yaml"))
	var all sync.WaitGroup
	for _, name := range strings.Fields("a b c d e f") {
		all.Go(func() {
			if err := Add(s.options("link.yaml"), "commands.blocked", name); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	if info, err := os.Stat(s.dir + "/real.yaml"); err != nil || info.Mode() != 0o640 || strings.Count(s.read("real.yaml"), ",") != 5 {
		t.Errorf("%v: %q", info.Mode(), s.read("real.yaml"))
	}
}

func FuzzEdit(f *testing.F) {
	f.Add([]byte("# c\ncommands:\n  blocked:\n    - 'a'\n"))
	f.Add([]byte("{\"commands\": {\"blocked\": [\"a\"]}} // c"))
	f.Fuzz(func(t *testing.T, data []byte) {
		opts := Options{ConfigFile: "/nonexistent/c.yaml", Environ: []string{"HOME=/nonexistent"}}
		c, err := newConfig(opts)
		check(t, err)
		edited, err := c.editText(data, configfile.Change{Key: "commands.blocked", Values: []string{`"added"`}, IsList: true})
		if err == nil && !strings.Contains(string(edited), "added") {
			t.Errorf("%q became %q", data, edited)
		}
	})
}

func TestLegacyVariables(t *testing.T) {
	s := newSite(t)
	a, b := s.mkdir("a"), s.mkdir("home/b")
	p := s.policy("commands: {read: [ls], dangerous_patterns: [one]}", Options{Environ: []string{
		"CMD_LINE_MCP_CONFIG=" + s.write("old.json", `{"commands": {"dangerous_patterns": ["zero"]}, "output": {"max_size": 5}}`),
		"CMD_LINE_MCP_SECURITY_WHITELISTED_DIRECTORIES=" + a + ",~/b", "CMD_LINE_MCP_DANGEROUS_PATTERNS=two",
		"CMD_LINE_MCP_COMMANDS_READ=jq", "CMD_LINE_TOOL_COMMANDS_READ=awk/cut, tr", "CMD_LINE_TOOL_SESSION_TIMEOUT=90",
		"CMD_LINE_TOOL_LOG_LEVEL=WARNING", "CMD_LINE_MCP_SECURITY_AUTO_APPROVE_DIRECTORIES_IN_DESKTOP_MODE=Yes",
	}})
	c := p.Config
	if !slices.Equal(p.Whitelist(), []string{a, b}) || !slices.Equal(c.Commands.DangerousPatterns, []string{"zero", "one", "two"}) ||
		!slices.Equal(c.Commands.Read, []string{"ls", "jq", "awk", "cut", "tr"}) || c.Security.SessionTimeout.String() != "1m30s" ||
		c.Server.LogLevel != "warning" || c.Security.DirectoryMode != "auto" || c.Output.MaxSize != 5 {
		t.Errorf("%q\n%+v", p.Whitelist(), c)
	}

	p = s.policy("profile: ci", Options{Environ: []string{"FRIDAY_MCP_WORKSPACE_ROOT=~/b", "FRIDAY_MCP_ALLOW_EXTERNAL_PATHS=TRUE", "FRIDAY_MCP_DEFAULT_COMMAND_TIMEOUT=30"}})
	if p.Workspace != b || p.Config.Security.DirectoryMode != "approval" || len(p.Warnings) != 1 || p.Config.Limits.CallTimeout.String() != "30s" {
		t.Errorf("%+v", p)
	}
}
