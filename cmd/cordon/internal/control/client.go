package control

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/cordon/cordon/sandbox/supervisor"
)

const (
	// acceptTimeout is how long a server may take to accept a request.
	acceptTimeout = 10 * time.Second
	// manageTimeout bounds a request that runs no command. The slowest is a stop, which closes a supervisor.
	manageTimeout = 70 * time.Second
)

// These errors say what became of the server. Any error that the server itself sent is a *supervisor.Error.
var (
	// ErrNotRunning says that nothing listens on the socket, so the request was not carried out.
	ErrNotRunning = errors.New("it is not running")
	// ErrNoAnswer says that the server did not answer in time.
	ErrNoAnswer = errors.New("it does not answer, and may be stopped")
	// ErrLost says that the connection ended before the reply.
	ErrLost = errors.New("it ended before it answered")
)

// A Client makes requests to the server at a socket's path. It needs no configuration.
type Client struct{ Path string }

// A connection is one whose request the server has accepted.
type connection struct {
	*net.UnixConn
	reader *bufio.Reader
}

// open sends a request, and waits until the server has accepted it.
func (c Client) open(ctx context.Context, r request) (*connection, error) {
	r.Version = version
	first, err := jsonFrame(kindRequest, r)
	if err != nil {
		return nil, err
	}
	if len(first.payload) > maxRequest {
		return nil, newError(supervisor.KindInvalid, "the command and its environment are too long to send")
	}
	socket, err := dial(c.Path)
	if err != nil {
		return nil, classify(err)
	}
	conn := &connection{socket, bufio.NewReader(socket)}
	ctx, cancel := context.WithTimeout(ctx, acceptTimeout)
	defer cancel()
	f, err := conn.roundTrip(ctx, first.encode())
	if err == nil && f.kind == kindAccepted {
		return conn, nil
	}
	conn.Close()
	if err == nil {
		_, err = decodeReply(f)
	}
	if err == nil {
		err = errProtocol
	}
	return nil, err
}

// roundTrip writes encoded, unless it is nil, and reads one frame. If ctx ends first, it closes the connection.
func (conn *connection) roundTrip(ctx context.Context, encoded []byte) (frame, error) {
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	if encoded != nil {
		// After a failure, the read either finds the server's reason or fails too.
		_, _ = conn.Write(encoded)
	}
	f, err := readFrame(conn.reader, fromServer)
	if !stop() {
		return frame{}, ErrNoAnswer
	}
	return f, classify(err)
}

// classify turns the errors of a socket into this package's.
func classify(err error) error {
	switch {
	case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, fs.ErrNotExist):
		return ErrNotRunning
	case errors.Is(err, syscall.EAGAIN), errors.Is(err, os.ErrDeadlineExceeded):
		return ErrNoAnswer
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET):
		return ErrLost
	}
	return err
}

// decodeReply returns the reply's own Error as its error.
func decodeReply(f frame) (r reply, _ error) {
	if f.kind != kindReply || json.Unmarshal(f.payload, &r) != nil {
		return reply{}, errProtocol
	}
	if r.Error != nil {
		return reply{}, r.Error
	}
	return r, nil
}

// ask makes a request that runs no command.
func (c Client) ask(ctx context.Context, r request) (reply, error) {
	ctx, cancel := context.WithTimeout(ctx, manageTimeout)
	defer cancel()
	conn, err := c.open(ctx, r)
	if err != nil {
		return reply{}, err
	}
	defer conn.Close()
	f, err := conn.roundTrip(ctx, nil)
	if err != nil {
		return reply{}, err
	}
	return decodeReply(f)
}

// Status calls the server's Manager.Status.
func (c Client) Status(ctx context.Context) (Status, error) {
	r, err := c.ask(ctx, request{Op: opStatus})
	return r.Status, err
}

// Kill calls the server's Manager.Kill.
func (c Client) Kill(ctx context.Context, job, by string) error {
	_, err := c.ask(ctx, request{Op: opKill, Job: job, By: by})
	return err
}

// Stop calls the server's Session.Stop. It first resumes the server's process, which may be suspended.
func (c Client) Stop(ctx context.Context) error {
	// If this fails and that matters, the request fails too, and says what has become of the server.
	_ = resumeListener(c.Path)
	_, err := c.ask(ctx, request{Op: opStop})
	return err
}

// Script calls the server's Session.Script.
func (c Client) Script(ctx context.Context, path string) (Script, error) {
	r, err := c.ask(ctx, request{Op: opScript, Path: rawString(path)})
	return Script{Path: string(r.Path), Prelude: r.Prelude}, err
}
