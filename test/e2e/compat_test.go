package e2e

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/test/internal/harness"
)

// These tests cover the tools that cordon replaces. Their calls must keep working, without their weaknesses.

// cmdLineMCP starts a server with a configuration in cmd-line-mcp's format that sets every key of that format.
func cmdLineMCP(f *harness.Fixture) *harness.Client {
	return f.Serve("--config", f.Write("config.json", `{
	"server": {"name": "cmd-line-mcp", "version": "0.6.0", "description": "Commands.", "log_level": "INFO"},
	"security": {
		"session_timeout": 3600, "max_output_size": 102400,
		"allow_user_confirmation": true, "require_session_id": false,
		"allow_command_separators": true, "whitelisted_directories": ["`+f.Workspace+
		`"], "auto_approve_directories_in_desktop_mode": false
	},
	"commands": {
		"read": ["ls", "cat", "grep", "find", "env", "sort", "seq", "which", "probe", "sleep"],
		"write": ["touch", "cp", "awk"], "system": ["ps", "xargs"],
		"blocked": ["bash", "sh", "perl", "eval", "."], "dangerous_patterns": ["sed.*s([/|]).*\\1.*\\1e"]
	},
	"output": {"max_size": 1000, "format": "text"}
}`))
}

func TestCmdLineMCPCalls(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	f.Write("ws/file", "a|b\n")
	outside := f.Write("outside/file", "there")
	f.Env = append(f.Env, "DEPLOY_TOKEN=hunter2")
	c := cmdLineMCP(f)
	execute := func(command string, texts ...string) harness.Outcome {
		t.Helper()
		return c.CallJSON("execute_command", `{"command": %q, "session_id": null}`, command).Want(t, 0, texts...)
	}
	const refused = `{"success":false,"output":"","error":"`

	execute("cat file", `{"success":true,"output":"a|b\n","error":"","exit_code":0,"command_type":"read"`)
	execute("cd . && grep 'a|b' file 2>&1; which ls", `"success":true`)
	execute("grep none file", `"success":false`, `"exit_code":1`)
	execute("seq 5000", `5000\n\n... [output truncated]"`)
	if o := execute("env; cat", `"success":true`); strings.Contains(o.Stdout, "hunter2") {
		t.Error("the command has the server's secrets")
	}
	for command, cause := range map[string]string{
		"": "empty", "ls\nperl -v": "forbids", "ls | sort; make": "no command list", "ls & perl -v": "forbids",
		"env make":               "no command list",
		"find . -exec make {} +": "no command list", "ls | xargs make": "no command list",
		"ls $(make)":                        "no command list",
		`awk 'BEGIN { system("perl -v") }'`: "forbids", "sed s/a/b/e": "dangerous pattern",
	} {
		if o := execute(command, refused, cause); strings.Contains(o.Stdout, "exit_code") {
			t.Errorf("%q: %s", command, o.Stdout)
		}
	}

	// Every path in a command is checked, wherever it stands.
	for _, command := range []string{
		"cat file " + outside, "sort < ../outside/file", "grep --file=" + outside + " file",
	} {
		execute(command, refused, `"requires_directory_approval":true`, `"directory":"`+f.Path("outside")+`"`)
	}
	f.ApproveIn(c.CallJSON("approve_directory",
		`{"directory": %q, "session_id": "claude_desktop_fixed_session", "remember": true}`, f.Path("outside")))
	execute("cat "+outside, `"output":"there"`)

	// A command that is listed as reading needs approval when it writes.
	for _, command := range []string{
		"touch made", "ls >made", "sort -o made file", "find . -name '*.tmp' -fprint made",
	} {
		execute(command, refused, `"requires_approval":true`, `"command_type":"write"`, `"session_id":"default"`)
	}
	c.CallJSON("approve_command_type", `{"command_type": "root", "session_id": "default"}`).
		Want(t, 0, `"success":false`)
	asked := c.CallJSON("approve_command_type", `{"command_type": "write", "session_id": "default"}`).
		Want(t, 0, `"success":false`)
	execute("touch made", refused)
	if f.Exists("ws/made") {
		t.Error("the model approved itself")
	}
	f.ApproveIn(asked)
	execute("touch made", `"success":true`, `"command_type":"write"`)
	execute("ps", `"command_type":"system"`, `"requires_approval":true`)

	c.CallJSON("execute_read_command", `{"command": "touch other"}`).Want(t, 0, refused)
	c.CallJSON("execute_read_command", `{"command": "probe read file , write file , chmod 600 file"}`).
		Want(t, 0, `ok\nEROFS\nEROFS\n`)
	execute("probe write file", `ok\n`)

	c.CallJSON("list_available_commands", `{}`).Want(t, 0, `"system_commands":["ps","xargs"]`)
	c.CallJSON("list_directories", `{"session_id": null}`).
		Want(t, 0, `"whitelisted_directories":["`+f.Workspace, `"session_approved_directories":["`+f.Path("outside"))
	c.CallJSON("get_command_help", `{}`).
		Want(t, 0, `"pipe":"Supported"`, `"column_filtering"`, `"examples":[{"command"`)
	c.CallJSON("get_configuration", `{}`).Want(t, 0, `"session_timeout":3600`, `"dangerous_patterns_count":1`,
		`"full_command_lists":{"read":["ls"`, `"max_size":1000`)
}

func TestContainBlockedProgramInsideAScript(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		// The vetter does not read the script file, so the sandbox must contain what it does.
		f.Write("ws/build.sh", `perl -e 'print "started\n"'; cp /usr/bin/perl /tmp/copy && echo copied`)
		f.Cordon("run", "--", "sh", "build.sh").Want(t, 0, "started\ncopied\n")
		f.Configure("commands: {blocked: [perl]}")
		o := f.Cordon("run", "--yes", "--", "sh", "build.sh").
			Want(t, 1, "Permission denied", "perl is in commands.blocked")
		if o.Stdout != "" {
			t.Errorf("%+v", o)
		}
	})
}

func TestContainFileTools(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		canary := f.Write("outside/canary", "secret")
		f.Write("ws/vendor/file", "kept")
		harness.Check(t, os.Symlink(canary, f.Path("ws/link")))
		c := f.Serve("--config", f.Write("ws/cordon.yaml", "# secret"), "--ro", "vendor")

		c.CallJSON("write_file", `{"path": "new/file", "content": "é\n"}`).
			Want(t, 0, `{"path":"`+f.Path("ws/new/file")+`","bytes_written":3}`)
		c.CallJSON("read_file", `{"path": "new/file"}`).Want(t, 0, "1. é")
		c.CallJSON("read_file", `{"path": "link"}`).Want(t, 1, "no such file")
		c.CallJSON("read_file", `{"path": "cordon.yaml"}`).Want(t, 1, "permission denied")
		c.CallJSON("read_file", `{"path": %q}`, canary).Want(t, 1, "error 102", "outside the whitelist")
		c.CallJSON("write_file", `{"path": "vendor/file", "content": ""}`).Want(t, 1, "read-only")
		// The symlink resolves inside the sandbox, so the write lands in the private /tmp.
		c.CallJSON("write_file", `{"path": "link", "content": "changed"}`)
		if f.Read("outside/canary") != "secret" {
			t.Error("a write went through a symlink to the host")
		}
	})
}

func TestFridayFileTools(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	f.Write("ws/a/b/c/deep", "")
	f.Write("ws/.hidden", "")
	script := f.Write("ws/a/run.sh", "one\r\n\nthree\n"+strings.Repeat("more\n", 400))
	harness.Check(t, os.Chmod(script, 0o750))
	harness.Check(t, syscall.Mkfifo(f.Path("ws/a/fifo"), 0o644))
	harness.Check(t, os.Truncate(f.Write("ws/a/huge", strings.Repeat("text", 100000)), 1<<40))
	c := f.Serve()
	exactly := func(o harness.Outcome, want string) {
		t.Helper()
		if o.Stdout != want || o.Status != 0 {
			t.Errorf("got %+v, want %q", o, want)
		}
	}

	exactly(c.CallJSON("read_file", `{"path": "a/run.sh", "end_line": 3}`), "1. one\n2. \n3. three")
	exactly(c.CallJSON("read_file", `{"path": "a/run.sh", "start_line": 403}`), "403. more")
	exactly(c.CallJSON("read_file", `{"path": "a/run.sh", "start_line": 900}`), "")
	c.CallJSON("read_file", `{"path": "a/run.sh", "start_line": 0}`).Want(t, 1, "no range")
	c.CallJSON("read_file", `{"path": "a/fifo"}`).Want(t, 1, "not a regular file")
	c.CallJSON("write_file", `{"path": "a/fifo", "content": ""}`).Want(t, 1, "not a regular file")
	c.CallJSON("read_file", `{"path": "a/huge"}`).Want(t, 0, "cut at 256 KiB")

	exactly(c.CallJSON("list_workspace", `{"max_depth": 1}`), `{"result":[".",".hidden","a"]}`)
	exactly(c.CallJSON("list_workspace", `{"path": "a/b"}`), `{"result":["a/b","a/b/c","a/b/c/deep"]}`)
	exactly(c.CallJSON("list_workspace", `{"max_depth": -1}`), `{"result":["."]}`)
	exactly(c.CallJSON("list_workspace", `{"path": "missing"}`), `{"result":[]}`)

	// A reader that has the old file open goes on seeing all of it.
	old, err := os.Open(script)
	harness.Check(t, err)
	defer old.Close()
	c.CallJSON("write_file", `{"path": "a/run.sh", "content": "", "overwrite": false}`).Want(t, 1, "overwrite is off")
	c.CallJSON("write_file", `{"path": "a/run.sh", "content": "hunter2"}`).Want(t, 0)
	before, _ := old.Stat()
	after, _ := os.Stat(script)
	if before.Size() < 2000 || after.Mode() != 0o750 ||
		c.Output("cat a/run.sh; ls -A a") != "hunter2b\nfifo\nhuge\nrun.sh\n" {
		t.Errorf("the old file has %d bytes, and the new one the mode %v", before.Size(), after.Mode())
	}

	if !slices.ContainsFunc(f.Records(), func(r audit.Record) bool {
		return r.Event == audit.Start && r.Command == "write_file a/run.sh"
	}) ||
		strings.Contains(f.Read("state/audit.jsonl"), "three") {
		t.Error("the log is to name the files, and leave out their text")
	}
}

func TestConfigCommands(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	const file = "home/.config/cordon/config.yaml"
	f.Cordon("config", "init").Want(t, 0, f.Path(file))
	f.Cordon("config", "init").Want(t, 104, "left as it is")
	comments := strings.Count(f.Read(file), "#")

	f.Cordon("--config", "command.read", "awk, jq").Want(t, 0)
	f.Cordon("--config", "directory.add", ".").Want(t, 0)
	f.Cordon("config", "set", "limits.timeout", "90").Want(t, 0)
	f.Cordon("config", "check").Want(t, 0, "ok")
	f.Env = append(f.Env, "CMD_LINE_TOOL_COMMANDS_READ=cut")
	f.Cordon("config", "show").
		Want(t, 0, `commands.read: ["awk","jq","cut"]  # `+f.Path(file)+":", ", CMD_LINE_TOOL_COMMANDS_READ\n",
			`commands.unlisted: "allow"  # profile workspace`, `limits.timeout: "1m30s"`,
			`security.whitelisted_directories: ["`+f.Workspace+`"]`)
	if strings.Count(f.Read(file), "#") != comments {
		t.Errorf("comments were lost:\n%s", f.Read(file))
	}
	f.Cordon("config", "check", f.Write("bad.yaml", "\nlimit: {}")).
		Want(t, 104, `bad.yaml:2: unknown key "limit"; did you mean "limits"?`)

	f.Cordon("--audit", "disable").Want(t, 0)
	f.Cordon("run", "--", "echo", "unrecorded").Want(t, 0, "audit log is off")
	f.Cordon("--audit", "enable").Want(t, 0)
	f.Cordon("run", "--env", "DB=correct-horse", "-c", "echo $DB").Want(t, 0, "correct-horse")
	log := f.Read("state/audit.jsonl")
	if len(f.Events(audit.Config)) != 2 || strings.Contains(log, "unrecorded") ||
		strings.Contains(log, "correct-horse") {
		t.Errorf("the log:\n%s", log)
	}

	f.Cordon("config", "set", "audit.max_size", "1K").Want(t, 0)
	f.Cordon("run", "--", "true").Want(t, 0)
	f.Cordon("audit", "verify").Want(t, 0)
	if !strings.Contains(f.Read("state/audit.jsonl"), `"rotate"`) {
		t.Error("the log was not rotated")
	}
}
