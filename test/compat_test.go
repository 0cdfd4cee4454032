package test

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cordon/cordon/sandbox/audit"
)

// The tools that cordon replaces: their calls keep working, and their weaknesses do not.

// cmdLineMCP serves a configuration in that tool's format, with every one of its keys.
func (f *fixture) cmdLineMCP() *client {
	return f.serve("--config", f.write("config.json", `{
	"server": {"name": "cmd-line-mcp", "version": "0.6.0", "description": "Commands.", "log_level": "INFO"},
	"security": {
		"session_timeout": 3600, "max_output_size": 102400, "allow_user_confirmation": true, "require_session_id": false,
		"allow_command_separators": true, "whitelisted_directories": ["`+f.workspace+`"], "auto_approve_directories_in_desktop_mode": false
	},
	"commands": {
		"read": ["ls", "cat", "grep", "find", "env", "sort", "seq", "which", "probe", "sleep"], "write": ["touch", "cp", "awk"], "system": ["ps", "xargs"],
		"blocked": ["bash", "sh", "perl", "eval", "."], "dangerous_patterns": ["sed.*s([/|]).*\\1.*\\1e"]
	},
	"output": {"max_size": 1000, "format": "text"}
}`))
}

func TestCmdLineMCPCalls(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	f.write("ws/file", "a|b\n")
	outside := f.write("outside/file", "there")
	f.env = append(f.env, "DEPLOY_TOKEN=hunter2")
	c := f.cmdLineMCP()
	execute := func(command string, texts ...string) outcome {
		t.Helper()
		return c.raw("execute_command", `{"command": %q, "session_id": null}`, command).want(t, 0, texts...)
	}
	const refused = `{"success":false,"output":"","error":"`

	execute("cat file", `{"success":true,"output":"a|b\n","error":"","exit_code":0,"command_type":"read"`)
	execute("cd . && grep 'a|b' file 2>&1; which ls", `"success":true`)
	execute("grep none file", `"success":false`, `"exit_code":1`)
	execute("seq 5000", `5000\n\n... [output truncated]"`)
	if o := execute("env; cat", `"success":true`); strings.Contains(o.stdout, "hunter2") {
		t.Error("the command has the server's secrets")
	}
	for command, cause := range map[string]string{
		"": "empty", "ls\nperl -v": "forbids", "ls | sort; make": "no command list", "ls & perl -v": "forbids", "env make": "no command list",
		"find . -exec make {} +": "no command list", "ls | xargs make": "no command list", "ls $(make)": "no command list",
		`awk 'BEGIN { system("perl -v") }'`: "forbids", "sed s/a/b/e": "dangerous pattern",
	} {
		if o := execute(command, refused, cause); strings.Contains(o.stdout, "exit_code") {
			t.Errorf("%q: %s", command, o.stdout)
		}
	}

	// Every path counts, not only one that is guessed.
	for _, command := range []string{"cat file " + outside, "sort < ../outside/file", "grep --file=" + outside + " file"} {
		execute(command, refused, `"requires_directory_approval":true`, `"directory":"`+f.path("outside")+`"`)
	}
	f.approveIn(c.raw("approve_directory", `{"directory": %q, "session_id": "claude_desktop_fixed_session", "remember": true}`, f.path("outside")))
	execute("cat "+outside, `"output":"there"`)

	// A read that writes is a write, and a write needs a person.
	for _, command := range []string{"touch made", "ls >made", "sort -o made file", "find . -name '*.tmp' -fprint made"} {
		execute(command, refused, `"requires_approval":true`, `"command_type":"write"`, `"session_id":"default"`)
	}
	c.raw("approve_command_type", `{"command_type": "root", "session_id": "default"}`).want(t, 0, `"success":false`)
	asked := c.raw("approve_command_type", `{"command_type": "write", "session_id": "default"}`).want(t, 0, `"success":false`)
	if execute("touch made", refused); f.exists("ws/made") {
		t.Error("the model approved itself")
	}
	f.approveIn(asked)
	execute("touch made", `"success":true`, `"command_type":"write"`)
	execute("ps", `"command_type":"system"`, `"requires_approval":true`)

	c.raw("execute_read_command", `{"command": "touch other"}`).want(t, 0, refused)
	c.raw("execute_read_command", `{"command": "probe read file , write file , chmod 600 file"}`).want(t, 0, `ok\nEROFS\nEROFS\n`)
	execute("probe write file", `ok\n`)

	c.raw("list_available_commands", `{}`).want(t, 0, `"system_commands":["ps","xargs"]`)
	c.raw("list_directories", `{"session_id": null}`).want(t, 0, `"whitelisted_directories":["`+f.workspace, `"session_approved_directories":["`+f.path("outside"))
	c.raw("get_command_help", `{}`).want(t, 0, `"pipe":"Supported"`, `"column_filtering"`, `"examples":[{"command"`)
	c.raw("get_configuration", `{}`).want(t, 0, `"session_timeout":3600`, `"dangerous_patterns_count":1`, `"full_command_lists":{"read":["ls"`, `"max_size":1000`)
}

func TestContainBlockedProgramInsideAScript(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		// The vetter cannot see into the file.
		f.write("ws/build.sh", `perl -e 'print "started\n"'; cp /usr/bin/perl /tmp/copy && echo copied`)
		f.cordon("run", "--", "sh", "build.sh").want(t, 0, "started\ncopied\n")
		f.configure("commands: {blocked: [perl]}")
		if o := f.cordon("run", "--yes", "--", "sh", "build.sh").want(t, 1, "Permission denied", "perl is in commands.blocked"); o.stdout != "" {
			t.Errorf("%+v", o)
		}
	})
}

func TestContainFileTools(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		canary := f.write("outside/canary", "secret")
		f.write("ws/vendor/file", "kept")
		check(t, os.Symlink(canary, f.path("ws/link")))
		c := f.serve("--config", f.write("ws/cordon.yaml", "# secret"), "--ro", "vendor")

		c.raw("write_file", `{"path": "new/file", "content": "é\n"}`).want(t, 0, `{"path":"`+f.path("ws/new/file")+`","bytes_written":3}`)
		c.raw("read_file", `{"path": "new/file"}`).want(t, 0, "1. é")
		c.raw("read_file", `{"path": "link"}`).want(t, 1, "no such file")
		c.raw("read_file", `{"path": "cordon.yaml"}`).want(t, 1, "permission denied")
		c.raw("read_file", `{"path": %q}`, canary).want(t, 1, "error 102", "outside the whitelist")
		c.raw("write_file", `{"path": "vendor/file", "content": ""}`).want(t, 1, "read-only")
		// As for a command, the link leads into the private /tmp.
		if c.raw("write_file", `{"path": "link", "content": "changed"}`); f.read("outside/canary") != "secret" {
			t.Error("a write went through a link to the host")
		}
	})
}

func TestFridayFileTools(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	f.write("ws/a/b/c/deep", "")
	f.write("ws/.hidden", "")
	script := f.write("ws/a/run.sh", "one\r\n\nthree\n"+strings.Repeat("more\n", 400))
	check(t, os.Chmod(script, 0o750))
	check(t, syscall.Mkfifo(f.path("ws/a/fifo"), 0o644))
	check(t, os.Truncate(f.write("ws/a/huge", ""), 1<<40))
	c := f.serve()
	exactly := func(o outcome, want string) {
		t.Helper()
		if o.stdout != want || o.status != 0 {
			t.Errorf("got %+v, want %q", o, want)
		}
	}

	exactly(c.raw("read_file", `{"path": "a/run.sh", "end_line": 3}`), "1. one\n2. \n3. three")
	exactly(c.raw("read_file", `{"path": "a/run.sh", "start_line": 403}`), "403. more")
	exactly(c.raw("read_file", `{"path": "a/run.sh", "start_line": 900}`), "")
	c.raw("read_file", `{"path": "a/run.sh", "start_line": 0}`).want(t, 1, "no range")
	c.raw("read_file", `{"path": "a/fifo"}`).want(t, 1, "not a regular file")
	c.raw("write_file", `{"path": "a/fifo", "content": ""}`).want(t, 1, "not a regular file")
	c.raw("read_file", `{"path": "a/huge"}`).want(t, 0, "cut at 256 KiB")

	exactly(c.raw("list_workspace", `{"max_depth": 1}`), `{"result":[".",".hidden","a"]}`)
	exactly(c.raw("list_workspace", `{"path": "a/b"}`), `{"result":["a/b","a/b/c","a/b/c/deep"]}`)
	exactly(c.raw("list_workspace", `{"max_depth": -1}`), `{"result":["."]}`)
	exactly(c.raw("list_workspace", `{"path": "missing"}`), `{"result":[]}`)

	// A reader that has the old file open goes on seeing all of it.
	old, err := os.Open(script)
	check(t, err)
	defer old.Close()
	c.raw("write_file", `{"path": "a/run.sh", "content": "", "overwrite": false}`).want(t, 1, "overwrite is off")
	c.raw("write_file", `{"path": "a/run.sh", "content": "hunter2"}`).want(t, 0)
	before, _ := old.Stat()
	if after, _ := os.Stat(script); before.Size() < 2000 || after.Mode() != 0o750 || c.output("cat a/run.sh; ls -A a") != "hunter2b\nfifo\nhuge\nrun.sh\n" {
		t.Errorf("the old file has %d bytes, and the new one the mode %v", before.Size(), after.Mode())
	}

	if !slices.ContainsFunc(f.records(), func(r audit.Record) bool { return r.Event == audit.Start && r.Command == "write_file a/run.sh" }) ||
		strings.Contains(f.read("state/audit.jsonl"), "three") {
		t.Error("the log is to name the files, and leave out their text")
	}
}

func TestConfigCommands(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	const file = "home/.config/cordon/config.yaml"
	f.cordon("config", "init").want(t, 0, f.path(file))
	f.cordon("config", "init").want(t, 104, "left as it is")
	comments := strings.Count(f.read(file), "#")

	f.cordon("--config", "command.read", "awk, jq").want(t, 0)
	f.cordon("--config", "directory.add", ".").want(t, 0)
	f.cordon("config", "set", "limits.timeout", "90").want(t, 0)
	f.cordon("config", "check").want(t, 0, "ok")
	f.env = append(f.env, "CMD_LINE_TOOL_COMMANDS_READ=cut")
	f.cordon("config", "show").want(t, 0, `commands.read: ["awk","jq","cut"]  # `+f.path(file)+":", ", CMD_LINE_TOOL_COMMANDS_READ\n",
		`commands.unlisted: "allow"  # profile workspace`, `limits.timeout: "1m30s"`, `security.whitelisted_directories: ["`+f.workspace+`"]`)
	if strings.Count(f.read(file), "#") != comments {
		t.Errorf("comments were lost:\n%s", f.read(file))
	}
	f.cordon("config", "check", f.write("bad.yaml", "\nlimit: {}")).want(t, 104, `bad.yaml:2: unknown key "limit"; did you mean "limits"?`)

	f.cordon("--audit", "disable").want(t, 0)
	f.cordon("run", "--", "echo", "unrecorded").want(t, 0, "audit log is off")
	f.cordon("--audit", "enable").want(t, 0)
	f.cordon("run", "--env", "DB=correct-horse", "-c", "echo $DB").want(t, 0, "correct-horse")
	if log := f.read("state/audit.jsonl"); len(f.events(audit.Config)) != 2 || strings.Contains(log, "unrecorded") || strings.Contains(log, "correct-horse") {
		t.Errorf("the log:\n%s", log)
	}

	f.cordon("config", "set", "audit.max_size", "1K").want(t, 0)
	f.cordon("run", "--", "true").want(t, 0)
	if f.cordon("audit", "verify").want(t, 0); !strings.Contains(f.read("state/audit.jsonl"), `"rotate"`) {
		t.Error("the log was not rotated")
	}
}
