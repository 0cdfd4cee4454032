// Package sandboxapi serves the part of E2B's protocol that its SDKs need for sandboxes, commands and files.
//
// It is a front end like the MCP server: a sandbox is a supervisor.Ephemeral, which checks and records each command
// and each file operation. Only the table of sandboxes, their expiry and the readers of their output are kept here.
package sandboxapi

import (
	"encoding/hex"
	"net/http"
	"strings"

	"github.com/cordon/cordon/cmd/cordon/internal/httpd"
	"github.com/cordon/cordon/sandbox/supervisor"
)

const (
	// A request about sandboxes has a cordon token in keyHeader. One for the inside of a sandbox has that sandbox's own
	// token in accessHeader, and may also say which sandbox and which of its ports it means.
	keyHeader, accessHeader = "X-Api-Key", "X-Access-Token"
	idHeader, portHeader    = "E2b-Sandbox-Id", "E2b-Sandbox-Port"
	// envdPort is that of envd, the daemon that serves commands and files in one of E2B's own sandboxes.
	envdPort = "49983"
	// envdVersion tells an SDK which features to use. This one has raw uploads, and no metadata on files.
	envdVersion = "0.5.7"
)

// A Server answers the API's requests. It is safe for concurrent use.
type Server struct {
	front     *httpd.Server
	sandboxes table
}

// Mount adds the API's routes to those of an HTTP server.
func Mount(routes *http.ServeMux, front *httpd.Server) {
	s := &Server{front: front}
	for _, prefix := range []string{"", "/v2"} {
		routes.Handle("POST "+prefix+"/sandboxes", s.withKey(s.create))
		routes.Handle("GET "+prefix+"/sandboxes", s.withKey(s.list))
		routes.Handle("GET "+prefix+"/sandboxes/{id}", s.withKey(s.inspect))
		routes.Handle("DELETE "+prefix+"/sandboxes/{id}", s.withKey(s.kill))
		routes.Handle("POST "+prefix+"/sandboxes/{id}/connect", s.withKey(s.connect))
		routes.Handle("POST "+prefix+"/sandboxes/{id}/timeout", s.withKey(s.setTimeout))
	}
	routes.Handle("GET /health", s.withAccess(serveHealth))
	routes.Handle("GET /files", s.withAccess(serveDownload))
	routes.Handle("POST /files", s.withAccess(serveUpload))
	for path, handler := range procedures() {
		routes.Handle("POST "+path, s.withAccess(serveProcedure(handler)))
	}
	routes.HandleFunc("GET /sandboxes/metrics", s.serveOther)
	routes.HandleFunc("/", s.serveOther)
}

// An owner is the holder of a cordon token.
type owner struct {
	id        string
	principal supervisor.Principal
}

// withKey serves a request about sandboxes, if it has a valid cordon token.
func (s *Server) withKey(serve func(http.ResponseWriter, *http.Request, owner) error) http.Handler {
	return paced(func(w http.ResponseWriter, r *http.Request) error {
		principal := supervisor.Bearer(tokenOf(r.Header))
		id, err := s.front.Admit(r, principal)
		if err != nil {
			return err
		}
		return serve(w, r, owner{id, principal})
	})
}

// tokenOf returns a request's cordon token. Some SDKs send only a key that is "e2b_" and hexadecimal digits, so a token
// may be spelled that way too.
func tokenOf(header http.Header) string {
	key := header.Get(keyHeader)
	if key == "" {
		return httpd.Bearer(header)
	}
	digits, hasPrefix := strings.CutPrefix(key, "e2b_")
	token, err := hex.DecodeString(digits)
	if hasPrefix && err == nil && strings.HasPrefix(string(token), "cordon_") {
		return string(token)
	}
	return key
}

// withAccess serves a request for the inside of a sandbox. The access token alone says which, since older SDKs send no
// id with a request for a file.
func (s *Server) withAccess(serve func(http.ResponseWriter, *http.Request, *sandbox) error) http.Handler {
	return paced(func(w http.ResponseWriter, r *http.Request) error {
		token, id := r.Header.Get(accessHeader), r.Header.Get(idHeader)
		sb := s.sandboxes.withAccess(token)
		var principal supervisor.Principal
		switch {
		case sb != nil && (id == "" || id == sb.id):
			principal = sb.owner.principal
		case token != "" && sb == nil && s.sandboxes.withID(id) == nil:
			return errGone
		}
		// This refuses the zero principal, and a sandbox's own once its token has been revoked.
		_, err := s.front.Admit(r, principal)
		if err != nil && token == "" && r.URL.Query().Has("signature") {
			return notServed("a file's signed address; read and write it through the SDK")
		}
		if err != nil {
			return err
		}
		if port := r.Header.Get(portHeader); port != "" && port != envdPort {
			return notServed("a connection to a sandbox's port")
		}
		if err := checkUser(r); err != nil {
			return err
		}
		return serve(w, r, sb)
	})
}

// checkUser refuses a request that is to be made as a user other than the two which every E2B sandbox has. Both of
// those stand for the sandbox's only one.
func checkUser(r *http.Request) error {
	basic, _, _ := r.BasicAuth() // Without the header, the name is empty.
	for _, name := range []string{basic, r.URL.Query().Get("username")} {
		if name != "" && name != "user" && name != "root" {
			return newError(http.StatusBadRequest, "there is no user %.80q: a sandbox has only one, so name none", name)
		}
	}
	return nil
}

func serveHealth(w http.ResponseWriter, _ *http.Request, _ *sandbox) error {
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// serveOther answers a request that no route takes. One that is not an SDK's gets the 404 that it would get without
// this API, which MCP clients rely on when they look for OAuth's documents.
func (s *Server) serveOther(w http.ResponseWriter, r *http.Request) {
	refusal := notServed(r.Method + " " + r.URL.EscapedPath())
	switch {
	case r.Header.Get(accessHeader) != "":
		s.withAccess(func(http.ResponseWriter, *http.Request, *sandbox) error { return refusal }).ServeHTTP(w, r)
	case r.Header.Get(keyHeader) != "":
		s.withKey(func(http.ResponseWriter, *http.Request, owner) error { return refusal }).ServeHTTP(w, r)
	default:
		http.NotFound(w, r)
	}
}
