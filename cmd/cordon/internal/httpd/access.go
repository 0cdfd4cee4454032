package httpd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/cordon/cordon/sandbox/supervisor"
)

// Bearer returns the token in a request's Authorization header, or "".
func Bearer(header http.Header) string {
	if words := strings.Fields(header.Get("Authorization")); len(words) == 2 && strings.EqualFold(words[0], "bearer") {
		return words[1]
	}
	return ""
}

type principalKey struct{}

// PrincipalID returns the identifier of the principal that RequireToken has found for a request.
func PrincipalID(r *http.Request) string {
	id, _ := r.Context().Value(principalKey{}).(string) // It is empty for a route that needs no token.
	return id
}

// Admit returns the identifier of a request's principal, or the reason to refuse the request. It is for a front end
// that finds the token, and words the refusal, in its own way. The caller calls done when it has answered.
func (s *Server) Admit(r *http.Request, principal supervisor.Principal) (id string, done func(), err error) {
	id, err = s.Supervisor.As(principal).Identify(r.Context(), r.RemoteAddr)
	if refusal, ok := errors.AsType[*supervisor.Error](err); ok && refusal.Kind == supervisor.KindUnauthenticated {
		s.Metrics.refusedTokens.Add(1)
	}
	return id, func() {}, err
}

// RequireToken lets only a request with a valid token through to next.
func (s *Server) RequireToken(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, done, err := s.Admit(r, supervisor.Bearer(Bearer(r.Header)))
		defer done()
		refusal, refused := errors.AsType[*supervisor.Error](err)
		switch {
		case err == nil:
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), principalKey{}, id)))
		case refused && refusal.Kind == supervisor.KindUnauthenticated:
			w.Header().Set("WWW-Authenticate", "Bearer")
			writeError(w, http.StatusUnauthorized, *refusal)
		default:
			writeError(w, http.StatusInternalServerError,
				supervisor.Error{Code: supervisor.CodeExecution, Kind: supervisor.KindStorage, Message: err.Error()})
		}
	})
}

// Refuse answers a request that has not reached the supervisor, and so has no record yet.
func (s *Server) Refuse(w http.ResponseWriter, r *http.Request, status int, reason supervisor.Error) {
	s.Supervisor.NoteRefusal(r.RemoteAddr, reason.Message)
	writeError(w, status, reason)
}

func writeError(w http.ResponseWriter, status int, reason supervisor.Error) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	// A client that has gone needs no answer.
	_ = json.NewEncoder(w).Encode(struct {
		Error supervisor.Error `json:"error"`
	}{reason})
}

// checkHostAndOrigin keeps a web page from reaching the server through its visitor's browser.
func (s *Server) checkHostAndOrigin(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if reason := s.foreignSite(r); reason != "" {
			s.Refuse(w, r, http.StatusForbidden,
				supervisor.Error{Code: supervisor.CodeUnauthorized, Kind: supervisor.KindDenied, Message: reason})
			return
		}
		next.ServeHTTP(w, r)
	})
}

// foreignSite says what is wrong with a request's Host or Origin, or returns "".
func (s *Server) foreignSite(r *http.Request) string {
	host, origin := (&url.URL{Host: r.Host}).Hostname(), r.Header.Get("Origin")
	// DNS rebinding needs a name that the attacker controls, which an address is not.
	_, err := netip.ParseAddr(host)
	isOwnHost := err == nil || strings.EqualFold(host, "localhost") ||
		isListed(s.Config.AllowedHosts, host) || isListed(s.Config.AllowedHosts, r.Host)
	isOwnOrigin := origin == "" || origin == "http://"+r.Host || origin == "https://"+r.Host
	switch {
	case !isOwnHost:
		return fmt.Sprintf("the host %q is not in server.allowed_hosts", host)
	case !isOwnOrigin && !isListed(s.Config.AllowedOrigins, origin):
		return fmt.Sprintf("the origin %q is not in server.allowed_origins", origin)
	}
	return ""
}

func isListed(list []string, text string) bool {
	return slices.ContainsFunc(list, func(entry string) bool {
		return strings.EqualFold(strings.TrimSuffix(entry, "/"), text)
	})
}
