package sandbox

import (
	"errors"
	"os"
	"strings"
	"testing"
)

func TestCoversHoldWithoutSplittingTheMount(t *testing.T) {
	h, spec, dir := testHost(t)
	work := dir + "/work"
	check(t, errors.Join(os.MkdirAll(work+"/a/b", 0o755), os.WriteFile(work+"/a/b/secret", []byte("canary\n"), 0o644),
		os.WriteFile(work+"/a/rc", nil, 0o644), os.Symlink("nowhere", work+"/link")))
	s, err := h.Start(spec)
	check(t, err)
	defer func() { check(t, s.Close()) }()

	script := "cd " + work + `; exec 2>/dev/null; cat a/b/secret; echo > a/rc && echo written; mv a/b a/c && mv a/c a/b && echo moved
		mv link l && mv l link && echo relinked; : > f; ln f a/b/f && rm f a/b/f && echo linked`
	if got := output(t, s, script); got != "canary\nwritten\nmoved\nrelinked\nlinked\n" {
		t.Errorf("the control: %q", got)
	}
	covers := []Cover{{work + "/a/b/secret", true}, {work + "/a/rc", false}, {work + "/link", false}, {work + "/absent", true}}
	for range 2 {
		check(t, s.Cover(covers))
		mounts := strings.Count(output(t, s, "cat /proc/self/mounts"), "\n")
		check(t, s.Cover(covers))
		if again := strings.Count(output(t, s, "cat /proc/self/mounts"), "\n"); again != mounts {
			t.Errorf("%d mounts became %d", mounts, again)
		}
		if got := output(t, s, script); got != "linked\n" {
			t.Errorf("covered: %q", got)
		}
		// The kernel drops the mount on a file that the host replaces.
		check(t, errors.Join(os.WriteFile(work+"/new", nil, 0o644), os.Rename(work+"/new", work+"/a/rc")))
	}
}
