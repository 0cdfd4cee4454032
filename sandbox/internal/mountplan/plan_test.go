package mountplan

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// fakeStat describes a host by its names: a path that ends in ".f" is a file, "theirs" belongs to another user,
// "absent", "closed" and "broken" fail, and everything else is a directory.
func fakeStat(path string) (File, error) {
	name := filepath.Base(path)
	errno := map[string]syscall.Errno{
		"absent": syscall.ENOENT, "closed": syscall.EACCES, "broken": syscall.EMFILE,
	}[name]
	if errno != 0 {
		return File{}, &fs.PathError{Op: "open", Path: path, Err: errno}
	}
	file := File{IsDir: !strings.HasSuffix(name, ".f"), Owner: safefile.Owner{UID: 1000}}
	if name == "theirs" {
		file.Owner.UID = 2000
	}
	return file, nil
}

// mounts parses words such as "/usr", "/w:rw" and "/w:rw:id:/layer".
func mounts(text string) []Mount {
	var list []Mount
	for word := range strings.FieldsSeq(text) {
		parts := strings.Split(word, ":")
		m := Mount{Path: parts[0], Writable: slices.Contains(parts, "rw"), IDMapped: slices.Contains(parts, "id")}
		if last := parts[len(parts)-1]; len(parts) > 1 && last[0] == '/' {
			m.Layer = last
		}
		list = append(list, m)
	}
	return list
}

// format is the inverse of mounts. It leaves out the private entries, unless they are asked for.
func format(p Plan, private bool) string {
	var words []string
	for _, e := range p {
		word := e.Path
		switch {
		case e.IsPrivate() && !private:
			continue
		case e.Kind != Host:
			word += map[Kind]string{Home: ":home", Tmpfs: ":tmpfs", Hidden: ":hidden"}[e.Kind]
		case e.Writable:
			word += ":rw"
		}
		if e.IDMapped {
			word += ":id"
		}
		if e.Layer != "" {
			word += ":" + e.Layer
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func request(mountText, hidden string) Request {
	return Request{Mounts: mounts(mountText), Hidden: strings.Fields(hidden), Home: "/home/u", Binary: "/opt/cordon.f"}
}

func mustPlan(t *testing.T, r Request) Plan {
	t.Helper()
	p, err := New(r, fakeStat)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestNew(t *testing.T) {
	for _, test := range []struct{ name, mounts, hidden, want string }{
		{"outer first", "/w/ro /w:rw /usr", "", "/usr /w:rw /w/ro"},
		{"the last mount of a path wins", "/w:rw /w", "", "/w"},
		{"a redundant mount goes", "/w:rw /w/a:rw /usr /usr/lib", "", "/usr /w:rw"},
		{"a name that only starts alike is not inside", "/w:rw /w2:rw /w-2:rw /w/a:rw", "", "/w:rw /w-2:rw /w2:rw"},
		{"another owner needs another mapping", "/w:rw:id /w/theirs:rw:id", "", "/w:rw:id /w/theirs:rw:id"},
		{"parents of a read-only path are locked", "/w:rw /w/a/b/ro", "", "/w:rw /w/a:rw /w/a/b:rw /w/a/b/ro"},
		{"parents of a hidden path are locked", "/w:rw:id", "/w/a/key.f", "/w:rw:id /w/a:rw:id /w/a/key.f:hidden"},
		{"read-only parents need no lock", "/w", "/w/a/key.f", "/w /w/a/key.f:hidden"},
		{"a hidden directory covers what is inside", "/w", "/w/a/b /w/a", "/w /w/a:hidden"},
		{"a path outside the mounts is hidden already", "/w", "/state", "/w"},
		{"what no command can reach or create", "/w", "/w/absent /w/closed", "/w"},
		{"the binary is made read-only", "/opt:rw:id", "", "/opt:rw:id /opt/cordon.f:id"},
		{"a read-only binary needs nothing", "/opt", "", "/opt"},
		{"writable mounts inherit the layer", "/w:rw:/l /w/ro /w/ro/rw:rw", "", "/w:rw:/l /w/ro /w/ro/rw:rw:/l"},
		{"the layer is hidden", "/w:rw:/s/l /s", "", "/s /s/l:hidden /w:rw:/s/l"},
		{"parents of a staged directory are locked", "/w:rw /w/a/b:rw:/l", "", "/w:rw /w/a:rw /w/a/b:rw:/l"},
	} {
		if got := format(mustPlan(t, request(test.mounts, test.hidden)), false); got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}

func TestNewRefuses(t *testing.T) {
	for _, test := range []struct{ mounts, hidden, want string }{
		{"/", "", "cannot be mounted"},
		{"/dev", "", "cannot be mounted"},
		{"/proc/sys", "", "cannot be mounted"},
		{"w", "", "absolute"},
		{"/w/../etc", "", "clean"},
		{"/\xff", "", "UTF-8"},
		{"/absent", "", "no such file"},
		{"/state/w", "/state", "/state is hidden"},
		{"/w", "/", "/ is hidden"},
		// A command could create the first, and chmod its way to the second.
		{"/w:rw", "/w/absent", "no such file"},
		{"/w:rw", "/w/closed", "permission denied"},
		// An error that says nothing about the path must not leave it visible.
		{"/w", "/w/broken", "too many open files"},
		{"/w:rw /w/broken/ro", "", "too many open files"},
	} {
		_, err := New(request(test.mounts, test.hidden), fakeStat)
		if err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%q hiding %q: got %v, want %q", test.mounts, test.hidden, err, test.want)
		}
	}
}

func TestBinaryThatCannotBeFound(t *testing.T) {
	r := request("/w:rw", "")
	r.Binary = "/w/absent"
	mustPlan(t, r)
	r.Binary = "/w/broken"
	if _, err := New(r, fakeStat); !errors.Is(err, syscall.EMFILE) {
		t.Errorf("got %v", err)
	}
}

func TestPrivateEntries(t *testing.T) {
	for _, test := range []struct {
		mounts string
		stored bool
		want   string
	}{
		{"", false, "/dev/shm:tmpfs /home/u:tmpfs /tmp:tmpfs"},
		{"", true, "/dev/shm:tmpfs /home/u:home /tmp:tmpfs"},
		{"/home", true, "/dev/shm:tmpfs /home /home/u:home /tmp:tmpfs"},
		{"/home:rw:id /tmp:rw:id", true, "/dev/shm:tmpfs /home:rw:id /tmp:rw:id"},
	} {
		r := request(test.mounts, "")
		r.StoredHome = test.stored
		if got := format(mustPlan(t, r), true); got != test.want {
			t.Errorf("%q: got %q, want %q", test.mounts, got, test.want)
		}
	}
}

func TestLockKeepsItsParentsMapping(t *testing.T) {
	p := mustPlan(t, request("/w:rw:id /w/theirs/ro", ""))
	if lock := p.Innermost("/w/theirs"); lock.Path != "/w/theirs" || lock.File.Owner.UID != 1000 {
		t.Errorf("got %+v", lock)
	}
}

func TestViewsOfAPlan(t *testing.T) {
	p := mustPlan(t, request("/usr /w:rw /w/ro /s:rw:/l /s/ro /s/ro/rw:rw /tmp/host", "/usr/key.f"))
	writable, sockets := p.Access()
	for _, test := range []struct{ name, got, want string }{
		{"StagedRoots", format(p.StagedRoots(), true), "/s:rw:/l"},
		{"Unstaged", format(p.Unstaged(), false), "/tmp/host /usr /usr/key.f:hidden /w:rw /w/ro"},
		{"Subtree", format(p.Subtree("/s/ro"), true), "/s/ro /s/ro/rw:rw:/l"},
		{"ProtectiveMounts", fmt.Sprint(p.ProtectiveMounts()), "[/s/ro /usr/key.f /w/ro]"},
		{"writable", fmt.Sprint(writable), "[/dev/shm /home/u /s /s/ro/rw /tmp /w]"},
		{"sockets", fmt.Sprint(sockets), "[/dev/shm /home/u]"},
	} {
		if test.got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, test.got, test.want)
		}
	}
}

func TestExtend(t *testing.T) {
	for _, test := range []struct{ name, mounts, hidden, add, masked, tree, plan, failure string }{
		{name: "a new directory", mounts: "/w:rw", add: "/x:rw", tree: "/x:rw", plan: "/w:rw /x:rw"},
		{name: "one that is there", mounts: "/w:rw", add: "/w/a:rw", plan: "/w:rw"},
		{name: "one in /tmp", add: "/tmp/x", tree: "/tmp/x", plan: "/tmp/x"},
		{
			name: "what is inside stays as it was", mounts: "/x/ro", hidden: "/x/key.f", add: "/x:rw",
			tree: "/x:rw /x/key.f:hidden /x/ro", plan: "/x:rw /x/key.f:hidden /x/ro",
		},
		{name: "masks", add: "/x:rw", masked: "/x/env.f", tree: "/x:rw /x/env.f:hidden", plan: "/x:rw"},
		{name: "a mask that cannot be checked", add: "/x", masked: "/x/broken", failure: "too many open files"},
		{name: "a file", add: "/x.f", failure: "not a directory"},
		{name: "wider than its parent", mounts: "/w", add: "/w/a:rw", failure: "not a directory outside"},
		{name: "staged over unstaged", mounts: "/w:rw", add: "/w:rw:/l", failure: "not a directory outside"},
		{name: "over the home", add: "/home:rw:id", failure: "private home"},
		{name: "hidden", hidden: "/state", add: "/state/x", failure: "is hidden"},
		{name: "a visible layer", mounts: "/w:rw", add: "/x:rw:/w/l", failure: "not hidden"},
	} {
		r := request(test.mounts, test.hidden)
		p := mustPlan(t, r)
		before := slices.Clone(p)
		got, err := p.Extend(r, mounts(test.add)[0], strings.Fields(test.masked), fakeStat)
		if !slices.Equal(p, before) {
			t.Errorf("%s: the old plan changed", test.name)
		}
		if (err != nil) != (test.failure != "") || err != nil && !strings.Contains(err.Error(), test.failure) {
			t.Errorf("%s: got the error %v, want %q", test.name, err, test.failure)
		}
		if tree, plan := format(got.Tree, true), format(got.Plan, false); tree != test.tree || plan != test.plan {
			t.Errorf("%s: got %q and %q, want %q and %q", test.name, tree, plan, test.tree, test.plan)
		}
	}
}

func TestRestrict(t *testing.T) {
	p := mustPlan(t, request("/usr /w:rw", ""))
	needed, locks := p.Restrict([]Restriction{
		{Path: "/w/a/b/x"}, {Path: "/w/a/b/x", Masked: true}, {Path: "/w/a/y"}, {Path: "/w/top"},
		{Path: "/usr/a/read-only"}, {Path: "/usr/a/masked", Masked: true}, {Path: "/tmp/private", Masked: true},
		{Path: "/outside", Masked: true},
	})
	wantNeeded := []Restriction{{Path: "/usr/a/masked", Masked: true}, {Path: "/w/a/b/x", Masked: true},
		{Path: "/w/a/y"}, {Path: "/w/top"}}
	if !slices.Equal(needed, wantNeeded) || !slices.Equal(locks, []RenameLock{{"/w", "a"}, {"/w", "a/b"}}) {
		t.Errorf("got %v and %v", needed, locks)
	}
}

func TestPlaceSymlinks(t *testing.T) {
	p := mustPlan(t, request("/usr /var/tmp/x", ""))
	onRoot, private, err := p.PlaceSymlinks([]Symlink{
		{"/bin", "usr/bin"}, {"/bin/through", "x"}, {"/usr/shown", "x"}, {"/home", "x"}, {"/home/u/.cargo", "/opt"},
	}, "/home/u")
	const want = "[{/etc/mtab /proc/self/mounts} {/bin usr/bin} {/var/run/postgresql /tmp}] " +
		"[{/home/u/.cargo /opt}] <nil>"
	if got := fmt.Sprint(onRoot, private, err); got != want {
		t.Errorf("got %s", got)
	}
	if _, _, err := p.PlaceSymlinks([]Symlink{{"/../escape", "x"}}, "/home/u"); err == nil {
		t.Error("a path with .. was accepted")
	}
}

// Whatever is asked for, each path gets the access of the innermost mount that asked, and nothing that is
// protected has a parent that a command could rename.
func TestPlansKeepTheirPromises(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	randomPath := func() (path string) {
		for range 1 + random.IntN(4) {
			path += []string{"/a", "/b", "/a-b"}[random.IntN(3)]
		}
		return path
	}
	accepted := 0
	for range 2000 {
		r := request("", randomPath())
		for range 1 + random.IntN(5) {
			r.Mounts = append(r.Mounts, Mount{Path: randomPath(), Writable: random.IntN(2) == 0})
		}
		p, err := New(r, fakeStat)
		if err != nil {
			continue
		}
		accepted++
		for range 20 {
			path := randomPath()
			var asked Mount
			for _, m := range r.Mounts {
				if safefile.Within(path, m.Path) && len(m.Path) >= len(asked.Path) {
					asked = m
				}
			}
			visible := asked.Path != "" && !safefile.Within(path, r.Hidden[0])
			if got := p.EnclosingHostMount(path); (got != nil) != visible || visible && got.Writable != asked.Writable {
				t.Fatalf("%+v shows %s through %+v", r, path, got)
			}
		}
		for _, path := range p.ProtectiveMounts() {
			for dir := filepath.Dir(path); dir != "/"; dir = filepath.Dir(dir) {
				if e := p.EnclosingHostMount(dir); e != nil && e.Writable && e.Path != dir {
					t.Fatalf("%+v lets a command rename %s", r, dir)
				}
			}
		}
	}
	if accepted < 1000 {
		t.Errorf("only %d requests were accepted", accepted)
	}
}
