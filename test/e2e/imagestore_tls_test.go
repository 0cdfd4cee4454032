package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cordon/cordon/sandbox/supervisor"
	"github.com/cordon/cordon/test/internal/harness"
	"github.com/cordon/cordon/test/internal/images"
)

// A publicRegistry works as Docker Hub does. It speaks TLS and wants a bearer token from another host, which anybody
// gets for the repository "public", and only ann for "private". It redirects each blob to a host that wants no token.
// Its names have no address, so a pull reaches them only through HTTPS_PROXY.
type publicRegistry struct {
	*images.Registry
	origin *harness.Origin
	// blobURL is where blobs are redirected to, and token is the end of the only tokens that have not expired.
	blobURL atomic.Value
	token   atomic.Int32
	// expiring makes the tokens expire at the next request for a blob.
	expiring atomic.Bool
}

func newPublicRegistry(f *harness.Fixture) *publicRegistry {
	reg := &publicRegistry{Registry: images.NewRegistry(f.T, nil)}
	backend := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: reg.Host})
	reg.origin = harness.HTTPSOrigin(f.T, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Host == "allowed.test":
			reg.serveAPI(w, r, backend)
		case r.URL.Path == "/token":
			reg.serveToken(w, r)
		case r.Header.Get("Authorization") != "":
			http.Error(w, "the host of the blobs got the registry's token", http.StatusBadRequest)
		default:
			backend.ServeHTTP(w, r)
		}
	})
	reg.blobURL.Store("https://other.test")
	proxy := harness.HTTPOrigin(f.T, func(w http.ResponseWriter, _ *http.Request) {
		tunnelTo(w, "127.0.0.1:"+reg.origin.Port)
	})
	f.Env = append(f.Env, "HTTPS_PROXY=http://127.0.0.1:"+proxy.Port)
	return reg
}

func (reg *publicRegistry) serveAPI(w http.ResponseWriter, r *http.Request, backend http.Handler) {
	repository, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/v2/"), "/")
	isBlob := strings.Contains(r.URL.Path, "/blobs/")
	if isBlob && reg.expiring.Swap(false) {
		reg.token.Add(1)
	}
	switch {
	case r.Header.Get("Authorization") != fmt.Sprintf("Bearer repository:%s:pull-%d", repository, reg.token.Load()):
		w.Header().Set("WWW-Authenticate", `Bearer realm="https://other.test/token",service="allowed.test"`)
		w.WriteHeader(http.StatusUnauthorized)
	case isBlob:
		http.Redirect(w, r, fmt.Sprint(reg.blobURL.Load(), r.URL.Path), http.StatusTemporaryRedirect)
	default:
		backend.ServeHTTP(w, r)
	}
}

func (reg *publicRegistry) serveToken(w http.ResponseWriter, r *http.Request) {
	user, password, _ := r.BasicAuth()
	scope := r.FormValue("scope")
	isAnn := user == "ann" && password == "made-up" || r.PostFormValue("refresh_token") == "made-up"
	if !isAnn && scope != "repository:public:pull" {
		scope = "none"
	}
	fmt.Fprintf(w, `{"access_token": "%s-%d"}`, scope, reg.token.Load())
}

func TestImageStorePullsOverTLSWithBearerTokens(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	reg := newPublicRegistry(f)
	for _, name := range []string{"public", "private"} {
		reg.Push(t, name+":1", markedImage(t, name))
	}
	f.Cordon("image", "pull", "allowed.test/public:1").Want(t, supervisor.CodeExecution, "certificate")
	reg.origin.WantHits(t, 0)
	f.Trust(reg.origin)

	// A registry elsewhere cannot make cordon ask a plain server of this machine, unless the operator lists that.
	local := strings.Replace(reg.Host, "127.0.0.1", "localhost", 1)
	reg.Push(t, "public:2", markedImage(t, "local"))
	reg.blobURL.Store("http://" + local)
	f.Cordon("image", "pull", "allowed.test/public:2").Want(t, supervisor.CodeExecution, "images.plain_http")
	f.Configure("images: {plain_http: ['" + local + "']}")
	wantMark(f, "allowed.test/public:2", "local")
	reg.blobURL.Store("https://other.test")

	reg.expiring.Store(true)
	wantMark(f, "allowed.test/public:1", "public")
	if reg.token.Load() != 1 {
		t.Error("no token expired during the pull")
	}
	f.Cordon("image", "pull", "allowed.test/private:1").Want(t, supervisor.CodeExecution, "docker login allowed.test")
	for _, login := range []string{
		fmt.Sprintf(`"auth": %q`, base64.StdEncoding.EncodeToString([]byte("ann:made-up"))), `"identitytoken": "made-up"`,
	} {
		f.Write("home/.docker/config.json", `{"auths": {"allowed.test": {`+login+`}}}`)
		wantMark(f, "allowed.test/private:1", "private")
	}
}
