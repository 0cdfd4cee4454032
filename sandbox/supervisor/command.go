package supervisor

import (
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/internal/fileop"
)

func (r *run) command(j *job, stdout, stderr *loan) sandbox.Command {
	tee := func(c *capture, w *loan) io.Writer {
		if j.output == nil {
			if pipe := asPipe(w.to); pipe != nil {
				return tap{c, pipe}
			}
			return io.MultiWriter(c, w)
		}
		return io.MultiWriter(c, j.output, w)
	}
	c := sandbox.Command{
		Args: r.request.Argv, Dir: r.result.Cwd, Env: append(slices.Clip(r.caller.policy.Env), "PWD="+r.result.Cwd),
		Stdin: r.request.Stdin, Stdout: tee(r.stdout, stdout), Limits: r.caller.limits(), KeepLeftovers: !r.request.NoJob,
	}
	if r.request.Input != "" {
		c.Stdin = strings.NewReader(r.request.Input)
	}
	if r.request.Background && c.Stdin == nil {
		c.Stdin = j.input
	} else {
		_ = j.input.add("", true) // it fails only on text
	}
	if !r.request.MergeOutput {
		c.Stderr = tee(r.stderr, stderr)
	}
	if r.request.Terminal != nil {
		if c.Terminal = new(*r.request.Terminal); c.Terminal.Resized == nil {
			j.sizes = make(chan WindowSize)
			c.Terminal.Resized = j.sizes
		}
		if !slices.ContainsFunc(c.Env, func(variable string) bool { return strings.HasPrefix(variable, "TERM=") }) {
			c.Env = append(c.Env, "TERM=xterm")
		}
	}
	switch {
	case r.file != nil:
		// This same program, whose runtime needs a few threads and some memory whatever the limits.
		c.Path, c.Args, c.Env = "/proc/self/exe", []string{"cordon", fileop.Argument}, []string{"GOMAXPROCS=1"}
		c.Limits = sandbox.Limits{Memory: 256 << 20, Pids: 32}
	case c.Args != nil:
		c.Path = c.Args[0]
	default:
		// Not by PATH, which may lead to a folder that commands can write to.
		c.Path, c.Args = "/bin/bash", bashArgs(r.request.Script)
	}
	return c
}

// bashArgs passes a script that is too long for one argument in several, which bash joins again.
func bashArgs(script string) []string {
	// The kernel's limit is 128 KiB with the final NUL.
	const maxArg = 128<<10 - 1
	if len(script) <= maxArg {
		return []string{"bash", "-c", "--", script}
	}
	var joined string
	var parts []string
	for part := range slices.Chunk([]byte(script), maxArg) {
		parts = append(parts, string(part))
		joined += "${" + strconv.Itoa(len(parts)) + "}"
	}
	return append([]string{"bash", "-c", `eval "set --; ` + joined + `"`, "bash"}, parts...)
}
