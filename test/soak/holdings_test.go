//go:build soak

package soak

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/cordon/cordon/test/internal/harness"
)

const (
	// heapSlack allows for tables and pools that keep the size of their busiest moment. Over 50,000 calls, it
	// hides a leak of at most 21 bytes a call.
	heapSlack = 1 << 20
	// residentSlack allows for threads' stacks, and for pages that the runtime has yet to give back.
	residentSlack = 32 << 20
)

// holdings are the resources that a server holds.
type holdings struct {
	counts
	heap, resident int64
}

// counts are the holdings that must return to exactly their starting values.
type counts struct {
	sessions, jobs, descriptors, goroutines int64
	processes, children                     int
	cgroups, scratchFiles, mounts           int
}

func (s *soakServer) figure(text, name string) int64 {
	s.T.Helper()
	match := regexp.MustCompile(`(?m)^` + name + `\s+(\d+)`).FindStringSubmatch(text)
	if match == nil {
		s.T.Fatalf("no %s in %s", name, text)
	}
	value, err := strconv.ParseInt(match[1], 10, 64)
	harness.Check(s.T, err)
	return value
}

func (s *soakServer) scrape() string {
	return s.Request("GET", "/metrics", s.watcher, "").Want(s.T, http.StatusOK).Stdout
}

func (s *soakServer) procFile(name string) string {
	s.T.Helper()
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", s.Cmd.Process.Pid, name))
	harness.Check(s.T, err)
	return string(text)
}

func (s *soakServer) count(name string) counts {
	metrics := s.scrape()
	c := counts{
		sessions: s.figure(metrics, "cordon_sessions"), jobs: s.figure(metrics, "cordon_jobs"),
		descriptors: s.figure(metrics, "cordon_open_descriptors"), goroutines: s.figure(metrics, "cordon_goroutines"),
		processes: len(s.Processes()), mounts: strings.Count(s.procFile("mountinfo"), "\n"),
	}
	// The lists of children include zombies, which Processes does not find.
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", s.Cmd.Process.Pid))
	for _, file := range threads {
		pids, _ := os.ReadFile(file) // the thread may have ended
		c.children += len(strings.Fields(string(pids)))
	}
	for _, root := range s.Traces(name) {
		_ = filepath.WalkDir(root, func(_ string, entry fs.DirEntry, _ error) error {
			if !strings.HasPrefix(root, "/sys/") {
				c.scratchFiles++
			} else if entry != nil && entry.IsDir() {
				c.cgroups++
			}
			return nil
		})
	}
	return c
}

// weigh measures the server's memory. It scrapes /metrics until the garbage from doing so has caused three collections:
// the first may already be under way, and emptying a sync.Pool takes two.
func (s *soakServer) weigh(c counts) holdings {
	metrics := s.scrape()
	deadline := time.Now().Add(harness.Timeout)
	for enough := s.figure(metrics, "cordon_gc_cycles_total") + 3; s.figure(metrics,
		"cordon_gc_cycles_total") < enough; metrics = s.scrape() {
		if time.Now().After(deadline) {
			s.T.Fatal("gave up waiting for a garbage collection")
		}
	}
	return holdings{c, s.figure(metrics, "cordon_heap_bytes"), s.figure(s.procFile("status"), "RssAnon:") << 10}
}

// atRest waits for the last session to end, and for the counts to stop changing.
func (s *soakServer) atRest(name string) holdings {
	s.T.Helper()
	for before, deadline := s.count(name), time.Now().Add(harness.Timeout); ; {
		time.Sleep(time.Second)
		now := s.count(name)
		if now == before && now.sessions == 0 && now.jobs == 0 {
			return s.weigh(now)
		}
		if time.Now().After(deadline) {
			s.T.Fatalf("the server does not come to rest: %+v, then %+v", before, now)
		}
		before = now
	}
}

func (h holdings) isBackAt(start holdings) bool {
	// The race detector's own memory only grows.
	return h.counts == start.counts && h.heap <= start.heap+heapSlack &&
		(soakRaces() || h.resident <= start.resident+residentSlack)
}

func (s *soakServer) wantBackAt(start holdings, name string) {
	s.T.Helper()
	now := s.atRest(name)
	for deadline := time.Now().Add(harness.Timeout); !now.isBackAt(start) && time.Now().Before(deadline); {
		now = s.atRest(name)
	}
	s.T.Logf("before: %+v", start)
	s.T.Logf("after:  %+v", now)
	if !now.isBackAt(start) {
		s.T.Error("the server is not back where it began")
	}
	s.wantNoStrayThread()
}

// wantNoStrayThread checks that no thread of the server has stayed in a sandbox's mount namespace. Comparing counts
// would miss a thread that entered one before the first measurement.
func (s *soakServer) wantNoStrayThread() {
	s.T.Helper()
	hostNamespace, err := os.Readlink("/proc/thread-self/ns/mnt")
	harness.Check(s.T, err)
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/ns/mnt", s.Cmd.Process.Pid))
	for _, path := range paths {
		if namespace, err := os.Readlink(path); err == nil && namespace != hostNamespace {
			s.T.Errorf("a thread of the server keeps a sandbox's mount namespace: %s is %s", path, namespace)
		}
	}
}
