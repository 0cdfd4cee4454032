package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// A lab is the temporary directory, binary and servers of one benchmark run.
type lab struct {
	options
	ctx context.Context
	// dir contains the other paths. The workspace stays empty.
	dir, workspace, state, binary string
	env                           []string
	// stderr is a file, because a pipe would add a goroutine to every launch that is timed.
	stderr *os.File
	// user, if not nil, runs the lab's commands in place of the caller.
	user *syscall.Credential
	// stops end the servers of the row that is being measured.
	stops []func() error
	// calls counts the commands that cordon has run, to be compared with its log.
	calls int
}

func newLab(ctx context.Context, o options) (*lab, error) {
	dir, err := os.MkdirTemp("", "cordon-bench-")
	if err != nil {
		return nil, err
	}
	l := &lab{options: o, ctx: ctx, dir: dir}
	l.workspace, l.state, l.binary = l.path("empty"), l.path("state"), l.path("cordon")
	l.env = []string{"HOME=" + l.path("home"), "CORDON_STATE_DIR=" + l.state, "PATH=/usr/bin:/bin", "LANG=C"}
	l.stderr, err = os.OpenFile(l.path("stderr"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	err = errors.Join(err, os.Mkdir(l.workspace, 0o755), os.Mkdir(l.path("home"), 0o755))
	if err != nil {
		return nil, errors.Join(err, l.remove())
	}
	return l, nil
}

func (l *lab) path(parts ...string) string { return filepath.Join(l.dir, filepath.Join(parts...)) }

func (l *lab) remove() error {
	l.stderr.Close()
	return os.RemoveAll(l.dir)
}

func (l *lab) stopServers() (err error) {
	for _, stop := range l.stops {
		err = errors.Join(err, stop())
	}
	l.stops = nil
	return err
}

// installCordon builds the binary without symbols, as a release is built. It copies a given binary, so that no other
// process shares its pages and lowers its PSS.
func (l *lab) installCordon() error {
	if l.cordon == "" {
		_, err := l.goTool(l.source, "build", "-ldflags=-s", "-o", l.binary, "./cmd/cordon")
		return err
	}
	return copyFile(l.binary, l.cordon)
}

func copyFile(to, from string) error {
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, data, 0o755)
}

// goTool runs the go command for a step that is not timed. It keeps the caller's environment, to use the module cache.
func (l *lab) goTool(dir string, args ...string) (string, error) {
	cmd := l.command(dir, append([]string{"go"}, args...)...)
	cmd.Env = nil
	return l.output(cmd)
}

func (l *lab) command(dir string, argv ...string) *exec.Cmd {
	cmd := exec.CommandContext(l.ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, l.env, l.stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: l.user}
	// After an interrupt, cordon and runc get to remove their cgroups.
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

// cordonRun returns a "cordon run" command. The caller must run it exactly once, because checkLog counts the commands.
func (l *lab) cordonRun(dir string, args ...string) *exec.Cmd {
	l.calls++
	return l.command(dir, append([]string{l.binary, "run"}, args...)...)
}

// launch times a whole process, which must succeed.
func (l *lab) launch(cmd *exec.Cmd) (time.Duration, error) {
	if err := l.stderr.Truncate(0); err != nil {
		return 0, err
	}
	start := time.Now()
	err := cmd.Run()
	return time.Since(start), l.explain(cmd, err)
}

func (l *lab) output(cmd *exec.Cmd) (string, error) {
	var out bytes.Buffer
	cmd.Stdout = &out
	_, err := l.launch(cmd)
	return string(bytes.TrimSpace(out.Bytes())), err
}

// explain adds a command's standard error to its error.
func (l *lab) explain(cmd *exec.Cmd, err error) error {
	if err == nil {
		return nil
	}
	said, _ := os.ReadFile(l.stderr.Name())
	return fmt.Errorf("%s: %w: %.1000s", filepath.Base(cmd.Path), err, bytes.TrimSpace(said))
}
