package mcpserver

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/cmd/cordon/internal/httpd"
)

// This file has MCP's own sessions, which the older revisions open over HTTP. They are not cordon's sessions: they hold
// no sandbox and no job.

const sessionHeader = "Mcp-Session-Id"

var errSessionEnded = errors.New("the client ended its MCP session")

// A protocolSession is one of MCP's sessions, from the request that may open it.
type protocolSession struct {
	owner string
	// calls ends when the client ends the session, and the session's running calls with it.
	calls       context.Context
	cancelCalls context.CancelCauseFunc
	// release gives the session's place back. It may be called twice.
	release func()

	// The table's mu guards the rest. sdk is nil until the session has been opened.
	sdk *mcp.ServerSession
	// posts counts the POST requests that are being answered. expiry runs while there is none.
	posts  int
	expiry *time.Timer
}

// A sessionTable holds the open sessions by their id.
type sessionTable struct {
	mu   sync.Mutex
	byID map[string]*protocolSession
}

type protocolSessionKey struct{}

// serveStateful passes a request to the SDK's handler for the revisions with sessions.
func (s *Server) serveStateful(front *httpd.Server, sdk http.Handler, w http.ResponseWriter, r *http.Request) {
	id := r.Header.Get(sessionHeader)
	if id == "" && r.Method == http.MethodPost {
		s.openSession(front, sdk, w, r)
		return
	}
	s.sessions.mu.Lock()
	session := s.sessions.byID[id]
	s.sessions.mu.Unlock()
	switch {
	case session == nil || session.owner != httpd.PrincipalID(r):
		// The SDK refuses this request.
	case r.Method == http.MethodDelete:
		// The SDK would wait for the running calls, and then throw their results away.
		session.cancelCalls(errSessionEnded)
	case r.Method == http.MethodPost:
		s.countPost(session, 1)
		defer s.countPost(session, -1)
	}
	sdk.ServeHTTP(w, r)
}

// openSession serves a request that may open a session, if the token's share has room for one.
func (s *Server) openSession(front *httpd.Server, sdk http.Handler, w http.ResponseWriter, r *http.Request) {
	tenant := httpd.TenantOf(r)
	giveBack, err := tenant.TakeMCPSession()
	if err != nil {
		httpd.WriteRefusal(w, err)
		return
	}
	session := &protocolSession{owner: tenant.ID(), posts: 1}
	session.calls, session.cancelCalls = context.WithCancelCause(context.Background())
	stopWatching := front.OnRevoked(tenant, func() { go s.closeSession(session) })
	session.release = func() {
		stopWatching()
		giveBack()
	}
	defer func() {
		if isOpen := s.countPost(session, -1); !isOpen {
			session.release()
		}
	}()
	sdk.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), protocolSessionKey{}, session)))
}

// enterSession returns the context of a message, which also ends with the client's session. For the first message of a
// session, it adds that to the table.
func (s *Server) enterSession(ctx context.Context, request mcp.Request) (_ context.Context, leave func()) {
	// The SDK gives each message the values of the request that opened its session.
	session, isStateful := ctx.Value(protocolSessionKey{}).(*protocolSession)
	sdk, isServers := request.GetSession().(*mcp.ServerSession)
	if !isStateful || !isServers {
		return ctx, func() {}
	}
	t := &s.sessions
	t.mu.Lock()
	defer t.mu.Unlock()
	if session.sdk == nil {
		session.sdk, t.byID[sdk.ID()] = sdk, session
		go s.awaitEnd(session, sdk)
	}
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(session.calls, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

func (s *Server) awaitEnd(session *protocolSession, sdk *mcp.ServerSession) {
	_ = sdk.Wait() // However it has ended, its place is free.
	session.release()
	s.sessions.mu.Lock()
	defer s.sessions.mu.Unlock()
	delete(s.sessions.byID, sdk.ID())
	if session.expiry != nil {
		session.expiry.Stop()
	}
}

// countPost adds to the session's POST requests, and reports whether it is open. One with none ends when it has been
// idle for security.session_timeout. The SDK could do that, but would not follow a reload.
func (s *Server) countPost(session *protocolSession, change int) (isOpen bool) {
	timeout := time.Duration(s.policy().Config.Security.SessionTimeout)
	s.sessions.mu.Lock()
	defer s.sessions.mu.Unlock()
	session.posts += change
	if session.expiry != nil {
		session.expiry.Stop()
	}
	isOpen = session.sdk != nil && s.sessions.byID[session.sdk.ID()] == session
	if isOpen && session.posts == 0 && timeout > 0 {
		session.expiry = time.AfterFunc(timeout, func() { s.closeSession(session) })
	}
	return isOpen
}

// closeSession waits for the session's running calls.
func (s *Server) closeSession(session *protocolSession) {
	s.sessions.mu.Lock()
	sdk := session.sdk
	s.sessions.mu.Unlock()
	if sdk != nil {
		_ = sdk.Close() // It has ended whatever the error, and nobody is waiting to be told.
	}
}
