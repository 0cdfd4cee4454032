package httpd

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

func TestOnlyAValidTokenFromOurOwnSiteGetsThrough(t *testing.T) {
	p, err := policy.Load(policy.Options{Workspace: t.TempDir(), Environ: []string{
		"HOME=" + t.TempDir(), "CORDON_SERVER_ALLOWED_HOSTS=cordon.test", "CORDON_SERVER_ALLOWED_ORIGINS=https://app.test/",
	}})
	if err != nil {
		t.Fatal(err)
	}
	sup := supervisor.New(p)
	defer sup.Close()
	sup.AcceptKey("key")
	s := &Server{Supervisor: sup, Metrics: &Metrics{}}
	handler := s.guard(s.RequireToken(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if PrincipalID(r) == "" {
			t.Error("the handler got no principal")
		}
	})))

	for _, row := range []struct {
		host, origin, authorization string
		want                        int
	}{
		{"127.0.0.1:8700", "", "Bearer key", http.StatusOK},
		{"Cordon.test:8700", "https://app.test", "bearer  key", http.StatusOK},
		{"localhost:8700", "http://localhost:8700", "Bearer key", http.StatusOK},
		{"localhost", "", "", http.StatusUnauthorized},
		{"localhost", "", "Bearer ", http.StatusUnauthorized},
		{"localhost", "", "Basic key", http.StatusUnauthorized},
		{"localhost", "", "Bearer other", http.StatusUnauthorized},
		{"rebound.test", "", "Bearer key", http.StatusForbidden},
		{"localhost", "https://other.test", "Bearer key", http.StatusForbidden},
	} {
		request, response := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		request.Host = row.host
		request.Header.Set("Origin", row.origin)
		request.Header.Set("Authorization", row.authorization)
		handler.ServeHTTP(response, request)
		if response.Code != row.want {
			t.Errorf("%+v: got %d", row, response.Code)
		}
	}
}
