package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
	"github.com/cordon/cordon/test/internal/images"
)

// A move to another filesystem executes mv, which in an image can be any program. That program must have no more
// standing than a command. In a helper's Landlock domain it could signal helpers, and no command could trace it.
func TestSandboxAPIMovesAsAnOrdinaryJob(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	const mv = `#!/bin/bash
		echo $$ >/tmp/pid; until [ -e /tmp/done ] || ((SECONDS > 20)); do sleep 0.02; done`
	image := bashImage(t, images.File("bin/mv", 0o755, mv)).Layout(t, f.Path("image"))
	f.Configure(fmt.Sprintf("server: {templates: {base: '%s'}}", image))
	token := f.CreateToken()
	sb := newAPISandbox(f.ServeHTTP("--sandbox-api"), token)
	runInAPISandbox(t, sb, "touch /tmp/file").Want(t, 0)

	moved := make(chan error, 1)
	go func() {
		const request = `{"source": "/tmp/file", "destination": "/moved"}`
		response, err := sb.Send("POST", "/filesystem.Filesystem/Move", "application/json", strings.NewReader(request))
		if err == nil {
			err = response.Body.Close()
		}
		moved <- err
	}()
	const inspect = `until [ -s /tmp/pid ] || ((SECONDS > 20)); do sleep 0.02; done
		readlink /proc/$(cat /tmp/pid)/cwd && echo reached; touch /tmp/done`
	runInAPISandbox(t, sb, inspect).Want(t, 0, "reached")
	harness.Check(t, <-moved)
}
