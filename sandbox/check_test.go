package sandbox

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// startWithHiddenFile returns a sandbox that hides dir/work/sub/hidden.
func startWithHiddenFile(t *testing.T) (s *Sandbox, sub string) {
	t.Helper()
	h, spec, dir := testHost(t)
	sub = dir + "/work/sub"
	check(t, errors.Join(os.Mkdir(sub, 0o755), os.WriteFile(sub+"/hidden", nil, 0o644)))
	spec.Hidden = []string{sub + "/hidden"}
	return startForTest(t, h, spec), sub
}

func TestCheckThatCannotLookDoesNotBlameTheHost(t *testing.T) {
	if !inOwnProcess(t, nil) {
		return
	}
	s, sub := startWithHiddenFile(t)
	var err error
	withFreeDescriptors(t, 0, func() { err = s.Check() })
	if !errors.Is(err, unix.EMFILE) || errors.Is(err, ErrGone) {
		t.Errorf("with no descriptor: %v", err)
	}
	check(t, s.Check())

	replaceOnHost(t, sub+"/hidden", "")
	err = s.Check()
	wantErrorWith(t, err, "the host replaced "+sub+"/hidden")
	if !errors.Is(err, ErrGone) {
		t.Errorf("%v is not ErrGone", err)
	}
	<-s.gone
}

func TestCheckLooksIntoADirectoryWithNoPermissions(t *testing.T) {
	if !inOwnProcess(t, unprivileged()) {
		return
	}
	s, sub := startWithHiddenFile(t)
	defer os.Chmod(sub, 0o755) //nolint:errcheck // Removing the directory reports a failure.
	output(t, s, "chmod 0 "+sub)
	check(t, s.Check())

	check(t, os.Chmod(sub, 0o755))
	replaceOnHost(t, sub+"/hidden", "")
	check(t, os.Chmod(sub, 0))
	wantErrorWith(t, s.Check(), "the host replaced")
}

func TestReplacedMountIsNoticedAfterAnotherIsAdded(t *testing.T) {
	h, spec, dir := testHost(t)
	s := startForTest(t, h, spec)
	if !s.IsCurrent() {
		t.Error("a new sandbox is not current")
	}
	check(t, errors.Join(os.Rename(dir+"/work", dir+"/other"), os.Mkdir(dir+"/work", 0o755)))
	check(t, s.Mount(Mount{Path: dir + "/other", IDMapped: true}))
	if s.IsCurrent() {
		t.Error("it is still current")
	}
	wantErrorWith(t, s.Check(), "deleted or replaced "+dir+"/work")
}

func TestClosedSandboxRefusesMounts(t *testing.T) {
	h, spec, dir := testHost(t)
	s := startForTest(t, h, spec)
	check(t, s.Close())
	for _, err := range []error{s.Check(), s.Restrict(nil), s.Mount(Mount{Path: dir + "/home"})} {
		if !errors.Is(err, ErrGone) {
			t.Errorf("got %v", err)
		}
	}
	if s.IsCurrent() {
		t.Error("it is still current")
	}
}
