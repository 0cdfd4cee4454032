package sandbox

import (
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/rootfs"
)

// replaceOnHost writes a file as an editor does. The kernel then drops any mount on the old file.
func replaceOnHost(t *testing.T, path, text string) {
	t.Helper()
	check(t, errors.Join(os.WriteFile(path+".new", []byte(text), 0o644), os.Rename(path+".new", path)))
}

func TestRestrictionsHoldWithoutSplittingTheMount(t *testing.T) {
	h, spec, dir := testHost(t)
	work := dir + "/work"
	check(t, errors.Join(os.MkdirAll(work+"/a/b", 0o755), os.WriteFile(work+"/a/b/secret", []byte("canary\n"), 0o644),
		os.WriteFile(work+"/a/rc", nil, 0o644), os.Symlink("nowhere", work+"/symlink")))
	s := startForTest(t, h, spec)

	script := "cd " + work + `; exec 2>/dev/null; cat a/b/secret; echo > a/rc && echo written
		mv a/b a/c && mv a/c a/b && echo moved
		mv symlink l && mv l symlink && echo relinked; : > f; ln f a/b/f && rm f a/b/f && echo linked`
	if got := output(t, s, script); got != "canary\nwritten\nmoved\nrelinked\nlinked\n" {
		t.Errorf("the control: %q", got)
	}
	wanted := []Restriction{
		{Path: work + "/a/b/secret", Masked: true}, {Path: work + "/a/rc"}, {Path: work + "/symlink"},
		{Path: work + "/absent", Masked: true},
	}
	for range 2 {
		check(t, s.Restrict(wanted))
		mounts := strings.Count(output(t, s, "cat /proc/self/mounts"), "\n")
		check(t, s.Restrict(wanted))
		if again := strings.Count(output(t, s, "cat /proc/self/mounts"), "\n"); again != mounts {
			t.Errorf("%d mounts became %d", mounts, again)
		}
		if got := output(t, s, script); got != "linked\n" {
			t.Errorf("restricted: %q", got)
		}
		replaceOnHost(t, work+"/a/rc", "")
	}
}

func TestMaskIsRenewedInADirectoryWithNoPermissions(t *testing.T) {
	if !inOwnProcess(t, unprivileged()) {
		return
	}
	h, spec, dir := testHost(t)
	sub := dir + "/work/sub"
	check(t, errors.Join(os.Mkdir(sub, 0o755), os.WriteFile(sub+"/secret", []byte("canary"), 0o644)))
	s := startForTest(t, h, spec)
	for range 2 {
		check(t, os.Chmod(sub, 0))
		check(t, s.Restrict([]Restriction{{Path: sub + "/secret", Masked: true}}))
		if got := output(t, s, "chmod 755 "+sub+"; ls "+sub+"; cat "+sub+"/secret 2>/dev/null"); got != "secret\n" {
			t.Errorf("got %q", got)
		}
		replaceOnHost(t, sub+"/secret", "canary")
	}
}

func TestRestrictShortOfDescriptorsFailsAndRecovers(t *testing.T) {
	if !inOwnProcess(t, nil) {
		return
	}
	h, spec, dir := testHost(t)
	secret := dir + "/work/sub/secret"
	check(t, errors.Join(os.Mkdir(dir+"/work/sub", 0o755), os.WriteFile(secret, []byte("canary"), 0o644)))
	s := startForTest(t, h, spec)
	err := error(unix.EMFILE)
	free := 0
	for ; errors.Is(err, unix.EMFILE); free++ {
		withFreeDescriptors(t, free, func() { err = s.Restrict([]Restriction{{Path: secret, Masked: true}}) })
	}
	check(t, err)
	if got := output(t, s, "cat "+secret+" 2>/dev/null"); free < 2 || got != "" {
		t.Errorf("after %d tries the command read %q", free, got)
	}
}

func TestMissingPlaceholderIsNotTakenForAMissingPath(t *testing.T) {
	h, spec, dir := testHost(t)
	secret := dir + "/work/secret"
	s := startForTest(t, h, spec)
	check(t, s.Restrict([]Restriction{{Path: secret, Masked: true}}))

	check(t, errors.Join(os.WriteFile(secret, []byte("canary"), 0o644),
		os.Remove(s.layout.rootPath()+rootfs.PlaceholderFile)))
	if err := s.Restrict([]Restriction{{Path: secret, Masked: true}}); !errors.Is(err, ErrGone) {
		t.Errorf("Restrict: %v", err)
	}
	if err := s.Check(); !errors.Is(err, ErrGone) {
		t.Errorf("Check: %v", err)
	}
}

// The kernel gives a new mount the lowest free id, which is often that of the mount it has just dropped.
func TestReadOnlyMountWithALostMasksIDIsNotTakenForTheMask(t *testing.T) {
	h, spec, dir := testHost(t)
	secret := dir + "/work/secret"
	check(t, os.WriteFile(secret, []byte("canary"), 0o644))
	s := startForTest(t, h, spec)
	for range 5 {
		check(t, s.Restrict([]Restriction{{Path: secret}}))
		if got := output(t, s, "cat "+secret); got != "canary" {
			t.Fatalf("the control: %q", got)
		}
		check(t, s.Restrict([]Restriction{{Path: secret, Masked: true}}))
		if got := output(t, s, "cat "+secret+" 2>/dev/null"); got != "" {
			t.Fatalf("the command read %q", got)
		}
		replaceOnHost(t, secret, "canary")
		check(t, s.Restrict([]Restriction{{Path: secret, Masked: true}}))
		replaceOnHost(t, secret, "canary")
	}
}
