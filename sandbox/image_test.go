package sandbox

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox/internal/fileop"
)

// An imageRig has an image of a static busybox, which has no C library and no dynamic loader.
type imageRig struct {
	t         *testing.T
	host      *Host
	spec      Spec
	dir, root string
}

func newImageRig(t *testing.T) *imageRig {
	t.Helper()
	h, spec, dir := testHost(t)
	r := &imageRig{t: t, host: h, spec: spec, dir: dir, root: dir + "/image"}
	// A rerun has no PATH.
	busybox, err := os.ReadFile("/bin/busybox")
	check(t, err)
	r.write("/bin/busybox", string(busybox))
	for _, name := range strings.Fields("sh cat ls mv rm mkdir ln dd id touch readlink") {
		r.symlink("/bin/"+name, "busybox")
	}
	image := NewImage(r.root, 8<<20)
	t.Cleanup(func() { check(t, image.Close()) })
	r.spec.Root, r.spec.Mounts, r.spec.Links = Root{Image: image, Writable: true}, spec.Mounts[:1], nil
	r.spec.Etc = map[string]string{"resolv.conf": "nameserver 127.0.0.1\n", "npmrc": "own\n", "gitconfig": "own\n"}
	return r
}

func (r *imageRig) write(path, text string) {
	r.t.Helper()
	check(r.t, os.MkdirAll(filepath.Dir(r.root+path), 0o755))
	check(r.t, os.WriteFile(r.root+path, []byte(text), 0o755))
}

func (r *imageRig) symlink(path, target string) {
	r.t.Helper()
	check(r.t, os.MkdirAll(filepath.Dir(r.root+path), 0o755))
	check(r.t, os.Symlink(target, r.root+path))
}

func (r *imageRig) start() *Sandbox { return startForTest(r.t, r.host, r.spec) }

func (r *imageRig) expect(s *Sandbox, script, want string) {
	r.t.Helper()
	if got := output(r.t, s, script); !strings.Contains(got, want) || want == "" && got != "" {
		r.t.Errorf("%s: got %q, want %q", script, got, want)
	}
}

// snapshot describes every file beneath dir.
func snapshot(t *testing.T, dir string) string {
	t.Helper()
	var text strings.Builder
	check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			text.WriteString(path + " " + fs.FormatFileInfo(info) + info.ModTime().String() + "\n")
		}
		return err
	}))
	return text.String()
}

func TestImageIsAPrivateWritableRoot(t *testing.T) {
	r := newImageRig(t)
	r.write("/opt/old/file", "image\n")
	r.write("/etc/passwd", "daemon:x:1:1::/:/bin/false\n")
	before := snapshot(t, r.root)
	s := r.start()
	r.expect(s, "ls /usr; cat /opt/old/file /etc/passwd",
		"No such file or directory\nimage\ndaemon:x:1:1::/:/bin/false\ntester:")
	r.expect(s, "rm -r /opt/old && mkdir /opt/old /new && echo made > /new/file && ls /opt/old", "")
	r.expect(s, "echo host > "+r.dir+"/work/file; cat /new/file", "made\n")
	r.expect(s, "dd if=/dev/zero of=/big bs=1M count=9; rm /big", "No space left")
	r.expect(s, "touch /.cordon/lib/x /.cordon/x /dev/x 2>&1 | busybox grep -c Read-only", "3\n")

	// Another sandbox sees the changes, also after the first has gone.
	check(t, s.Close())
	r.spec.Root.Writable = false
	readOnly := r.start()
	r.expect(readOnly, "cat /new/file "+r.dir+"/work/file", "made\nhost\n")
	r.expect(readOnly, "touch /new/other", "Read-only file system")

	other := NewImage(r.root, 1<<20)
	defer other.Close()
	r.spec.Root.Image = other
	r.expect(r.start(), "cat /opt/old/file /new/file", "image\ncat: can't open '/new/file'")
	if after := snapshot(t, r.root); after != before {
		t.Errorf("the image changed from\n%s\nto\n%s", before, after)
	}
}

func TestImageSymlinksLeadNowhereOnTheHost(t *testing.T) {
	for name, paths := range map[string][]string{
		"directories": {"/etc", "/home", "/tmp", "/var", "/.cordon", "/dev", "/proc", "/sys", "/.image"},
		"files": {
			"/etc/passwd", "/etc/group", "/etc/hosts", "/etc/resolv.conf", "/etc/gitconfig", "/etc/npmrc", "/etc/later",
			"/etc/mtab", "/home/tester", "/var/tmp",
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newImageRig(t)
			canary := r.dir + "/canary"
			check(t, errors.Join(os.Mkdir(canary, 0o777), os.WriteFile(canary+"/passwd", []byte("secret\n"), 0o666)))
			for i, path := range paths {
				target := canary
				if name == "files" {
					target += "/passwd"
				}
				r.symlink(path, []string{"", "../../../../../../.."}[i%2]+target)
			}
			before := snapshot(t, canary)
			s := r.start()
			check(t, s.AppendEtc("later", "appended\n"))
			r.expect(s, "cat /etc/resolv.conf /etc/npmrc /etc/later", "nameserver 127.0.0.1\nown\nappended\n")
			r.expect(s, "busybox grep -r secret /etc/passwd /etc/group /etc/gitconfig", "")
			r.expect(s, "touch /tmp/x /home/tester/x "+r.dir+"/work/x; id -un", "tester\n")
			for _, path := range []string{r.dir + "/home/x", r.dir + "/work/x"} {
				_, err := os.Stat(path)
				check(t, err)
			}
			if after := snapshot(t, canary); after != before {
				t.Errorf("the host's files changed from\n%s\nto\n%s", before, after)
			}
		})
	}
}

func TestImageKeepsItsFilesBesideAMount(t *testing.T) {
	r := newImageRig(t)
	r.write("/var/home/other/file", "other\n")
	r.symlink("/home", "var/home")
	r.write("/etc/gitconfig", "image\n")
	r.write("/srv/me/file", "mine\n")
	r.write("/bin/blocked", "#!/bin/sh\necho ran\n")
	r.expect(r.start(), "cat /home/other/file /etc/gitconfig; blocked",
		"other\nimage\n\n[include]\n\tpath = /.cordon/etc/gitconfig\nran\n")

	r.spec.Home, r.spec.Root.HasHome, r.spec.Root.Hidden = "/srv/me", true, []string{"/bin/blocked", "/bin/absent"}
	r.expect(r.start(), "cat /srv/me/file; /bin/blocked", "mine\nsh: /bin/blocked: Permission denied")
}

func TestImageDirectoriesAboveAMountCannotBeRenamed(t *testing.T) {
	r := newImageRig(t)
	s := r.start()
	r.expect(s, "mv /home /moved", "busy")
	r.expect(s, "mkdir /free && mv /free /moved && echo a > /home/a && ln /home/a /b", "")

	// The lock of one sandbox does not bind another, so the first must notice.
	r.spec.Home = "/elsewhere"
	r.expect(r.start(), "mv /home /gone", "")
	if err := s.Check(); !errors.Is(err, ErrGone) {
		t.Errorf("got %v, want ErrGone", err)
	}
}

func TestImageKeepsAMountOverOneOfCordonsFiles(t *testing.T) {
	r := newImageRig(t)
	check(t, os.WriteFile(r.dir+"/npmrc", []byte("mounted\n"), 0o644))
	r.spec.Binds = []Bind{{Source: r.dir + "/npmrc", Path: "/etc/npmrc"}}
	first, second := r.start(), r.start()
	check(t, second.AppendEtc("npmrc", "more\n"))
	r.expect(first, "cat /etc/npmrc", "mounted\n")
	r.expect(second, "cat /etc/npmrc", "mounted\n")
}

func TestImageGetsADirectoryWhileItRuns(t *testing.T) {
	r := newImageRig(t)
	dir, err := os.MkdirTemp("/var/tmp", "cordon-test-")
	check(t, err)
	defer os.RemoveAll(dir)
	check(t, os.WriteFile(dir+"/file", []byte("granted\n"), 0o644))
	s := r.start()
	r.expect(s, "rm /var/tmp && mkdir /elsewhere && touch /elsewhere/kept && ln -s /elsewhere /var/tmp", "")
	check(t, s.Mount(Mount{Path: dir, Writable: true, IDMapped: true}))
	r.expect(s, "cat "+dir+"/file /var/tmp/kept; mv /var/tmp /var/moved", "granted\nmv: can't rename '/var/tmp'")
}

func TestImageLoadsNothingIntoCordonsProcesses(t *testing.T) {
	r := newImageRig(t)
	// The loader complains of a library that it cannot preload, and a broken libc would end the program.
	r.write("/etc/ld.so.preload", "/evil.so\n")
	for _, path := range []string{"/lib64/ld-linux-x86-64.so.2", "/lib/libc.so.6", "/etc/ld.so.cache"} {
		r.write(path, "broken")
	}
	// The host's own loader is the control.
	trace, err := exec.Command("/usr/bin/ldd", "/bin/true").Output()
	check(t, err)
	var hostLoader string
	for word := range strings.FieldsSeq(string(trace)) {
		if strings.Contains(word, "/ld-") {
			hostLoader = word
		}
	}
	content, err := os.ReadFile(hostLoader)
	check(t, err)
	r.write("/control", string(content))
	s := r.start()
	r.expect(s, "/control --library-path /.cordon/lib /.cordon/lib/cordon "+fileop.Argument, "/evil.so")

	var out strings.Builder
	job, err := s.Start(t.Context(), Command{
		Path: "/proc/self/exe", Args: []string{"cordon", fileop.Argument}, Dir: "/", Stdout: &out,
		Stdin: strings.NewReader(`{"Op": "stat_file", "Path": "/control"}`),
	})
	check(t, err)
	exit := waitForJob(t, job)
	if text := out.String(); exit.Code != 0 || !strings.HasPrefix(text, "{") || !strings.Contains(text, "control") {
		t.Errorf("the file tool ended with %d, and wrote %q", exit.Code, text)
	}
	check(t, s.Close())
	if len(s.initStderr) > 0 {
		t.Errorf("pid 1 wrote %q", s.initStderr)
	}
}

func TestImageLetsRootPretendToDropPrivileges(t *testing.T) {
	r := newImageRig(t)
	r.write("/etc/passwd", "root:x:0:0::/root:/bin/sh\ndaemon:x:1:1::/:/bin/sh\n")
	r.spec.User, r.spec.IDs = "root", &IDs{}
	const drop = "busybox start-stop-daemon -S -c daemon -n none -a /bin/id -- -u"
	r.expect(r.start(), drop, "0\n")
	r.spec.Root.Writable = false
	r.expect(r.start(), drop, "Operation not permitted")
}

// Before Linux 6.6 an unprivileged user's changes are on the disk, where a command can leave a directory with mode 0.
func TestImageRemovesClosedDirectories(t *testing.T) {
	r := newImageRig(t)
	check(t, r.start().Close())
	image := r.spec.Root.Image
	check(t, errors.Join(os.MkdirAll(image.diskDir+"/closed/sub", 0o755), os.Chmod(image.diskDir+"/closed", 0)))
	check(t, image.Close())
	if _, err := os.Lstat(image.diskDir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v, want ErrNotExist", err)
	}
}

func TestUnprivilegedUsersImages(t *testing.T) {
	if !isRoot() {
		t.Skip("the other tests are this one")
	}
	rerun(t, "^TestImage", unprivileged())
}
