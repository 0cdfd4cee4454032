package sandbox

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/wire"
)

func TestMain(m *testing.M) {
	Init()
	os.Exit(m.Run())
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// testHost returns a host, and a spec whose one writable mount is dir/work.
func testHost(t *testing.T) (h *Host, spec Spec, dir string) {
	t.Helper()
	dir = t.TempDir()
	check(t, errors.Join(os.Chmod(filepath.Dir(dir), 0o711), os.Chmod(dir, 0o711), os.Mkdir(dir+"/work", 0o755)))
	h, err := Open(HostOptions{ScratchDir: dir + "/scratch"})
	check(t, err)
	t.Cleanup(func() { check(t, h.Close()) })

	spec = Spec{
		Mounts: []Mount{{Path: dir + "/work", Writable: true, AsOwner: true}},
		User:   "tester", Home: "/home/tester", HomeStore: dir + "/home", TmpSize: 1 << 20,
	}
	for _, path := range []string{"/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache"} {
		if target, err := os.Readlink(path); err == nil {
			spec.Links = append(spec.Links, Link{path, target})
		} else if _, err := os.Stat(path); err == nil {
			spec.Mounts = append(spec.Mounts, Mount{Path: path})
		}
	}
	return h, spec, dir
}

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

func shell(script string, output io.Writer) Command {
	return Command{Path: "sh", Args: []string{"sh", "-c", script}, Env: []string{"PATH=/usr/bin:/bin"}, Dir: "/", Stdout: output}
}

func output(t *testing.T, s *Sandbox, script string) string {
	t.Helper()
	var out strings.Builder
	job, err := s.Start(t.Context(), shell(script, &out))
	check(t, err)
	_, err = job.Wait()
	check(t, err)
	return out.String()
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

// A stalledWriter takes nothing until it is released.
type stalledWriter struct {
	reached, release chan struct{}
	once             sync.Once
}

func (w *stalledWriter) Write(p []byte) (int, error) {
	w.once.Do(func() { close(w.reached) })
	<-w.release
	return len(p), nil
}

func TestCancelDoesNotWaitForAStalledReader(t *testing.T) {
	h, spec, _ := testHost(t)
	s, err := h.Start(spec)
	check(t, err)
	defer func() { check(t, s.Close()) }()

	w := &stalledWriter{reached: make(chan struct{}), release: make(chan struct{})}
	defer close(w.release)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	job, err := s.Start(ctx, shell(`trap "" TERM; head -c 10000000 /dev/zero`, w))
	check(t, err)
	<-w.reached
	cancel()
	if exit, err := job.Wait(); err != nil || !exit.Interrupted || exit.Signal != unix.SIGKILL {
		t.Errorf("%+v, %v", exit, err)
	}
}

func TestInterruptedJobReturnsWithinASecond(t *testing.T) {
	// These are all the waits on that path; the benchmark measures it.
	if worst := termGrace + killWait + flushWait + flushWait/2; worst >= time.Second {
		t.Errorf("the waits add up to %v", worst)
	}
}

func TestCloseEndsConcurrentJobs(t *testing.T) {
	h, spec, _ := testHost(t)
	s, err := h.Start(spec)
	check(t, err)
	var started, ended sync.WaitGroup
	for range 16 {
		started.Add(1)
		ended.Go(func() {
			job, err := s.Start(t.Context(), shell("sleep 300", io.Discard))
			started.Done()
			if err == nil {
				_, err = job.Wait()
			}
			if !errors.Is(err, ErrGone) {
				t.Errorf("got %v", err)
			}
		})
	}
	started.Wait()
	check(t, s.Close())
	ended.Wait()
	if _, err := s.Start(t.Context(), shell("true", io.Discard)); !errors.Is(err, ErrGone) {
		t.Errorf("after Close: %v", err)
	}
}

func TestJobsLeaveNoDescriptor(t *testing.T) {
	h, spec, _ := testHost(t)
	count := func() int {
		s, err := h.Start(spec)
		check(t, err)
		for range 20 {
			output(t, s, "echo out")
			if _, err := s.Start(t.Context(), Command{Path: "missing", Args: []string{"x"}, Dir: "/", Stdin: strings.NewReader("x"), Stdout: io.Discard}); err == nil {
				t.Fatal("a missing program started")
			}
		}
		check(t, s.Close())
		open, err := os.ReadDir("/proc/self/fd")
		check(t, err)
		return len(open)
	}
	// The first round opens what libraries keep for good.
	if first, second := count(), count(); second > first {
		t.Errorf("%d descriptors, then %d", first, second)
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

func TestProgramWaitsForMeanwhile(t *testing.T) {
	for _, variant := range []string{"alone", "beside another job", "under a keeper"} {
		t.Run(variant, func(t *testing.T) {
			h, spec, dir := testHost(t)
			s, err := h.Start(spec)
			check(t, err)
			defer s.Close()
			if variant == "beside another job" {
				_, err := s.Start(t.Context(), shell("sleep 60", io.Discard))
				check(t, err)
			}
			hasRun := func() bool {
				// A program that did not wait has had its time.
				time.Sleep(100 * time.Millisecond)
				_, err := os.Stat(dir + "/work/ran")
				return err == nil
			}
			c := shell("touch "+dir+"/work/ran", io.Discard)
			if variant == "under a keeper" {
				c.Terminal = &Terminal{}
			}

			refusal := errors.New("refused")
			c.Meanwhile = func() error { return refusal }
			if _, err := s.Start(t.Context(), c); !errors.Is(err, refusal) || hasRun() {
				t.Fatalf("it ran after a refusal, or Start returned %v", err)
			}
			early := true
			c.Meanwhile = func() error {
				early = hasRun()
				return nil
			}
			job, err := s.Start(t.Context(), c)
			check(t, err)
			if exit, err := job.Wait(); early || exit.Code != 0 || !hasRun() {
				t.Errorf("it ran early: %v; it ended with %+v, %v", early, exit, err)
			}
		})
	}
}
