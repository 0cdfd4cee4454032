package stage

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func (b *bench) list() []Summary {
	b.Helper()
	list, err := b.store.List(func(Info) (Rules, bool) { return Rules{}, true })
	check(b, err)
	return list
}

func TestListing(t *testing.T) {
	b := newBench(t, smallTree)
	for i := range 9 {
		check(t, b.set.Record(strings.Repeat("é", 60*i)))
	}
	b.run("rm -r d; echo x | tee f > n")
	older := b.set.id
	b.begin()

	list := b.list()
	if len(list) != 2 || !list[0].Live || list[0].ID != b.set.id {
		t.Fatalf("%+v", list)
	}
	s := list[1]
	if s.ID != older || s.Live || s.Err != nil || s.Counts != (Counts{1, 1, 2}) || s.Size == 0 ||
		s.OwnerName != "name" ||
		len(s.Commands) != maxCommands || len(s.Commands[4]) > maxCommandBytes+3 || !s.Expires.After(s.Created) {
		t.Errorf("%+v", s)
	}
	check(t, os.RemoveAll(b.work))
	if list := b.list(); len(list) != 2 || list[1].Err == nil {
		t.Errorf("without the workspace: %+v", list)
	}
	check(t, b.set.Discard())
	for _, id := range []string{b.set.id, "", "..", "../changes/" + older} {
		if _, err := b.store.Open(id); !errors.Is(err, ErrNotFound) {
			t.Errorf("%q: %v", id, err)
		}
	}
}

func TestSweep(t *testing.T) {
	b := benchIn(t, tempDir(t))
	expire := func() string {
		b.begin()
		b.run("touch kept")
		b.set.manifest.TTL = -time.Hour
		check(t, b.set.Record("true"))
		return b.set.id
	}
	idle, half := expire(), expire()
	b.run("echo x > f")
	killIn(b, swapping, func() bool { return true })
	live := expire()
	b.shell(b.dir, "cd state/changes; mkdir 000000000000 111111111111; touch -d 2001-01-01 000000000000")

	if list := b.list(); len(list) != 3 {
		t.Errorf("a listing removed a set, and its caller cannot record that: %+v", list)
	}
	if swept, err := b.store.Sweep(); err != nil || len(swept) != 1 || swept[0].ID != idle || swept[0].Unused {
		t.Errorf("swept %+v (%v)", swept, err)
	}
	if list := b.list(); len(list) != 2 || list[0].ID != live || list[1].ID != half || !list[1].HalfApplied {
		t.Errorf("%+v", list)
	}
	b.equal(b.shell(b.dir, "ls state/changes | grep -v -e "+half+" -e "+live), "111111111111\n")
}

func TestSweepRemovesAnEmptySetThatNobodyHolds(t *testing.T) {
	for script, wantRemoved := range map[string]bool{
		":": true, "touch d/brief; rm d/brief": true,
		"touch n": false, "mkdir n": false, "rm f": false, "chmod 700 d": false, "chmod 700 .": false,
		"rm -r d; mkdir d": false,
		// A copy that equals the host's file is kept, since telling would mean reading both.
		"touch f": false,
	} {
		b := newBench(t, smallTree)
		b.run(script)
		b.unmount()
		if swept, err := b.store.Sweep(); err != nil || len(swept) > 0 {
			t.Errorf("%s: a live set was swept: %+v (%v)", script, swept, err)
		}
		b.close()
		swept, err := b.store.Sweep()
		check(t, err)
		if removed := len(b.list()) == 0; removed != wantRemoved || removed != (len(swept) == 1 && swept[0].Unused) {
			t.Errorf("%s: removed: %v, swept: %+v", script, removed, swept)
		}
	}
}

func TestSweepLeavesAnEmptySetThatIsStillMounted(t *testing.T) {
	b := newBench(t, smallTree)
	b.view()
	b.set.Close()
	if swept, err := b.store.Sweep(); err != nil || len(swept) > 0 {
		t.Errorf("swept %+v (%v)", swept, err)
	}
}

func TestAnOmissionSaysWhetherItIsProtected(t *testing.T) {
	b := newBench(t, smallTree)
	b.run("touch n; rm -r d; touch d")
	rules := Rules{Protected: func(path string, _ Staged) bool { return path == b.work+"/n" || path == b.work+"/d/f" }}
	var got []string
	for _, o := range b.changes(rules).LeftOut {
		got = append(got, fmt.Sprint(b.short(o.Path), " ", o.Protected))
	}
	b.equal(strings.Join(got, ", "), "d false, d/f true, n true")
}

func TestALiveSetSurvivesItsProcess(t *testing.T) {
	const holdVariable = "CORDON_TEST_HOLD"
	if path := os.Getenv(holdVariable); path != "" {
		set, err := Store{filepath.Dir(filepath.Dir(path))}.Open(filepath.Base(path))
		check(t, err)
		check(t, set.Record("held"))
		fmt.Print("!")
		_, _ = os.Stdin.Read(make([]byte, 1))
		return
	}
	b := newBench(t, "")
	b.run("echo x > f")
	b.reopen()
	holder := exec.Command("/proc/self/exe", "-test.run", "^"+t.Name()+"$")
	holder.Env = []string{holdVariable + "=" + b.set.path}
	input, errIn := holder.StdinPipe()
	output, errOut := holder.StdoutPipe()
	check(t, errors.Join(errIn, errOut, holder.Start()))
	defer input.Close()
	_, err := output.Read(make([]byte, 1))
	check(t, err)

	b.equal(b.describe(b.changes(Rules{})), "added f")
	if _, err := b.tryApply(Rules{}); !errors.Is(err, ErrLive) || !errors.Is(b.set.Discard(), ErrLive) ||
		!b.list()[0].Live {
		t.Errorf("got %v", err)
	}
	check(t, holder.Process.Kill())
	_ = holder.Wait()
	b.apply()
	b.equal(b.host("cat f"), "x\n")
}

// fixture installs a set that version 1 wrote. Never regenerate it: later releases must open it as it is.
// Git keeps no whiteout, xattr or empty directory, and the workspace's path and inode are the test's.
func fixture(t *testing.T) *bench {
	const id = "0123456789ab"
	b := benchIn(t, tempDir(t))
	b.host(smallTree)
	var root unix.Stat_t
	setDir := b.dir + "/state/changes/" + id
	check(t, errors.Join(unix.Stat(b.work, &root), os.CopyFS(setDir, os.DirFS("testdata/v1"))))
	b.shell(setDir, fmt.Sprintf("sed -i 's|/WORKSPACE|%s|g; s|1000001|%d|' set.json 0/*.json 0/lower; mkdir 0/work; chmod -R u=rwX,go=rX .", b.work, root.Ino))
	check(t, errors.Join(unix.Mknod(setDir+"/0/upper/g", unix.S_IFCHR, 0),
		unix.Setxattr(setDir+"/0/upper/d", opaqueXattr, []byte("y"), 0)))
	var err error
	b.set, err = b.store.Open(id)
	check(t, err)
	return b
}

func TestVersion1(t *testing.T) {
	b := fixture(t)
	info := b.set.Info()
	b.equal(fmt.Sprint(info.Origin, info.Commands, info.Created.Unix(), info.Expires.Year(), info.Dirs),
		fmt.Sprintf("{token-1 agent default %s } [make clean] 1798189200 2126 [%[1]s]", b.work))
	b.equal(b.describe(b.changes(Rules{})), "deleted d/f, added d/new, deleted d/sub/f, deleted g, added lost")
	b.equal(b.shell(b.dir, "ls "+b.view()+"/d"), "new\n")
	_, err := b.tryApply(Rules{}, "lost")
	b.equal(b.conflicts(err), "deleted lost")
	b.apply("d", "g")
	b.equal(b.host("ls . d"), ".:\nd\nf\nspare\n\nd:\nnew\n")
}

func TestVersion1Journal(t *testing.T) {
	b := fixture(t)
	journal, err := os.ReadFile("testdata/v1-swapping.json")
	check(t, errors.Join(err, os.WriteFile(b.set.path+"/swapping.json", journal, 0o600)))
	b.host("mv g .cordon-aabbccddeeff-0.old; echo x > .cordon-aabbccddeeff-1.new")
	check(t, b.set.RollBack())
	b.equal(b.host("ls -A"), "d\nf\ng\nspare\n")
}

func TestALaterVersionIsLeftAlone(t *testing.T) {
	b := fixture(t)
	b.shell(b.set.path, `sed -i 's/"version":1/"version":2/; s/2126/2001/' set.json`)
	if list := b.list(); len(list) != 1 || list[0].Err == nil || !strings.Contains(list[0].Err.Error(), "version 2") {
		t.Errorf("%+v", list)
	}
}

func TestFingerprintShowsThatADirectoryWasReplaced(t *testing.T) {
	b := newBench(t, smallTree)
	fingerprint := func() string {
		sum, err := b.set.Fingerprint()
		check(t, err)
		return sum
	}
	b.run("touch d/brief; rm d/brief")
	before := fingerprint()
	if b.run("ls d"); fingerprint() != before {
		t.Error("reading changed it")
	}
	// This is what "rm -r d; mkdir d" leaves, where the filesystem hands out the same inode again.
	check(t, unix.Setxattr(b.upper()+"/d", opaqueXattr, []byte("y"), 0))
	if b.changes(Rules{}).Deleted == 0 || fingerprint() == before {
		t.Error("it is the same, or nothing is deleted")
	}
}
