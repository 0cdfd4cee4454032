package images

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/cordon/cordon/test/internal/harness"
)

// A Registry serves images on loopback until the test ends.
type Registry struct {
	// Host is the address that pulls use.
	Host string
	// Requests counts what came to Host.
	Requests atomic.Int64
	// uploads is a second address of the same registry, which has no middleware.
	uploads string
}

// A Middleware stands between a pull and the registry.
type Middleware func(w http.ResponseWriter, r *http.Request, registry http.Handler)

// Login returns a middleware that asks for a user and a password.
func Login(user, password string) Middleware {
	return func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
		gotUser, gotPassword, _ := r.BasicAuth()
		if gotUser != user || gotPassword != password {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		registry.ServeHTTP(w, r)
	}
}

// NewRegistry starts a registry. middleware may be nil.
func NewRegistry(t testing.TB, middleware Middleware) *Registry {
	reg, handler := &Registry{}, registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	uploads := httptest.NewServer(handler)
	t.Cleanup(uploads.Close)
	pulls := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reg.Requests.Add(1)
		if middleware == nil {
			handler.ServeHTTP(w, r)
			return
		}
		middleware(w, r, handler)
	}))
	t.Cleanup(pulls.Close)
	reg.Host, reg.uploads = pulls.Listener.Addr().String(), uploads.Listener.Addr().String()
	return reg
}

// Push stores an image under a name such as "app:1", and returns its reference.
func (r *Registry) Push(t testing.TB, tag string, img Image) string {
	t.Helper()
	return r.PushBuilt(t, tag, img.Build(t))
}

// PushIndex stores an index that lists each image under its architecture.
func (r *Registry) PushIndex(t testing.TB, tag string, all ...Image) string {
	t.Helper()
	var index v1.ImageIndex = empty.Index
	for _, img := range all {
		built := img.Build(t)
		config, err := built.ConfigFile()
		harness.Check(t, err)
		index = mutate.AppendManifests(index,
			mutate.IndexAddendum{Add: built, Descriptor: v1.Descriptor{Platform: config.Platform()}})
	}
	return r.PushBuilt(t, tag, index)
}

// PushBuilt stores an image or an index in the library's form.
func (r *Registry) PushBuilt(t testing.TB, tag string, built remote.Taggable) string {
	t.Helper()
	target, err := name.ParseReference(r.uploads + "/" + tag)
	harness.Check(t, err)
	harness.Check(t, remote.Push(target, built))
	return r.Host + "/" + tag
}
