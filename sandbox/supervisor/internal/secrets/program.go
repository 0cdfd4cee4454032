package secrets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/recorder"
)

// runProgram runs a secret's command on the host, in the root directory and with no terminal, and returns its output.
func (s *Store) runProgram(secret policy.Secret, origin policy.SecretOrigin) (string, error) {
	argv, timeout := secret.From.Command, cmp.Or(time.Duration(secret.From.Timeout), defaultTimeout)
	ctx, cancel := context.WithTimeout(s.lifetime, timeout)
	defer cancel()
	stdout, stderr := &head{room: 2 * maxValue}, &head{room: recorder.MaxLine}
	cmd := exec.CommandContext(ctx, origin.Program, argv[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = "/", origin.Env, stdout, stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	// A daemon that the program starts, such as gpg-agent, may keep the pipes open.
	cmd.WaitDelay = 200 * time.Millisecond

	// The kernel sends Pdeathsig when the thread that forked ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := cmd.Run()
	switch {
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return stdout.text.String(), nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return "", fmt.Errorf("%s did not finish within %v (from.timeout)", argv[0], timeout)
	}
	// The error goes to the caller, who may not be the operator. What the program says is for the operator alone.
	if said := strings.TrimSpace(stderr.text.String()); said != "" {
		s.opts.Logger.Warn("a secret's command failed", "secret", secret.Name, "stderr", said)
	}
	return "", fmt.Errorf("%s failed: %w", argv[0], err)
}

// A head keeps the start of what is written to it.
type head struct {
	text strings.Builder
	room int
}

func (h *head) Write(p []byte) (int, error) {
	h.text.Write(p[:min(len(p), h.room-h.text.Len())])
	return len(p), nil
}
