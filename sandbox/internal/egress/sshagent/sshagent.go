// Package sshagent lets a sandbox's commands use the host's SSH agent, only to log in to listed hosts.
//
// After its key exchange, OpenSSH 8.9 and later sends the agent the server's key, the session's identifier and the
// server's signature over that (session-bind). A client cannot forge those for a listed host. So a connection gets the
// list of public keys only once it is bound to such a host, and signatures only over a login in that very session.
// Nothing else reaches the host's agent.
//
// agent.ServeAgent is not used on the commands' side. It parses the private keys that a client offers, and writes each
// refusal to the process's standard error.
package sshagent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
)

// timeout bounds the wait for a client's next request, and for an answer of the host's agent, which may be asking a
// person to touch a key. It is as long as sshd gives a client to log in.
const timeout = 2 * time.Minute

// A Refusal says why a request was not passed on, in words that hold nothing of the client's choosing.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// These are all the refusals.
const (
	ErrUnbound Refusal = "the client did not say which server it is logging in to, as OpenSSH 8.9 and later does"
	ErrUnknown Refusal = "the server's key is not one that known_hosts gives for a listed host"
	ErrForged  Refusal = "the server's signature over the session is not valid"
	ErrRebound Refusal = "a connection to the agent serves only one login"
	ErrForward Refusal = "the agent cannot be forwarded"
	ErrNoLogin Refusal = "it signs only logins, and no commit, file or other data"
	ErrChange  Refusal = "keys cannot be added, removed or locked"
	ErrRequest Refusal = "the request is malformed or unknown"
)

// An Event is a signature, a refusal, or a failure of the host's agent.
type Event struct {
	// Address is that of the Host to which the connection is bound, if it is bound.
	Address string
	// User and Key, which is a fingerprint, describe a login. User is the client's own text.
	User, Key string
	// Err is nil for a signature, a Refusal, or else a failure.
	Err error
}

// A Relay says what is relayed, and where to.
type Relay struct {
	// Socket is the path of the host's agent.
	Socket string
	Hosts  []Host
}

// A conversation is one client's connection.
type conversation struct {
	Relay
	ctx    context.Context
	report func(Event)

	// isSpent says that the client has sent session-bind. host and bound are set if that was accepted.
	isSpent bool
	host    *Host
	bound   binding
	// upstream is this client's own connection to the host's agent, or nil while none was needed.
	upstream net.Conn
}

// Serve answers a client until it leaves, is silent for too long, or ctx ends, and then closes the connection.
// report gets each event before the client gets its answer.
func (r Relay) Serve(ctx context.Context, client net.Conn, report func(Event)) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer client.Close()
	context.AfterFunc(ctx, func() { client.Close() })
	c := &conversation{Relay: r, ctx: ctx, report: report}
	// An error on this connection means that the client is gone or broken, and then there is nobody to tell.
	for client.SetDeadline(time.Now().Add(timeout)) == nil {
		request, err := readMessage(client)
		if err != nil {
			return
		}
		reply := c.answer(request)
		if client.SetDeadline(time.Now().Add(timeout)) != nil || writeMessage(client, reply) != nil {
			return
		}
	}
}

func (c *conversation) answer(request []byte) (reply []byte) {
	var e Event
	switch number := request[0]; {
	case number == msgExtension:
		reply, e.Err = c.extension(request)
	case number == msgRequestIdentities:
		reply, e.Err = c.list()
	case number == msgSignRequest:
		reply, e.Err = c.sign(request, &e)
	case changesAgent(number):
		e.Err = ErrChange
	default:
		e.Err = ErrRequest
	}
	if c.host != nil {
		e.Address = c.host.Address
	}
	if e != (Event{Address: e.Address}) {
		c.report(e)
	}
	if reply == nil {
		return []byte{msgFailure}
	}
	return reply
}

// extension handles session-bind. Clients try other extensions in passing, so those fail without a report.
func (c *conversation) extension(request []byte) ([]byte, error) {
	var r extensionRequest
	if ssh.Unmarshal(request, &r) != nil {
		return nil, ErrRequest
	}
	if r.Name != sessionBind {
		return nil, nil
	}
	// Over a forwarded connection, the first binding says so, and the remote client's own binding follows.
	if c.isSpent {
		return nil, ErrRebound
	}
	c.isSpent = true
	var b binding
	if ssh.Unmarshal(r.Contents, &b) != nil {
		return nil, ErrRequest
	}
	host, err := c.verify(b)
	if err != nil {
		return nil, err
	}
	c.host, c.bound = host, b
	return []byte{msgSuccess}, nil
}

// verify returns the listed host that has signed the session.
func (c *conversation) verify(b binding) (*Host, error) {
	if b.IsForwarding {
		return nil, ErrForward
	}
	key, err := ssh.ParsePublicKey(b.HostKey)
	if err != nil {
		return nil, ErrRequest
	}
	// This comes first, so that no time goes into verifying with a key of the client's choosing.
	i := slices.IndexFunc(c.Hosts, func(h Host) bool { return h.owns(key) })
	if i < 0 {
		return nil, ErrUnknown
	}
	var signature ssh.Signature
	if ssh.Unmarshal(b.Signature, &signature) != nil || key.Verify(b.SessionID, &signature) != nil {
		return nil, ErrForged
	}
	return &c.Hosts[i], nil
}

// list returns the public keys without their comments, which often name the host's files or its user.
func (c *conversation) list() ([]byte, error) {
	if c.host == nil && c.isSpent {
		return nil, nil // The refusal of the binding has been reported.
	}
	if c.host == nil {
		return nil, ErrUnbound
	}
	upstream, err := c.hostAgent()
	if err != nil {
		return nil, err
	}
	keys, err := upstream.List()
	if err != nil {
		return nil, errors.New("the host's agent did not list its keys")
	}
	if len(keys) == 0 {
		return ssh.Marshal(identitiesAnswer{}), errors.New("the host's agent has no key for it; add one with ssh-add")
	}
	answer := identitiesAnswer{Count: uint32(len(keys))}
	for _, key := range keys {
		answer.Identities = append(answer.Identities, ssh.Marshal(identity{Key: key.Blob})...)
	}
	return ssh.Marshal(answer), nil
}

func (c *conversation) sign(request []byte, e *Event) ([]byte, error) {
	var r signRequest
	if ssh.Unmarshal(request, &r) != nil {
		return nil, ErrRequest
	}
	if c.host == nil {
		return nil, ErrUnbound
	}
	user, isLogin := r.loginUser(c.bound)
	if !isLogin {
		return nil, ErrNoLogin
	}
	// The key is not parsed, since the host's agent may know types that package ssh does not.
	key := &agent.Key{Blob: r.Key}
	e.User, e.Key = user, ssh.FingerprintSHA256(key)
	upstream, err := c.hostAgent()
	if err != nil {
		return nil, err
	}
	signature, err := upstream.SignWithFlags(key, r.Data, agent.SignatureFlags(r.Flags))
	if err != nil {
		return nil, errors.New("the host's agent did not sign")
	}
	return ssh.Marshal(signResponse{ssh.Marshal(signature)}), nil
}

// hostAgent returns the host's agent, bound to the client's session, and gives it timeout to answer.
func (c *conversation) hostAgent() (agent.ExtendedAgent, error) {
	isNew := c.upstream == nil
	if isNew {
		conn, err := dial(c.ctx, c.Socket)
		if err != nil {
			return nil, fmt.Errorf("the host's agent cannot be reached: %w", err)
		}
		context.AfterFunc(c.ctx, func() { conn.Close() })
		c.upstream = conn
	}
	_ = c.upstream.SetDeadline(time.Now().Add(timeout)) // It fails only on a closed connection, as the request will.
	// Given a connection that it can close, a client would go on reading it, and take the next client's answers.
	upstream := agent.NewClient(struct{ io.ReadWriter }{c.upstream})
	if isNew {
		// OpenSSH's agent needs this to apply a key's own limits (ssh-add -h). Many other agents refuse it, harmlessly.
		_, _ = upstream.Extension(sessionBind, ssh.Marshal(c.bound))
	}
	return upstream, nil
}

// dial connects to an agent. Its error does not hold the path, which commands are not to learn.
func dial(ctx context.Context, socket string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: timeout}).DialContext(ctx, "unix", socket)
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		err = failure.Err
	}
	return conn, err
}

// Check returns an error unless something listens on the relay's socket.
func (r Relay) Check(ctx context.Context) error {
	conn, err := dial(ctx, r.Socket)
	if err != nil {
		return err
	}
	return conn.Close()
}
