package e2e

import (
	"archive/tar"
	"bytes"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cordon/cordon/test/internal/harness"
)

// These tests cover everyday work that meets the seccomp filter, the PID namespace or the single mapped user.

// wantAsOutside runs the script in two new directories, in plain bash and in a sandbox. It compares the outcomes, and
// the trees as the host sees them.
func wantAsOutside(t *testing.T, f *harness.Fixture, prepare, script string) {
	t.Helper()
	const list = "; find . -name .git -prune -o -printf '%p %M\n' | sort"
	f.OnHost("for dir in plain confined; do mkdir $dir; (cd $dir; " + prepare + "); done")
	plain := f.Finish(f.Unconfined("bash", "-c", "set -e; cd plain; "+script)).Want(t, 0)
	plain.WantEqual(t, script, harness.OutcomeOf(t, f.Result("-c", "set -e; cd confined; "+script)))
	if want, got := f.OnHost("cd plain"+list), f.OnHost("cd confined"+list); got != want {
		t.Errorf("plain bash left\n%s\ncordon left\n%s", want, got)
	}
}

func TestSetgidDirectoriesWorkAsOutside(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		wantAsOutside(t, f, "chmod 2775 .; mkdir -p src/sub; echo x > src/f; git init -q --shared=group old", `
			mkdir out; chmod 755 out; chmod -R u+w src; cp -a src copied; rsync -a src/ synced
			python3 -c 'import shutil; shutil.copytree("src", "tree")'
			mkdir unpacked; chmod g-s unpacked; tar -c src | tar -xp -C unpacked
			mkdir -m 6750 both; ln -s out link; chmod 2700 link; (cd src; chmod 3770 ../src/sub "$PWD")
			git init -q --shared new; stat -c %A new/.git/objects
			cd old; echo x > f; git add f; stat -c %A .git/objects/??`)
	})
}

func TestContainSetgidIsOnlyForDirectories(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		// None of these files is a program, so the control creates nothing that could be run.
		f.OnHost("mkdir dir a ../data; touch file b; mkfifo fifo; ln -s file link; ln -s /proc/self/cwd/dir magic")
		f.Try([]harness.Attempt{
			{"chmod 2700 dir", "ok", "ok"},
			{"fchmod 6700 dir", "ok", "ok"},
			{"chmod-own 2700 dir", "ok", "ok"},
			{"chmod 2700 absent", "ENOENT", "ENOENT"},
			{"chmod 2700 file/below", "ENOTDIR", "ENOTDIR"},
			{"chmod 2600 link", "EPERM", "ok"},
			{"chmod 2600 fifo", "EPERM", "ok"},
			{"chmod-own 4600 file", "EPERM", "ok"},
			{"chmod-swapped a b", "EPERM", "ok"},
			{"chmod 2700 ../data", "EROFS", "ok"},
			// pid 1 would follow this to a directory of its own.
			{"chmod 2700 magic", "ELOOP", "ok"},
			{"listener", "EPERM", "ok"},
		}, "--ro", f.Path("data"))
	})
}

// An approved directory gives later jobs a new filter and a new listener.
func TestSetgidDirectoriesAfterAGrant(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Configure("security: {directory_mode: auto}")
		c, data := f.Serve(), f.Mkdir("data")
		c.Output("touch file")
		harness.ExitOf(c.Run("run_bash", harness.Arguments{
			Command: "probe chmod 2700 . , chmod 2600 " + f.Path("ws/file"), WorkingDir: data,
		})).Want(t, 0, "ok\nEPERM\n")
	})
}

// The kernel allows only one listener, so under another one pid 1 answers nothing.
func TestContainUnderAnotherListener(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.OnHost("mkdir dir; touch file")
		attempts := []harness.Attempt{
			{"chmod 2700 dir", "EPERM", harness.Untried},
			{"chmod 4600 file", "EPERM", harness.Untried},
			{"chmod 600 file", "ok", harness.Untried},
			{"chown 1234 file", "EINVAL", harness.Untried},
			{"limit-threads init", "EPERM", harness.Untried},
			{"openat2", "ENOSYS", harness.Untried},
		}
		cmd := f.Unconfined(harness.BinDir+"/probe", "under-listener", harness.BinDir+"/cordon")
		cmd.Stdin = strings.NewReader(strings.Join(harness.Confined(nil, harness.ProbeArgs(attempts)...), "\n"))
		f.Compare("inside", f.Finish(cmd), attempts)
	})
}

func TestPrlimitWorksAsOutside(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("ws/limits.py", `import os, resource, subprocess
child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
for pid in child.pid, os.getpid():
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (64, 128))
    print(resource.prlimit(pid, resource.RLIMIT_NOFILE, (32, 64)), resource.prlimit(pid, resource.RLIMIT_NOFILE))
subprocess.run(["prlimit", "--pid", str(child.pid), "--nofile=16:16"], check=True)
print(resource.prlimit(child.pid, resource.RLIMIT_NOFILE))
child.communicate()
try:
    resource.prlimit(child.pid, resource.RLIMIT_NOFILE, (8, 8))
except ProcessLookupError:
    print("gone")
`)
		wantAsOutside(t, f, "true", "python3 ../limits.py")
	})
}

func TestLimitsOfOwnProcessesCanBeSet(t *testing.T) {
	harness.ForEachCaller(t, func(_ *testing.T, f *harness.Fixture) {
		f.Try([]harness.Attempt{{"limit-threads init", "EPERM", harness.Untried}, {"limit-threads child", "ok", "ok"}})
	})
}

func TestSandboxesGiveDifferentPIDs(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		// Without a random start, the first pid depends only on how many threads pid 1 has.
		const runs, threads = 4, 100
		var pids []int
		for range runs {
			pids = append(pids, harness.Decode[int](t, f.Cordon("run", "-c", "echo $$").Want(t, 0).Stdout))
		}
		if slices.Max(pids)-slices.Min(pids) < threads {
			t.Errorf("the commands had the pids %v", pids)
		}
	})
}

func TestForeignProgramInAScriptGetsAHint(t *testing.T) {
	harness.Need(t, runtime.GOARCH == "amd64", "x86-64")
	harness.ForEachCaller(t, func(_ *testing.T, f *harness.Fixture) {
		f.Write("ws/exit.s", ".globl _start\n_start: movl $1, %eax\nmovl $0, %ebx\nint $0x80\n")
		f.Write("ws/Makefile", "all:\n\t./old\n")
		f.OnHost("as --32 -o exit.o exit.s; ld -m elf_i386 -o old exit.o; ./old")
		wantHints(f.Serve(), []hintRow{
			{"./old || exit 1", "32-bit"},
			{"./old; true", "32-bit"},
			{"{ ./old; } 2> /dev/null; exit", "32-bit"},
			{"make", "32-bit"},
			{`python3 -c 'import subprocess; subprocess.check_call("./old")'`, "32-bit"},
			{"echo Bad system call", noHint},
			{"kill -l >&2; false", noHint},
		})
	})
}

func TestACLsOfOtherUsers(t *testing.T) {
	needProgram(t, "setfacl")
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.OnHost(`setfacl -m g:4500:rwx,d:g:4500:rwx .; mkdir dir; echo one | tee dir/file own > file; chmod 750 file
			setfacl -m u:4501:rw own`)
		acl := func(path string) string { return f.OnHost("getfacl --numeric --omit-header " + path) }
		c := f.Serve()

		// What a directory hands down survives a copy and an edit.
		const hint = "ACL's entries"
		want := acl("file")
		for script, path := range map[string]string{
			"cp -p file copy": "copy", "sed -i s/one/two/ file": "file",
			`python3 -c 'import shutil; shutil.copy2("file", "python")'`: "python",
		} {
			result := c.Bash(script)
			harness.WantHint(t, result, hint)
			if got := acl(path); got != want || result.ExitCode != 0 || result.Stderr != "" {
				t.Errorf("%s: status %d, %q\n%swant\n%s", script, result.ExitCode, result.Stderr, got, want)
			}
		}
		harness.ExitOf(c.Bash("cp -a dir tree")).Want(t, 0)
		if got, want := acl("tree tree/file"), acl("dir dir/file"); got != want {
			t.Errorf("cp -a gave\n%swant\n%s", got, want)
		}

		// A file's own entry cannot be copied. Python does not say so, but the hint does.
		harness.ExitOf(c.Bash("cp -p own refused")).Want(t, 1, "Invalid argument")
		wantHints(c, []hintRow{
			{`python3 -c 'import shutil; shutil.copy2("own", "silent")'`, hint},
			{"echo two > own; cp own plain", noHint},
			{`python3 -c 'import os; os.setxattr("own", "user.note", bytes(44))'`, noHint},
		})
		if !strings.Contains(acl("own"), "user:4501:rw") {
			t.Errorf("writing into a file lost its entry:\n%s", acl("own"))
		}
	})
}

// foreignArchive returns a tar archive whose members belong to somebody else.
func foreignArchive(t *testing.T) string {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for i, h := range []tar.Header{
		{Name: "tree/", Typeflag: tar.TypeDir, Mode: 0o750},
		{Name: "tree/link", Typeflag: tar.TypeSymlink, Linkname: "absent"},
		{Name: "tree/program", Mode: 0o755},
		{Name: "tree/read-only", Mode: 0o440},
		{Name: "tree/team/", Typeflag: tar.TypeDir, Mode: 0o2775},
		{Name: "tree/team/notes", Mode: 0o664},
	} {
		h.Uid, h.Gid, h.ModTime = 4500, 4501, time.Date(2001+i, 2, 3, 4, 5, 6, 0, time.UTC)
		harness.Check(t, w.WriteHeader(&h))
	}
	harness.Check(t, w.Close())
	return archive.String()
}

func TestRootRestoresModesAndTimesOfForeignFiles(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"cpio", "zip", "unzip", "rsync"} {
		needProgram(t, name)
	}
	f := harness.RootFixture(t)
	f.Write("ws/a.tar", foreignArchive(t))
	// The sandbox's root may read the original only as anyone else may.
	f.OnHost(`tar -xf a.tar; find tree -depth | cpio --quiet -o -H newc > a.cpio; zip -qry a.zip tree
		chmod -R o+rX tree`)
	c := f.Serve()
	for name, script := range map[string]string{
		"tar":    "tar --same-owner -xf ../../a.tar",
		"cp":     "cp -a ../../tree .",
		"rsync":  "rsync -a ../../tree .",
		"python": `python3 -c 'import tarfile; tarfile.open("../../a.tar").extractall()'`,
		"cpio":   "cpio --quiet -idm < ../../a.cpio",
		"unzip":  "unzip -qXK ../../a.zip",
	} {
		enter := func(side string) string { return "mkdir -p " + side + "/" + name + "; cd $_; " }
		// Some of the programs leave the time of a symlink or a directory as it falls, so times of today are left out.
		const list = `find tree \( -mtime +1 -printf '%p %M %T@\n' -o -printf '%p %M\n' \) | sort`
		want := f.OnHost(enter("plain") + script + "; test $(stat -c %u tree/program) = 4500; " + list)
		result := c.Bash(enter("confined") + script)
		harness.ExitOf(result).Want(t, 0)
		harness.WantHint(t, result, "kept its owner", "security.refuse_chown")
		if got := f.OnHost(enter("confined") + list); got != want || result.Stderr != "" {
			t.Errorf("%s: %s\n%swant\n%s", script, result.Stderr, got, want)
		}
	}
	if given := f.OnHost("find confined ! -uid 0 -o ! -gid 0"); given != "" {
		t.Errorf("these files were given away:\n%s", given)
	}
	wantHints(c, []hintRow{{"chown 0:0 a.tar; chown 0 a.tar; chgrp 0 a.tar; cp -a a.tar b.tar", noHint}})
}

func TestRootIsToldHowToUnpackReadOnlyDirectories(t *testing.T) {
	t.Parallel()
	needProgram(t, "rsync")
	f := harness.RootFixture(t)
	f.OnHost("mkdir -p tree/sub; touch tree/file tree/sub/file; chmod 555 tree tree/sub; tar -cf a.tar tree")
	for _, script := range []string{`tar -xf a.tar -C "$out"`, `rsync -a tree "$out"`} {
		script = `out=$(mktemp -d -p .); ` + script + ` && stat -c %a "$out"/tree/sub`
		harness.WantHint(t, f.Result("-c", script), "no capabilities", "--user nobody")
		harness.OutcomeOf(t, f.Result("--user", "nobody", "-c", script)).Want(t, 0, "555")
	}
	harness.WantHint(t, f.Result("-c", "touch tree/new"), "no capabilities", f.Path("ws/tree")+" ")
	// Nobody else could write there on the host either.
	harness.OutcomeOf(t, f.Result("--user", "nobody", "-c", "touch tree/new")).Want(t, 1)
}

func TestRefusedSetuidBitIsReportedForASilentProgram(t *testing.T) {
	harness.ForEachCaller(t, func(_ *testing.T, f *harness.Fixture) {
		wantHints(f.Serve(), []hintRow{
			{"touch file; chmod -f g+s file; true", "setuid"},
			{"chmod g+s file", "setuid"},
			{"mkdir dir; chmod g+s dir", noHint},
		})
	})
}

func TestChownThatIsIgnoredStillFails(t *testing.T) {
	t.Parallel()
	f := harness.RootFixture(t)
	f.OnHost("touch file other ../data; chown 4500 other")
	f.Try([]harness.Attempt{
		{"chown 1234 file", "ok", "ok"},
		{"chown 1234 absent", "ENOENT", "ENOENT"},
		{"chown 1234 other", "EPERM", "ok"},
		{"chown 1234 ../data", "EROFS", "ok"},
	}, "--ro", f.Path("data"))

	f.Configure("security: {refuse_chown: true}")
	f.Cordon("run", "-c", "touch new; chown 1234 new").Want(t, 1, "Invalid argument", "--no-preserve=ownership")
}

func TestOnlyTheJobThatLostAnOwnerIsTold(t *testing.T) {
	t.Parallel()
	f := harness.RootFixture(t)
	c := f.Serve()
	wait := c.Start(t.Context(), harness.Arguments{Command: "touch ready; until [ -e done ]; do sleep 0.05; done"})
	harness.Eventually(t, "the other job", func() bool { return f.Exists("ws/ready") })
	harness.WantHint(t, c.Bash("chown 1234 ready; touch done"), "kept its owner")
	harness.OutcomeOf(t, *wait()).Want(t, 0)
}
