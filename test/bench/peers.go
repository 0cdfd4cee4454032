package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// usrSymlinks point into /usr, which is the only system directory that bubblewrap and runc are given.
var usrSymlinks = []string{"bin", "sbin", "lib", "lib64"}

// A peer is another sandbox.
type peer struct {
	name, program, install string
	// arguments returns the program's arguments for running argv in this sandbox.
	arguments func(l *lab, argv []string) ([]string, error)
}

var (
	bubblewrap = peer{"bubblewrap", "bwrap", "apt-get install bubblewrap", bubblewrapArguments}
	runc       = peer{"`runc run`", "runc", "apt-get install runc", runcArguments}
	srt        = peer{"`srt`", "srt",
		"npm install -g @anthropic-ai/sandbox-runtime; apt-get install bubblewrap socat ripgrep",
		func(_ *lab, argv []string) ([]string, error) { return argv, nil }}
	codex = peer{"`codex sandbox`", "codex", "npm install -g @openai/codex",
		func(_ *lab, argv []string) ([]string, error) {
			return append([]string{"sandbox", "--permission-profile", ":workspace", "--"}, argv...), nil
		}}
)

// enter returns the contender that runs "true" in a peer. If the peer cannot run, the contender's failure is set.
func (l *lab) enter(r *report, p peer) *contender {
	c := &contender{name: p.name, peer: true}
	program, err := exec.LookPath(p.program)
	if err != nil {
		c.failure = fmt.Errorf("it is not on the PATH; install it with `%s`", p.install)
		return c
	}
	command := func(args ...string) *exec.Cmd {
		cmd := l.command(l.workspace, append([]string{program}, args...)...)
		// The peers that come from npm need node on the PATH.
		cmd.Env = append(slices.Clone(l.env), "PATH=/usr/bin:/bin:"+os.Getenv("PATH"))
		return cmd
	}
	c.failure = l.checkConfines(p, command)
	if c.failure != nil {
		return c
	}
	args, err := p.arguments(l, []string{truePath})
	c.failure = err
	c.once = func() (time.Duration, error) { return l.launch(command(args...)) }
	if version, err := l.output(command("--version")); err == nil {
		first, _, _ := strings.Cut(version, "\n")
		r.note("`%s --version`: %s.", p.program, first)
	}
	return c
}

// checkConfines fails for a peer that exits with 0 without running the command, or that runs it unconfined.
func (l *lab) checkConfines(p peer, command func(...string) *exec.Cmd) error {
	const namespace = "/proc/self/ns/mnt"
	outside, err := os.Readlink(namespace)
	if err != nil {
		return err
	}
	args, err := p.arguments(l, []string{"/usr/bin/readlink", namespace})
	if err != nil {
		return err
	}
	inside, err := l.output(command(args...))
	if err == nil && (!strings.HasPrefix(inside, "mnt:") || inside == outside) {
		return fmt.Errorf("it ran nothing in a mount namespace of its own, and printed %.200q", inside)
	}
	return err
}

func bubblewrapArguments(l *lab, argv []string) ([]string, error) {
	args := strings.Fields(`--unshare-user --unshare-pid --unshare-net --unshare-ipc --unshare-uts --unshare-cgroup
		--die-with-parent --new-session --cap-drop ALL --ro-bind /usr /usr --proc /proc --dev /dev --tmpfs /tmp`)
	for _, name := range usrSymlinks {
		args = append(args, "--symlink", "usr/"+name, "/"+name)
	}
	return slices.Concat(args, []string{"--bind", l.workspace, l.workspace, "--chdir", l.workspace, "--"}, argv), nil
}

// runcArguments makes a bundle from runc's default spec, with the mounts and limits that cordon has too.
func runcArguments(l *lab, argv []string) ([]string, error) {
	bundle, err := os.MkdirTemp(l.dir, "bundle-")
	if err != nil {
		return nil, err
	}
	if err := l.give(bundle); err != nil {
		return nil, err
	}
	generate := []string{"runc", "spec"}
	if !l.isRoot() {
		generate = append(generate, "--rootless")
	}
	if _, err := l.output(l.command(bundle, generate...)); err != nil {
		return nil, err
	}
	config := filepath.Join(bundle, "config.json")
	text, err := os.ReadFile(config)
	if err != nil {
		return nil, err
	}
	var spec specs.Spec
	if err := json.Unmarshal(text, &spec); err != nil {
		return nil, err
	}
	spec.Process.Terminal, spec.Process.Args, spec.Process.Cwd = false, argv, l.workspace
	spec.Mounts = append(spec.Mounts,
		specs.Mount{Destination: "/usr", Type: "bind", Source: "/usr", Options: []string{"rbind", "ro"}},
		specs.Mount{Destination: l.workspace, Type: "bind", Source: l.workspace, Options: []string{"rbind"}})
	// Without root, runc has no cgroup to put limits on.
	if l.isRoot() {
		spec.Linux.Resources.Memory = &specs.LinuxMemory{Limit: new(int64(1 << 30))}
		spec.Linux.Resources.Pids = &specs.LinuxPids{Limit: new(int64(4096))}
	}
	text, err = json.Marshal(spec)
	if err != nil {
		return nil, err
	}
	root := filepath.Join(bundle, spec.Root.Path)
	err = errors.Join(os.WriteFile(config, text, 0o644), os.Mkdir(root, 0o755), l.give(root))
	for _, name := range usrSymlinks {
		err = errors.Join(err, os.Symlink("usr/"+name, filepath.Join(root, name)))
	}
	// The container's name is also that of its cgroups, so two runs must not share it.
	return []string{"--root", l.path("runc"), "run", "--bundle", bundle, filepath.Base(l.dir)}, err
}
