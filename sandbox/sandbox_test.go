package sandbox

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestMain(m *testing.M) {
	if os.Getenv(withoutInit) != "" {
		reportWithoutInit()
	}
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
	return testHostWith(t, HostOptions{})
}

func testHostWith(t *testing.T, opts HostOptions) (h *Host, spec Spec, dir string) {
	t.Helper()
	dir = t.TempDir()
	check(t, errors.Join(os.Chmod(filepath.Dir(dir), 0o711), os.Chmod(dir, 0o711), os.Mkdir(dir+"/work", 0o755)))
	opts.ScratchDir = dir + "/scratch"
	h, err := Open(opts)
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
	return Command{
		Path: "sh", Args: []string{"sh", "-c", script}, Env: []string{"PATH=/usr/bin:/bin"}, Dir: "/", Stdout: output,
	}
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
