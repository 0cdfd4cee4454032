package authz

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/testenv"
)

func newEvaluator(t *testing.T, config string) (*testenv.Env, *Evaluator) {
	env := testenv.New(t, config)
	return env, New(auth.NewTokenStore(env.Policy.Config, env.Recorder, env.Logger, env.Now))
}

func holder(env *testenv.Env, permissions ...auth.Permission) *auth.Principal {
	return &auth.Principal{ID: "ann", Permissions: permissions, Policy: env.Policy, IsToken: true}
}

func mkdir(t *testing.T, name string) string {
	path := filepath.Join(t.TempDir(), name)
	testenv.Check(t, os.Mkdir(path, 0o700))
	return path
}

func TestEvaluate(t *testing.T) {
	env, e := newEvaluator(t, `
limits: {max_timeout: 1h}
commands: {write: [touch], unlisted: allow}
network: {allow: [ok.test], deny: [never.test]}`)
	outside, masked, anothers := mkdir(t, "data"), mkdir(t, ".ssh"), mkdir(t, "ben")
	_, err := e.tokens.Create(t.Context(), auth.Token{Permissions: []auth.Permission{auth.Read}, Workspace: anothers})
	testenv.Check(t, err)
	writer, reader := holder(env, auth.Read, auth.Write), holder(env, auth.Read)
	granted := policy.Grants{Hosts: []string{"granted.test"}}
	shell := Command{Script: "bash"}
	started, err := e.Evaluate(t.Context(), writer, granted, shell)
	testenv.Check(t, err)

	for _, row := range []struct {
		principal *auth.Principal
		subject   Subject
		want      policy.Action
	}{
		{writer, Command{Script: "touch file"}, policy.Allow},
		{writer, Command{Script: "touch file", ReadOnly: true}, policy.Deny},
		{reader, Command{Argv: []string{"touch", "file"}}, policy.Deny},
		{writer, Command{Script: "git reset --hard"}, policy.Ask},
		{writer, Command{Script: "true", Timeout: time.Hour}, policy.Allow},
		{writer, Command{Script: "true", Timeout: 2 * time.Hour}, policy.Deny},
		{writer, Command{Script: "true", Timeout: -1}, policy.Deny},
		{writer, Command{Script: "true", Dir: outside}, policy.Ask},
		{writer, Command{Script: "true", Dir: masked}, policy.Deny},
		{writer, Command{Script: "true", Dir: anothers}, policy.Deny},
		{writer, Command{Script: "true", Dir: filepath.Dir(anothers)}, policy.Deny},

		{reader, FileAccess{Tool: "read_file", Path: "file"}, policy.Allow},
		{reader, FileAccess{Tool: "write_file", Path: "file", Writes: true}, policy.Deny},
		{writer, FileAccess{Tool: "read_file", Path: "a\x00b"}, policy.Deny},
		{writer, FileAccess{Tool: "read_file", Path: outside + "/file"}, policy.Ask},
		{writer, FileAccess{Tool: "read_file", Path: masked + "/id_rsa"}, policy.Deny},

		{writer, Grant{About: policy.AboutDirectory, Name: outside}, policy.Ask},
		{writer, Grant{About: policy.AboutDirectory, Name: masked}, policy.Deny},
		{writer, Grant{About: policy.AboutClass, Name: "root"}, policy.Deny},
		{reader, Grant{About: policy.AboutClass, Name: "write"}, policy.Deny},
		{writer, Grant{About: policy.AboutHost, Name: "ok.test"}, policy.Allow},
		{writer, Grant{About: policy.AboutHost, Name: "granted.test"}, policy.Allow},
		{writer, Grant{About: policy.AboutHost, Name: "ok.test:22"}, policy.Ask},
		{writer, Grant{About: policy.AboutHost, Name: "never.test"}, policy.Deny},
		{writer, Grant{About: policy.AboutHost, Name: "*"}, policy.Deny},

		{writer, JobInput{Command: shell, Started: started, Text: "if true; then\r"}, policy.Allow},
		{writer, JobInput{Command: shell, Started: started, Text: "git reset --hard\r"}, policy.Ask},
		{writer, JobInput{Command: shell, Started: started, Text: "git reset --hard\n#\x00\n"}, policy.Ask},
		{writer, JobInput{Command: shell, Started: started, Text: "echo \xff\n"}, policy.Ask},
		{writer, JobInput{Command: Command{Script: "cat"}, Started: started, Text: "\x00\xff"}, policy.Allow},

		{writer, Apply{}, policy.Ask},
		{reader, Apply{}, policy.Deny},
	} {
		d, err := e.Evaluate(t.Context(), row.principal, granted, row.subject)
		if err != nil || d.Action != row.want || d.Action == policy.Deny && d.Needs != nil {
			t.Errorf("%s, %#v: got %s (%s) with the needs %v, %v; want %s",
				row.principal.Permissions, row.subject, d.Action, d.Reason, d.Needs, err, row.want)
		}
	}
}

func TestNoDirectoryIsGrantedWhileATokenCannotBeRead(t *testing.T) {
	env, e := newEvaluator(t, "security: {directory_mode: auto}")
	subject := Command{Script: "true", Dir: mkdir(t, "data")}
	if d, err := e.Evaluate(t.Context(), holder(env, auth.Read), policy.Grants{}, subject); d.Action != policy.Allow {
		t.Fatalf("the control gave %+v, %v", d, err)
	}
	testenv.Check(t, os.WriteFile(env.State("tokens", "stray.json"), nil, 0o600))
	d, err := e.Evaluate(t.Context(), holder(env, auth.Read), policy.Grants{}, subject)
	if !failure.Is(err, failure.Storage) {
		t.Errorf("got %+v, %v", d, err)
	}
}

func TestOnlyALargeCommandWaitsItsTurnAndNotForEver(t *testing.T) {
	env, e := newEvaluator(t, "")
	testenv.Check(t, e.vetSlot.Acquire(t.Context(), 1))
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	for script, want := range map[string]error{"true": nil, strings.Repeat(":;", largeText): context.DeadlineExceeded} {
		_, err := e.Evaluate(ctx, holder(env, auth.Read), policy.Grants{}, Command{Script: script})
		if !errors.Is(err, want) {
			t.Errorf("%d bytes: got %v, want %v", len(script), err, want)
		}
	}
}
