package sandbox

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/wire"
)

// startAltered is Start with a pause between the plan and the launch, and a way to turn a layer off.
func startAltered(t *testing.T, h *Host, spec Spec, alter func(*wire.Setup)) (*Sandbox, error) {
	t.Helper()
	p, err := makePlan(spec, "/nonexistent")
	check(t, err)
	s := h.newSandbox(spec, p)
	t.Cleanup(func() { check(t, s.Close()) })
	setup, err := s.layout.prepare()
	check(t, err)
	alter(&setup)
	return s, s.boot(setup)
}

func TestLandlockHoldsWhereAMountWouldNot(t *testing.T) {
	h, spec, dir := testHost(t)
	script := "echo x > " + dir + "/work/file && echo written"
	s, err := startAltered(t, h, spec, func(*wire.Setup) {})
	check(t, err)
	if got := output(t, s, script); got != "written\n" {
		t.Errorf("the control: %q", got)
	}
	if s.Isolation().LandlockABI == 0 && os.Getenv("CI") == "" {
		t.Skip("needs Landlock")
	}

	// The mount stays writable, and only Landlock is told that it is not. Its rights
	// reach down from /tmp, where the folder may lie, so that goes too.
	s, err = startAltered(t, h, spec, func(setup *wire.Setup) {
		setup.Writable = []string{spec.Home}
	})
	check(t, err)
	if got := output(t, s, script); !strings.Contains(got, "Permission denied") {
		t.Errorf("got %q", got)
	}
}

func TestInitThatNeverGetsReady(t *testing.T) {
	h, spec, _ := testHost(t)
	spec.Meanwhile = func(s *Sandbox) error { return s.init.Signal(unix.SIGKILL) }
	if _, err := h.Start(spec); err == nil || !strings.Contains(err.Error(), "it was killed") {
		t.Errorf("killed: %v", err)
	}

	h.readyTimeout = 10 * time.Millisecond
	spec.Meanwhile = func(s *Sandbox) error {
		pid, err := s.init.Pid()
		// A stop that meets the init's exec is lost.
		for status := []byte{}; err == nil && !strings.Contains(string(status), "T (stopped)"); time.Sleep(time.Millisecond) {
			if err = s.init.Signal(unix.SIGSTOP); err == nil {
				status, err = os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
			}
		}
		return err
	}
	if _, err := h.Start(spec); err == nil || !strings.Contains(err.Error(), "not ready after 10ms") {
		t.Errorf("stopped: %v", err)
	}
}

func TestMountSourceSwappedAfterThePlan(t *testing.T) {
	h, spec, dir := testHost(t)
	check(t, errors.Join(os.Mkdir(dir+"/secret", 0o755), os.WriteFile(dir+"/secret/canary", []byte("secret"), 0o644), os.Symlink(dir+"/secret", dir+"/spare")))
	swap := func() {
		check(t, unix.Renameat2(unix.AT_FDCWD, dir+"/work", unix.AT_FDCWD, dir+"/spare", unix.RENAME_EXCHANGE))
	}

	if _, err := startAltered(t, h, spec, func(*wire.Setup) { swap() }); err == nil || !strings.Contains(err.Error(), "changed while the sandbox was starting") {
		t.Errorf("got %v", err)
	}
	swap()
	s, err := startAltered(t, h, spec, func(setup *wire.Setup) { swap(); setup.Mounts = nil })
	check(t, err)
	// Nor may the check before each job see it.
	s.mounted.plan = nil
	if got := output(t, s, "cat "+dir+"/work/canary"); got != "secret" {
		t.Errorf("without the check, the swap gave %q", got)
	}
}

func TestMountThatWentElsewhere(t *testing.T) {
	h, spec, dir := testHost(t)
	check(t, os.Mkdir(dir+"/work/sub", 0o755))
	// The right file is at the path, but only as a part of the mount above it.
	_, err := startAltered(t, h, spec, func(setup *wire.Setup) {
		var stat unix.Stat_t
		check(t, unix.Stat(dir+"/work/sub", &stat))
		setup.Mounts = append(setup.Mounts, wire.Identity{Path: dir + "/work/sub", Dev: stat.Dev, Ino: stat.Ino})
	})
	if err == nil || !strings.Contains(err.Error(), "its mount went elsewhere") {
		t.Errorf("got %v", err)
	}
}

func TestBadSpecs(t *testing.T) {
	h, good, dir := testHost(t)
	check(t, os.Symlink("work", dir+"/link"))
	for path, want := range map[string]string{
		"/": "cannot be mounted", "/proc/sys": "cannot be mounted", "work": "absolute", dir + "/work/..": "clean",
		dir + "/link": "symbolic link", dir + "/missing": "no such file", dir + "/scratch": "hidden", dir + "/\xff": "UTF-8",
	} {
		spec := good
		spec.Mounts = append(slices.Clone(good.Mounts), Mount{Path: path})
		if _, err := h.Start(spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", path, err)
		}
	}
}
