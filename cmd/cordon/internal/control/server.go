package control

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/cordon/cordon/sandbox/supervisor"
)

const (
	defaultMaxCommands = 256
	// spareConnections are for requests that are still being read, and for those that run no command.
	spareConnections = 32
	// requestTimeout is how long a peer may take to send its request.
	requestTimeout = 10 * time.Second
	// replyTimeout is how long a peer may take to read its reply.
	replyTimeout = time.Minute
	// closeTimeout is how long Close waits for the replies that are under way.
	closeTimeout = 2 * time.Second
	// acceptPause follows a failure to accept, such as EMFILE.
	acceptPause = 50 * time.Millisecond
)

// A Runner runs a client's commands.
type Runner interface {
	// Run must return soon after ctx ends, which it does when the client cancels or goes away.
	Run(ctx context.Context, call *Call) supervisor.Result
}

// A Manager shows and ends the jobs of a cordon process.
type Manager interface {
	Status() Status
	// Kill ends a job, and waits for that. by names the person who asked.
	Kill(ctx context.Context, job, by string) error
}

// A Session is a cordon process that exists only to run its clients' commands.
type Session interface {
	// Script says how to read the script file at an absolute path, or at none if path is empty.
	Script(path string) (Script, error)
	// Stop ends the session, and waits for that.
	Stop(ctx context.Context) error
}

// A Script is a session's answer about a script file.
type Script struct {
	// Path is the file to read, and Prelude goes before its text.
	Path, Prelude string
}

// Options say what a Server offers. It refuses the requests of each handler that is nil.
type Options struct {
	Runner  Runner
	Manager Manager
	Session Session
	// AnyPeer admits whoever can reach the socket, for one that lies in a sandbox. Otherwise the peer must be
	// the server's user, in the server's PID namespace. Root may also use another user's server.
	AnyPeer bool
	// MaxCommands bounds the calls of Runner.Run at one time. Zero means 256.
	MaxCommands int64
}

// A Server answers the requests that come to one socket.
type Server struct {
	opts                  Options
	listener              *net.UnixListener
	connections, commands *semaphore.Weighted
	// closing ends when Close begins, and the handlers' contexts with it. The end of closed drops the connections.
	closing, closed      context.Context
	beginClose, endClose context.CancelFunc
	// goroutines counts the one that accepts, and one for each connection.
	goroutines sync.WaitGroup
}

// Serve answers requests in the background until Close. It takes over the listener.
func Serve(listener *net.UnixListener, opts Options) *Server {
	opts.MaxCommands = cmp.Or(opts.MaxCommands, defaultMaxCommands)
	s := &Server{
		opts: opts, listener: listener, commands: semaphore.NewWeighted(opts.MaxCommands),
		connections: semaphore.NewWeighted(opts.MaxCommands + spareConnections),
	}
	s.closing, s.beginClose = context.WithCancel(context.Background())
	s.closed, s.endClose = context.WithCancel(context.Background())
	s.goroutines.Go(s.accept)
	return s
}

// Close cancels the requests, and waits up to two seconds for their replies to be sent.
func (s *Server) Close() {
	s.beginClose()
	s.listener.Close()
	go func() {
		s.goroutines.Wait()
		s.endClose()
	}()
	select {
	case <-s.closed.Done():
	case <-time.After(closeTimeout):
		s.endClose()
	}
}

// accept leaves a connection in the kernel's backlog while there is no room for it.
func (s *Server) accept() {
	for s.connections.Acquire(s.closing, 1) == nil {
		conn, err := s.listener.AcceptUnix()
		if err != nil {
			s.connections.Release(1)
			if errors.Is(err, net.ErrClosed) {
				return
			}
			time.Sleep(acceptPause)
			continue
		}
		s.goroutines.Go(func() {
			defer s.connections.Release(1)
			defer conn.Close()
			defer context.AfterFunc(s.closed, func() { conn.Close() })()
			s.serve(conn)
		})
	}
}

// serve answers one connection. It reports no failure to set a deadline or to write, which mean that the peer is gone.
func (s *Server) serve(conn *net.UnixConn) {
	r, refusal := s.admit(conn)
	if refusal != nil {
		sendReply(conn, reply{Error: refusal})
		return
	}
	if r.Op == opRun {
		if !s.commands.TryAcquire(1) {
			sendReply(conn, reply{Error: newError(supervisor.KindCapacity,
				"%d commands are already running in the session; try again when one has ended", s.opts.MaxCommands)})
			return
		}
		defer s.commands.Release(1)
	}
	// This fails if the client has given up, as it does while this process is stopped. Its request must then not be
	// carried out late.
	if _, err := conn.Write(frame{kind: kindAccepted}.encode()); err != nil {
		return
	}
	if r.Op == opRun {
		sendReply(conn, serveCall(s.closing, conn, *r.Command, s.opts.Runner))
		return
	}
	sendReply(conn, s.manage(r))
}

// admit reads the connection's request, and checks that the peer may make it.
func (s *Server) admit(conn *net.UnixConn) (request, *supervisor.Error) {
	_ = conn.SetReadDeadline(time.Now().Add(requestTimeout))
	stop := context.AfterFunc(s.closing, func() { _ = conn.SetReadDeadline(time.Now()) })
	first, err := readFrame(conn, opening)
	if !stop() {
		return request{}, newError(supervisor.KindShuttingDown, "cordon is shutting down")
	}
	if err != nil {
		return request{}, newError(supervisor.KindInvalid, "reading the request: %v", err)
	}
	_ = conn.SetReadDeadline(time.Time{})
	if !s.opts.AnyPeer {
		if err := checkOperator(conn); err != nil {
			return request{}, newError(supervisor.KindDenied, "the running cordon refused the connection: %v", err)
		}
	}
	r, err := decodeRequest(first.payload)
	if err != nil {
		return request{}, newError(supervisor.KindInvalid, "%v", err)
	}
	if !s.offers(r.Op) {
		return request{}, newError(supervisor.KindDenied, "this socket does not offer the operation %.40q", r.Op)
	}
	return r, nil
}

func (s *Server) offers(op operation) bool {
	switch op {
	case opRun:
		return s.opts.Runner != nil
	case opStatus, opKill:
		return s.opts.Manager != nil
	case opScript, opStop:
		return s.opts.Session != nil
	}
	return false
}

// manage carries out a request that runs no command.
func (s *Server) manage(r request) (answer reply) {
	var err error
	// These go on while the server closes, since the end of a job or of the session is what makes it close.
	switch r.Op {
	case opStatus:
		answer.Status = s.opts.Manager.Status()
	case opKill:
		err = s.opts.Manager.Kill(s.closed, r.Job, r.By)
	case opStop:
		err = s.opts.Session.Stop(s.closed)
	case opScript:
		var script Script
		script, err = s.opts.Session.Script(string(r.Path))
		answer.Path, answer.Prelude = rawString(script.Path), script.Prelude
	}
	if typed, ok := errors.AsType[*supervisor.Error](err); ok {
		return reply{Error: typed}
	} else if err != nil {
		return reply{Error: newError("", "%v", err)}
	}
	return answer
}

// sendReply has nobody to tell of a failure but the peer, who finds the connection closed.
func sendReply(conn *net.UnixConn, r reply) {
	last, err := jsonFrame(kindReply, r)
	if err == nil {
		_ = conn.SetWriteDeadline(time.Now().Add(replyTimeout))
		_, _ = conn.Write(last.encode())
	}
}
