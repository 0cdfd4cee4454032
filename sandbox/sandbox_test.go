package sandbox

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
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
