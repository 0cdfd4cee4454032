package stage

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func (b *bench) diff(rules Rules, paths ...string) string {
	b.Helper()
	var patch strings.Builder
	check(b, b.set.Diff(&patch, rules, paths...))
	return patch.String()
}

func TestChanges(t *testing.T) {
	for script, want := range map[string]string{
		"touch f; cp g h; mv h g; : >> d/f; chmod 755 d": "",
		"rm -r d; mkdir -p d/sub; echo d/f > d/f":        "deleted d/sub/f",
		"rm -r d":                        "deleted d/f, deleted d/sub/f",
		"echo x > f; chmod +x g":         "changed f, changed g",
		"mkdir -p e n/m; : > n/m/f":      "added e, added n/m/f",
		"chmod 700 d":                    "changed d",
		"rm f; mkdir f; : > f/n":         "deleted f, added f/n",
		"rm -r spare; ln -s d spare":     "deleted spare/f, added spare",
		"mv spare other; mv f d/renamed": "added d/renamed, deleted f, added other/f, deleted spare/f",
	} {
		b := newBench(t, smallTree)
		b.equal(b.describe(b.run(script)), want)
	}
}

func TestAVerdictDoesNotOutliveItsFile(t *testing.T) {
	b := newBench(t, smallTree)
	b.equal(b.describe(b.run("touch -d 2001-01-01 f")), "")
	b.equal(b.describe(b.run("echo x > f; touch -d 2001-01-01 f")), "changed f")
	b.equal(b.describe(b.run("echo f > f")), "")
}

func TestProtectedPathsStayBehind(t *testing.T) {
	b := newBench(t, "mkdir -p d/e swap; echo host | tee rc d/e/rc d/e/f d/f > swap/rc")
	b.run(`echo x > rc; rm -r d swap; echo x > swap; mkdir -p new good/.git bad/.git linked/.git; echo x | tee new/rc > new/f
		echo harmless | tee good/.git/config > plain; echo harmful > bad/.git/config; ln -s ../../plain linked/.git/config`)
	rules := Rules{Protected: func(path string, staged Staged) bool {
		if filepath.Base(path) != ".git" {
			return filepath.Base(path) == "rc"
		}
		names, errNames := staged.Names(path)
		config, err := staged.ReadFile(path + "/config")
		if _, absent := staged.ReadFile(path + "/absent"); errors.Is(err, fs.ErrNotExist) ||
			!errors.Is(absent, fs.ErrNotExist) || !staged.OnHost(b.work+"/rc") {
			t.Errorf("%s: %v, %v", path, err, absent)
		}
		return staged.OnHost(path) || errNames != nil || !slices.Equal(names, []string{"config"}) ||
			string(config) != "harmless\n"
	}}
	b.equal(b.describe(b.changes(rules)),
		"added bad, deleted d/e/f, deleted d/f, added good/.git/config, added linked, added new/f, added plain, "+
			"without bad/.git, without d/e/rc, without linked/.git, without new/rc, without rc, without swap, without swap/rc")
	result, err := b.tryApply(rules)
	if check(t, err); len(result.LeftOut) != 7 {
		t.Errorf("%+v", result)
	}
	b.equal(b.host("find . ! -type d | LC_ALL=C sort; cat rc"),
		"./d/e/rc\n./good/.git/config\n./new/f\n./plain\n./rc\n./swap/rc\nhost\n")
}

func TestTheStateDirectoryIsAlwaysProtected(t *testing.T) {
	b := benchIn(t, tempDir(t))
	b.store.StateDir = b.work + "/state"
	b.begin()
	b.equal(b.describe(b.run("echo x | tee state/key > f")), "added f, without state")
}

func TestDiff(t *testing.T) {
	b := newBench(t, `seq 20 > text; mkdir .git secrets; echo canary | tee .env > secrets/key; printf 'a\0' > binary; : > private`)
	b.run(`sed -i '2d; s/^18$/x/' text; echo x | tee -a .env binary > .git/HEAD; rm -r secrets; mkfifo pipe; mkdir empty; chmod 600 private
		truncate -s 1T huge; printf x > 'odd
name'`)
	masked := Rules{Masked: func(path string) bool { return path == b.work+"/.env" || path == b.work+"/secrets" }}
	b.equal(b.diff(masked), `# changed (masked): .env
# added (git's own): .git/HEAD
# changed (binary): binary
# added (directory): empty
# added (too large): huge
diff --git "a/odd\012name" "b/odd\012name"
new file mode 100644
--- /dev/null
+++ "b/odd\012name"
@@ -0,0 +1,1 @@
+x
\ No newline at end of file
# added (special file): pipe
# changed (mode 0600): private
# deleted (masked): secrets/key
diff --git a/text b/text
--- a/text
+++ b/text
@@ -1,5 +1,4 @@
 1
-2
 3
 4
 5
@@ -15,6 +14,6 @@
 15
 16
 17
-18
+x
 19
 20
`)
	if control := b.diff(Rules{}, b.work+"/secrets"); !strings.Contains(control, "-canary") ||
		strings.Contains(control, "text") {
		t.Errorf("the control: %s", control)
	}
	if _, err := b.tryApply(Rules{}, "absent"); err == nil || !strings.Contains(err.Error(), "nothing is staged") {
		t.Errorf("got %v", err)
	}
}

func TestDiffPastItsBounds(t *testing.T) {
	b := newBench(t, "seq 9000 > f")
	b.run("sed -i '2~2s/$/x/' f")
	check(t, os.WriteFile(b.dir+"/patch", []byte(b.diff(Rules{})), 0o644))
	want := snapshot(t, b.view(), false)
	b.host("git apply ../patch")
	snapshot(t, b.work, false).mustEqual(t, "patched", want)
}

func TestAHostileLayer(t *testing.T) {
	b := newBench(t, `mkdir d $OUTSIDE; echo canary > $OUTSIDE/f; echo host | tee d/kept > f; ln -s $OUTSIDE out; truncate -s 1T same`)
	outside := snapshot(t, b.dir+"/outside", true)
	b.run(`rm out f; mkdir out; echo x > out/f; ln -s $OUTSIDE/f f; ln -s $OUTSIDE d/link; mkfifo pipe
		echo x > suid; chmod 6755 suid; mkdir sgid; chmod 2755 sgid; mkdir -p shut/in; echo x > shut/in/f; chmod 0 shut/in/f shut/in shut
		echo x > sparse; truncate -s 1T sparse; echo y >> sparse; ln sparse twin; touch -d 2400-01-01 sparse`)
	b.unmount()
	upper := b.upper()
	b.shell(upper, "truncate -s 1T same")
	check(t, errors.Join(
		unix.Mknod(upper+"/socket", unix.S_IFSOCK|0o600, 0),
		unix.Setxattr(upper, opaqueXattr, []byte("y"), 0),
		unix.Setxattr(upper+"/d", opaqueXattr, []byte(strings.Repeat("y", 999)), 0),
		unix.Setxattr(upper+"/d", "user.overlay.redirect", []byte("/../outside"), 0),
		unix.Setxattr(upper+"/suid", "user.overlay.metacopy", nil, 0),
		unix.Setxattr(upper+"/suid", "user.note", []byte("x"), 0),
	))
	leftOut := 1
	if os.Geteuid() == 0 {
		leftOut++
		check(t, unix.Mknod(upper+"/device", unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3))))
	}
	if size, err := b.set.Size(); err != nil || size > 1<<20 {
		t.Errorf("the size is %d (%v)", size, err)
	}
	if patch := b.diff(Rules{}); strings.Contains(patch, "canary") {
		t.Errorf("the diff followed a symlink:\n%s", patch)
	}
	if result := b.apply(); len(result.LeftOut) != leftOut || result.Applied.Deleted != 1 {
		t.Errorf("%+v", result)
	}
	snapshot(t, b.dir+"/outside", true).mustEqual(t, "outside", outside)
	b.equal(b.host("ls; stat -c %a suid sgid shut; stat -c %h twin; cat d/kept out/f; tail -c 2 sparse; du -sm sparse"),
		"d\nf\nout\npipe\nsame\nsgid\nshut\nsparse\nsuid\ntwin\n755\n755\n0\n2\nhost\nx\ny\n1\tsparse\n")
	if _, err := unix.Getxattr(b.work+"/suid", "user.note", nil); !errors.Is(err, unix.ENODATA) {
		t.Errorf("the xattr: %v", err)
	}
}

func TestAVeryDeepTree(t *testing.T) {
	const depth, payload = 3000, 1 << 20
	b := newBench(t, "")
	d, err := b.set.access.openPath(b.upper())
	check(t, err)
	for range depth {
		check(t, d.act(opMkdir, "deep", ""))
		above := d
		d, err = above.sub("deep")
		above.close()
		check(t, err)
	}
	defer d.close()
	before, err := b.set.Size()
	check(t, err)
	f, err := d.create("f")
	check(t, err)
	_, err = f.Write(make([]byte, payload))
	check(t, errors.Join(err, f.Close()))
	if size, err := b.set.Size(); err != nil || size < before+payload {
		t.Errorf("the size went from %d to %d (%v)", before, size, err)
	}
	if result := b.apply(); len(result.LeftOut) != 1 || result.LeftOut[0].Reason != reasonDeep {
		t.Errorf("%+v", result)
	}
	b.equal(b.shell(b.dir, "ls -A state/changes"), "")
}

func TestChangesUnderARunningJob(t *testing.T) {
	b := newBench(t, smallTree)
	view, done := b.view(), make(chan struct{})
	go func() {
		defer close(done)
		for range 100 {
			for _, name := range []string{view + "/f", view + "/d"} {
				_ = errors.Join(os.RemoveAll(name), os.MkdirAll(name+"/sub/x", 0o755), os.RemoveAll(name),
					os.Symlink("g", name),
					os.Remove(name), unix.Mkfifo(name, 0o644), os.Remove(name),
					os.WriteFile(name, []byte("x\n"), 0o644))
			}
		}
	}()
	defer func() { <-done }()
	for running := true; running; {
		select {
		case <-done:
			running = false
		default:
		}
		b.changes(Rules{})
		_, err := b.set.Size()
		check(t, err)
	}
	b.apply()
	b.equal(b.host("cat f d"), "x\nx\n")
}
