package e2e

import (
	"archive/zip"
	"bytes"
	"errors"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

// npmRegistry serves one package, tiny, whose index.js is the greeting.
func npmRegistry(t *testing.T) *harness.Origin {
	t.Helper()
	needProgram(t, "npm")
	registry := harness.NewFixture(t, harness.Self())
	registry.Write("ws/package/package.json", `{"name": "tiny", "version": "1.0.0"}`)
	registry.Write("ws/package/index.js", harness.Greeting)
	registry.OnHost("tar -czf tiny.tgz package")
	o := harness.HTTPSOrigin(t, http.FileServer(http.Dir(registry.Workspace)).ServeHTTP)
	registry.Write("ws/tiny", `{"name": "tiny", "dist-tags": {"latest": "1.0.0"},
		"versions": {"1.0.0": {"name": "tiny", "version": "1.0.0", "dist": {"tarball": "https://`+o.Host+
		`/tiny.tgz"}}}}`)
	return o
}

func hostSays(t testing.TB, program string, args ...string) string {
	t.Helper()
	out, err := exec.Command(program, args...).Output()
	harness.Check(t, err)
	return strings.TrimSpace(string(out))
}

// bringGo returns the directory that has the go command, for the fixture's PATH.
func bringGo(f *harness.Fixture) string {
	root := hostSays(f.T, "go", "env", "GOROOT")
	f.Env = append(f.Env, "GOROOT="+root, "GOTOOLCHAIN=local")
	return root + "/bin"
}

// bringRust copies this user's Rust toolchain into the fixture's home, because another user could not read the
// original. It returns the directory to put on PATH.
func bringRust(f *harness.Fixture, t *testing.T) string {
	cargo, err := exec.LookPath("cargo")
	harness.Need(t, err == nil, "cargo")
	rustup, err := exec.LookPath("rustup")
	if err != nil {
		return filepath.Dir(cargo)
	}
	bring := func(rel string, sources ...string) string {
		args := append([]string{"-t", f.Mkdir(rel)}, sources...)
		if exec.Command("cp", append([]string{"-RLl"}, args...)...).Run() != nil {
			hostSays(t, "cp", append([]string{"-RLn"}, args...)...) // from another filesystem
		}
		return f.Path(rel)
	}
	sysroot := hostSays(t, "rustc", "--print", "sysroot")
	bring("home/.rustup/toolchains/brought", sysroot+"/bin", sysroot+"/lib")
	f.Write("home/.rustup/settings.toml", "version = \"12\"\ndefault_toolchain = \"brought\"\n")
	return bring("home/.cargo/bin", rustup, cargo, filepath.Dir(cargo)+"/rustc")
}

// publishModule puts a module in a directory that Go can use as a module proxy.
func publishModule(f *harness.Fixture, proxy, module, version string) {
	var archive bytes.Buffer
	w, goMod := zip.NewWriter(&archive), "module "+module+"\n"
	file, err := w.Create(module + "@" + version + "/go.mod")
	harness.Check(f.T, err)
	_, err = file.Write([]byte(goMod))
	harness.Check(f.T, errors.Join(err, w.Close()))
	for name, text := range map[string]string{
		"list": version + "\n", version + ".info": `{"Version": "` + version + `"}`, version + ".mod": goMod,
		version + ".zip": archive.String(),
	} {
		f.Write(filepath.Join(proxy, module, "@v", name), text)
	}
}
