package rootfs

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newRoot returns a root at dir/root.
func newRoot(t *testing.T) (r *Root, dir string) {
	t.Helper()
	owner := safefile.Owner{UID: os.Geteuid(), GID: os.Getegid()}
	if owner.UID == 0 {
		owner = safefile.Owner{UID: 4242, GID: 4343}
	}
	dir = t.TempDir()
	r, err := Create(dir+"/root", owner)
	check(t, err)
	t.Cleanup(r.Close)
	return r, dir
}

func TestMountPointsAndPlaceholders(t *testing.T) {
	r, dir := newRoot(t)
	for range 2 {
		check(t, errors.Join(r.MakeMountPoint("/a/b/dir", true), r.MakeMountPoint("/a/file", false)))
	}
	types := map[string]fs.FileMode{
		"": fs.ModeDir, "/dev": fs.ModeDir, "/a/b": fs.ModeDir, "/a/b/dir": fs.ModeDir, "/a/file": 0,
	}
	for path, want := range types {
		var stat syscall.Stat_t
		info, err := os.Lstat(dir + "/root" + path)
		check(t, errors.Join(err, syscall.Lstat(dir+"/root"+path, &stat)))
		if info.Mode().Type() != want || int(stat.Uid) != r.owner.UID || int(stat.Gid) != r.owner.GID {
			t.Errorf("%q has the mode %v and the owner %d:%d", path, info.Mode(), stat.Uid, stat.Gid)
		}
	}
	if text, err := os.ReadFile(dir + "/root" + StandInFile); string(text) != StandInText {
		t.Errorf("the stand-in holds %q (%v)", text, err)
	}
	modes := map[string]fs.FileMode{PlaceholderDir: fs.ModeDir, PlaceholderFile: 0, StandInFile: 0o444}
	for path, want := range modes {
		if info, err := os.Lstat(dir + "/root" + path); err != nil || info.Mode() != want {
			t.Errorf("%s: %v, %v", path, info, err)
		}
	}
}

func TestNoWriteFollowsASymlink(t *testing.T) {
	writes := map[string]func(*Root) error{
		"MakeMountPoint": func(r *Root) error { return r.MakeMountPoint("/etc/canary/new", true) },
		"Symlink":        func(r *Root) error { return r.Symlink("x", "/etc/new") },
		"WriteEtc":       func(r *Root) error { return r.WriteEtc(User{}, map[string]string{"canary": "new"}) },
		"AppendEtc":      func(r *Root) error { return r.AppendEtc("canary", "new") },
	}
	for name, write := range writes {
		// os.Root alone would follow the symlinks that stay inside the root.
		for _, link := range []struct{ path, target, victim string }{
			{"/etc", "../outside", "/outside"},
			{"/etc", "inside", "/root/inside"},
			{"/etc/canary", "../../outside/canary", "/outside"},
			{"/etc/canary", "../inside/canary", "/root/inside"},
		} {
			r, dir := newRoot(t)
			victim := dir + link.victim
			check(t, errors.Join(os.Mkdir(victim, 0o755), os.WriteFile(victim+"/canary", []byte("old"), 0o644)))
			check(t, r.Symlink(link.target, link.path))
			if _, err := os.Stat(dir + "/root/etc/canary"); err != nil {
				t.Fatalf("the control: %v", err)
			}

			if err := write(r); err != nil && !errors.Is(err, fs.ErrExist) {
				t.Errorf("%s with %v: %v", name, link, err)
			}
			entries, _ := os.ReadDir(victim)
			if text, _ := os.ReadFile(victim + "/canary"); len(entries) != 1 || string(text) != "old" {
				t.Errorf("%s followed %v", name, link)
			}
		}
	}
}

func TestEtc(t *testing.T) {
	r, dir := newRoot(t)
	check(t, r.WriteEtc(User{Name: "ann", Home: "/home/ann", UID: 7, GID: 8}, map[string]string{"hosts": "mine\n"}))
	check(t, r.AppendEtc("hosts", "more\n"))
	for name, want := range map[string]string{
		"passwd": "ann:x:7:8::/home/ann:/bin/bash\n", "group": "ann:x:8:\n", "hosts": "mine\nmore\n",
	} {
		if text, err := os.ReadFile(dir + "/root/etc/" + name); !strings.Contains(string(text), want) {
			t.Errorf("%s holds %q (%v)", name, text, err)
		}
	}
}

func TestEachNameAndIDHasOneEntry(t *testing.T) {
	for _, row := range []struct {
		user          User
		passwd, group string
	}{
		{User{Name: "ann", UID: 7, GID: 8}, "ann:7 root:0 nobody:65534", "root:0 nogroup:65534 ann:8"},
		{User{Name: "ann", UID: 7}, "ann:7 root:0 nobody:65534", "root:0 nogroup:65534"},
		{User{Name: "root"}, "root:0 nobody:65534", "root:0 nogroup:65534"},
		{User{Name: "nobody", UID: 65534, GID: 65534}, "nobody:65534 root:0", "root:0 nogroup:65534"},
		{User{Name: "nobody", UID: 99, GID: 99}, "nobody:99 root:0", "root:0 nogroup:65534 nobody:99"},
	} {
		namesAndIDs := func(text string) string {
			var found []string
			for line := range strings.Lines(text) {
				fields := strings.Split(line, ":")
				found = append(found, fields[0]+":"+fields[2])
			}
			return strings.Join(found, " ")
		}
		passwd, group := namesAndIDs(passwdFile(row.user)), namesAndIDs(groupFile(row.user))
		if passwd != row.passwd || group != row.group {
			t.Errorf("%v has the users %q and the groups %q", row.user, passwd, group)
		}
	}
}

func TestBadNames(t *testing.T) {
	r, _ := newRoot(t)
	for _, path := range []string{"", "/", "relative", "/a/../b", "/../out", "/a/"} {
		if r.MakeMountPoint(path, true) == nil || r.Symlink("x", path) == nil {
			t.Errorf("the path %q was accepted", path)
		}
	}
	for _, name := range []string{"", ".", "..", "/", "a/../b", "../dev"} {
		if r.AppendEtc(name, "x") == nil {
			t.Errorf("the name %q was accepted", name)
		}
	}
	if r.WriteEtc(User{Name: "ann\nroot::0:0"}, nil) == nil {
		t.Error("a user's name added a line to passwd")
	}
}
