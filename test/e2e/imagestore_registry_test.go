package e2e

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/vishvananda/netlink"

	"github.com/cordon/cordon/sandbox/supervisor"
	"github.com/cordon/cordon/test/internal/harness"
	"github.com/cordon/cordon/test/internal/images"
)

// onLayer returns a middleware that hands the requests for one uncompressed layer to handle.
func onLayer(t *testing.T, layer []byte, handle images.Middleware) images.Middleware {
	digest, _, err := v1.SHA256(bytes.NewReader(layer))
	harness.Check(t, err)
	return func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
		if strings.HasSuffix(r.URL.Path, digest.Hex) {
			handle(w, r, registry)
			return
		}
		registry.ServeHTTP(w, r)
	}
}

func TestImageStoreUsesTheLogin(t *testing.T) {
	t.Parallel()
	f, registry := harness.NewFixture(t, harness.Self()), images.NewRegistry(t, images.Login("ann", "made-up"))
	ref := registry.Push(t, "app:1", markedImage(t, "private"))
	f.Cordon("image", "pull", ref).Want(t, supervisor.CodeExecution, "docker login "+registry.Host)

	logins := fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, registry.Host,
		base64.StdEncoding.EncodeToString([]byte("ann:made-up")))
	f.Write("home/.config/containers/auth.json", logins)
	wantMark(f, ref, "private")
	f.Write("home/.config/containers/auth.json", "{}")
	f.Write("home/.docker/config.json", logins)
	wantMark(f, ref, "private")

	f.Write("home/.docker/config.json", `{"credsStore": "test"}`)
	helper := fmt.Sprintf("#!/bin/sh\necho \"$(pwd) $1 $(cat)\" >%s\n"+
		`echo '{"Username": "ann", "Secret": "made-up"}'`, f.Path("ran"))
	f.WriteProgram("ws/bin/docker-credential-test", helper)
	f.PrependPath(f.Path("ws/bin"), f.Mkdir("helpers"))
	f.Cordon("image", "pull", ref).Want(t, supervisor.CodeExecution, "no docker-credential-test in PATH")
	if f.Exists("ran") {
		t.Error("a helper in the workspace was run")
	}
	f.WriteProgram("helpers/docker-credential-test", helper)
	wantMark(f, ref, "private")
	if got := f.Read("ran"); got != "/ get "+registry.Host+"\n" {
		t.Errorf("the helper's directory, argument and input are %q", got)
	}

	f.WriteProgram("helpers/docker-credential-test", "#!/bin/sh\nsleep 60")
	f.Configure("images: {stall_timeout: 100ms}")
	f.Cordon("image", "pull", ref).Want(t, supervisor.CodeExecution, "did not answer")
}

func TestImageStoreDistrustsTheRegistry(t *testing.T) {
	t.Parallel()
	img := markedImage(t, "genuine")
	layer := img.Layers[0]
	halfOf := func(w http.ResponseWriter) {
		w.Header().Set("Content-Length", fmt.Sprint(len(layer)))
		w.Write(layer[:len(layer)/2]) //nolint:errcheck // The pull's outcome shows a failure.
		http.NewResponseController(w).Flush()
	}
	stall := func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		halfOf(w)
		<-r.Context().Done()
	}
	var attempts atomic.Int32
	for name, test := range map[string]struct {
		middleware     images.Middleware
		limit, failure string
	}{
		"another layer": {failure: "checksum", middleware: onLayer(t, layer,
			func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
				fmt.Fprintf(w, "%s", bytes.Replace(layer, []byte("genuine"), []byte("forgery"), 1))
			})},
		"another configuration": {failure: "checksum",
			middleware: func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
				genuine := httptest.NewRecorder()
				registry.ServeHTTP(genuine, r)
				fmt.Fprint(w, strings.Replace(genuine.Body.String(), "linux", "Linux", 1))
			}},
		"a long refusal": {failure: "forged line forged",
			middleware: func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
				http.Error(w, strings.Repeat("forged line\n", 1000), http.StatusTeapot)
			}},
		"no answer": {limit: "stall_timeout: 200ms", failure: "images.stall_timeout",
			middleware: func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() }},
		"a stalled layer": {onLayer(t, layer, stall), "stall_timeout: 200ms", "images.stall_timeout"},
		"a slow pull":     {onLayer(t, layer, stall), "pull_timeout: 200ms", "images.pull_timeout"},
		"a layer that breaks off once": {middleware: onLayer(t, layer,
			func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
				if attempts.Add(1) == 1 {
					halfOf(w)
					return
				}
				registry.ServeHTTP(w, r)
			})},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := harness.NewFixture(t, harness.Self())
			ref := images.NewRegistry(t, test.middleware).Push(t, "app:1", img)
			if test.failure == "" {
				wantMark(f, ref, "genuine")
				return
			}
			f.Configure("images: {" + test.limit + "}")
			said := f.Cordon("image", "pull", ref).Want(t, supervisor.CodeExecution, test.failure).Stderr
			if len(said) > 2000 {
				t.Errorf("the error has %d bytes", len(said))
			}
			wantStored(f, 0)
		})
	}
}

func TestImageStoreSurvivesAKillAndUnpacksOnce(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	img := markedImage(t, "half").With(t, images.File("mark", 0o644, "whole"))
	var stalling atomic.Bool
	var stalled, served atomic.Int32
	stalling.Store(true)
	stallOrServe := func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if stalling.Load() {
			stalled.Add(1)
			<-r.Context().Done()
			return
		}
		served.Add(1)
		next.ServeHTTP(w, r)
	}
	ref := images.NewRegistry(t, onLayer(t, img.Layers[1], stallOrServe)).Push(t, "app:1", img)
	start := func() *exec.Cmd {
		cmd := f.Command("image", "pull", ref)
		harness.Check(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Process.Kill() }) // That fails if it has ended, as it should have.
		return cmd
	}
	hasDraft := func() bool {
		drafts, err := filepath.Glob(f.State + "/images/tmp/*/draft/rootfs/mark")
		return err == nil && len(drafts) == 1
	}
	kill := func(cmd *exec.Cmd) {
		harness.Check(t, cmd.Process.Kill())
		if cmd.Wait() == nil {
			t.Fatal("the pull ended before it was killed")
		}
	}

	victim := start()
	harness.Eventually(t, "the pull to be halfway", func() bool { return hasDraft() && stalled.Load() == 1 })
	f.Cordon("image", "prune", "--all").Want(t, 0)
	if !hasDraft() {
		t.Error("prune removed a pull that is under way")
	}
	kill(victim)
	f.Cordon("image", "list", "--json").Want(t, 0, "[]")
	f.Cordon("image", "prune").Want(t, 0)
	wantStored(f, 0)

	victim = start()
	harness.Eventually(t, "the pull to be halfway", func() bool { return hasDraft() && stalled.Load() == 2 })
	waiting := []*exec.Cmd{start(), start(), start()}
	stalling.Store(false)
	kill(victim)
	for _, cmd := range waiting {
		harness.Check(t, cmd.Wait())
	}
	wantStored(f, 1)
	wantMark(f, ref, "whole")
	if served.Load() != 1 {
		t.Errorf("the layer was fetched %d times", served.Load())
	}
}

func TestImageStoreDrawsABarOnATerminal(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	ref := images.NewRegistry(t, nil).Push(t, "app:1", markedImage(t, "x"))
	f.Finish(f.Unconfined("script", "-qec", harness.BinDir+"/cordon image pull "+ref, "/dev/null")).
		Want(t, 0, "0% |", "sha256:")
}

// The registry is in the test's own network namespace. The library would use plain HTTP for its private address.
func TestImageStoreNeedsTLS(t *testing.T) {
	harness.InNetworkNamespace(t, func(t *testing.T) {
		const address = "10.0.0.1"
		loopback, err := netlink.LinkByName("lo")
		harness.Check(t, err)
		harness.Check(t, netlink.AddrAdd(loopback, &netlink.Addr{IPNet: netlink.NewIPNet(net.ParseIP(address))}))
		f, registry := harness.NewFixture(t, harness.Self()), images.NewRegistry(t, nil)
		registry.Push(t, "app:1", markedImage(t, "x"))
		proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: registry.Host})
		harness.HTTPOriginOn(t, address+":5000", proxy.ServeHTTP)

		f.Cordon("image", "pull", address+":5000/app:1").Want(t, supervisor.CodeExecution, "images.plain_http")
		if registry.Requests.Load() != 0 {
			t.Error("a request was sent without TLS")
		}
		f.Configure("images: {plain_http: ['" + address + ":5000']}")
		wantMark(f, address+":5000/app:1", "x")
	})
}
