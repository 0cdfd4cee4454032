//go:build tools

package e2e

import (
	"image/color"
	"image/png"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

// These tests need large programs, and Debian's own. "make test-tools" runs them.

func TestToolChromiumTakesAScreenshot(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		needProgram(t, "chromium")
		f.Write("ws/page.html", `<script>document.documentElement.style.background = "rgb(10, 200, 30)"</script>`)
		// The resolver's rule keeps the browser from looking for its maker's servers.
		const browse = `chromium --headless --host-resolver-rules="MAP * ~NOTFOUND" --screenshot page.html`
		refused := f.Result("-c", browse)
		harness.WantHint(t, refused, "--no-sandbox")
		if f.Exists("ws/screenshot.png") || strings.Contains(harness.Causes(refused), "\n") {
			t.Errorf("without the flag: %+v", refused)
		}

		harness.OutcomeOf(t, f.Result("-c", browse+" --no-sandbox")).Want(t, 0)
		picture, err := png.Decode(strings.NewReader(f.Read("ws/screenshot.png")))
		harness.Check(t, err)
		if got := color.RGBAModel.Convert(picture.At(20, 20)); got != (color.RGBA{R: 10, G: 200, B: 30, A: 255}) {
			t.Errorf("the page has the colour %v", got)
		}
	})
}

func TestToolThatCannotWorkGetsAHint(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		for _, program := range []string{"sudo", "apt-get", "bwrap"} {
			needProgram(t, program)
		}
		f.Configure("vet: {review: allow}")
		c := f.Serve()
		wantRefused(c, "sudo -n true", "sudo cannot work", "Run the command without it", "on the host")
		wantRefused(c, "bwrap --ro-bind / / true", "new namespaces", "run what it wraps directly")
		for _, script := range []string{"apt-get update", "apt-get install -y no-such-package", "dpkg -i absent.deb"} {
			wantRefused(c, script, "cannot fetch or install packages", "install it on the host")
		}
		harness.OutcomeOf(t, c.Bash("apt-get --version && dpkg -s dpkg")).Want(t, 0)
	})
}

func TestToolDockerGetsAHint(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		client, err := exec.LookPath("docker")
		harness.Need(t, err == nil, "docker")
		// The daemon is the test's own, and has no containers.
		listener, err := net.Listen("unix", f.Path("docker.sock"))
		harness.Check(t, err)
		daemon := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = w.Write([]byte("[]")) // The client reports a failure.
		})}
		go func() { _ = daemon.Serve(listener) }() // Serve returns an error when it is closed.
		defer daemon.Close()
		harness.Check(t, os.Chown(f.Path("docker.sock"), f.UID, f.GID))

		script := client + " --host unix://" + f.Path("docker.sock") + " ps"
		f.Finish(f.Unconfined("bash", "-c", script)).Want(t, 0, "CONTAINER ID")
		wantRefused(f.Serve(), script, "Docker's socket is not in the sandbox", "--allow-host localhost:PORT")
	})
}
