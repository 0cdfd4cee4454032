//go:build images

package e2e

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
	"github.com/cordon/cordon/test/internal/images"
)

// demoPostinst does what the maintainer scripts of a daemon's package do.
const demoPostinst = `#!/bin/sh
set -e
groupadd --system demo
useradd --system --gid demo --home-dir /var/lib/demo --create-home demo
install -d -o demo -g demo -m 2750 /var/log/demo
chown -R demo:demo /var/lib/demo
dpkg-statoverride --update --add root demo 2755 /usr/bin/demo-helper
setpriv --reuid demo --regid demo --init-groups sh -c 'echo setpriv >>/var/log/demo/log'
runuser -u demo -- sh -c 'echo runuser >>/var/log/demo/log'
su -s /bin/sh demo -c 'echo su >>/var/log/demo/log'
start-stop-daemon --start --chuid demo --name none --startas /bin/sh -- -c 'echo daemon >>/var/log/demo/log'
chmod 440 /etc/demo.conf
echo more >>/etc/demo.conf
`

// packageRepository serves two packages, of which demo depends on demo-data, as a flat repository on loopback.
func packageRepository(t *testing.T) *harness.Origin {
	builder := harness.NewFixture(t, harness.Self())
	owned := func(entry images.Entry, uid, gid int) images.Entry {
		entry.Uid, entry.Gid = uid, gid
		return entry
	}
	const script = "#!/bin/sh\necho demo runs as $(id -un)\n"
	for name, content := range map[string]struct {
		fields, postinst string
		files            []images.Entry
	}{
		"demo": {"Depends: demo-data\n", demoPostinst, []images.Entry{
			images.Dir("./usr", 0o755), images.Dir("./usr/bin", 0o755), images.Dir("./etc", 0o755),
			images.File("./usr/bin/demo", 0o4755, script), owned(images.File("./usr/bin/demo-mail", 0o2755, script), 0, 8),
			images.File("./usr/bin/demo-helper", 0o755, script), images.File("./etc/demo.conf", 0o644, "first\n"),
		}},
		"demo-data": {"", "#!/bin/sh\n", []images.Entry{
			images.Dir("./opt", 0o755), owned(images.Dir("./opt/closed", 0o555), 1, 1),
			owned(images.File("./opt/closed/data", 0o400, "data\n"), 1, 1),
		}},
	} {
		control := "Package: " + name + "\nVersion: 1\nArchitecture: all\nMaintainer: Nobody <nobody@example.test>\n" +
			content.fields + "Description: a test\n"
		builder.Write("ws/control", control)
		builder.Write("ws/debian-binary", "2.0\n")
		builder.Write("ws/data.tar", string(images.Tar(t, content.files...)))
		builder.Write("ws/control.tar", string(images.Tar(t,
			images.File("./control", 0o644, control), images.File("./postinst", 0o755, content.postinst))))
		builder.OnHost(`deb=` + name + `.deb; ar rc $deb debian-binary control.tar data.tar
			{ cat control; echo "Filename: ./$deb"; echo "Size: $(stat -c %s $deb)"
			echo "SHA256: $(sha256sum $deb | cut -d' ' -f1)"; echo; } >>Packages`)
	}
	return harness.HTTPOrigin(t, http.FileServer(http.Dir(builder.Workspace)).ServeHTTP)
}

func TestImageInstallsDebianPackages(t *testing.T) {
	repository, registry := packageRepository(t), images.NewRegistry(t, nil)
	ref := registry.Push(t, "debian:1", images.Debian(t).With(t,
		images.File("etc/apt/sources.list", 0o644, "deb [trusted=yes] http://"+repository.Host+"/ ./\n"),
		images.File("etc/pam.d/other", 0o644, "auth required pam_permit.so\naccount required pam_permit.so\n"),
		images.File("etc/pam.d/common-auth", 0o644, "auth required pam_permit.so\n"),
		images.File("etc/pam.d/common-account", 0o644, "account required pam_permit.so\n"),
		images.File("etc/pam.d/common-session", 0o644, "session required pam_permit.so\n")))
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		const install = "apt-get update && apt-get install -y demo"
		f.PinNames()
		f.Cordon("run", "--image", ref, "-c", install).Want(t, 100, "may not reach allowed.test")
		flags := []string{"--image", ref, "--allow-host", repository.Host}
		f.Cordon(append(append([]string{"run", "--user", "daemon"}, flags...), "--", "dpkg", "--configure", "-a")...).
			Want(t, 2, "--user root")

		s := startSession(f, flags...)
		s.exec("-c", install).Want(t, 0, "Setting up demo (1)")
		s.exec("-c", "demo; cat /opt/closed/data /var/log/demo/log /etc/demo.conf; getent passwd daemon demo").Want(t, 0,
			"demo runs as root\ndata\nsetpriv\nrunuser\nsu\ndaemon\nfirst\nmore\ndaemon:", ":/var/lib/demo:")
		s.exec("-c", "find / -xdev -type f -perm /6000 | wc -l; dpkg --audit").Want(t, 0, "0\n")
		s.exec("-c", "cp -p /usr/bin/demo* .").Want(t, 0)
		if found := findOnHost(f, "-type f -perm /6000"); found != "" {
			t.Errorf("the host has setuid files: %s", found)
		}
		s.exec("-c", "apt-get purge -y demo demo-data && ! test -e /opt/closed").Want(t, 0)
		f.Cordon("run", "--image", ref, "--", "getent", "passwd", "demo").Want(t, 2)
	})
}

func TestImageWithMusl(t *testing.T) {
	needProgram(t, "musl-gcc")
	loaders, err := filepath.Glob("/lib/ld-musl-*.so.1")
	harness.Need(t, err == nil && len(loaders) == 1, "musl's dynamic loader")
	program := filepath.Join(t.TempDir(), "hello")
	compile := exec.Command("musl-gcc", "-x", "c", "-o", program, "-")
	compile.Stdin = strings.NewReader("#include <stdio.h>\nint main(void) { puts(\"hello from musl\"); }\n")
	harness.Check(t, compile.Run())
	var entries []images.Entry
	for name, path := range map[string]string{loaders[0][1:]: loaders[0], "bin/hello": program} {
		content, err := os.ReadFile(path)
		harness.Check(t, err)
		entries = append(entries, images.File(name, 0o755, string(content)))
	}
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		ref := images.Image{}.With(t, entries...).Layout(t, f.Path("image"))
		f.Cordon("run", "--image", ref, "--", "hello").Want(t, 0, "hello from musl")
		c := f.Serve("--image", ref)
		c.CallJSON("write_file", `{"path": "/etc/note", "content": "written"}`).Want(t, 0)
		c.CallJSON("read_file", `{"path": "/etc/note"}`).Want(t, 0, "written")
	})
}
