package control

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cordon/cordon/sandbox/supervisor"
)

const (
	// sendBacklog has room for one frame of each stream, and for many hints.
	sendBacklog   = 32
	signalBacklog = 16
	maxSignal     = 64
	// inputGrace delays the end of a dead client's input until its command has been killed. The command must not
	// take a part of its input for the whole.
	inputGrace = 600 * time.Millisecond
)

// Claims are what a client says about itself. Nothing checks them, and Call.Request leaves them out. A Runner uses
// those that it trusts its peer with.
type Claims struct {
	// Cwd and Env are the client's directory and environment.
	Cwd string
	Env []string
	// Step, if not nil, says that the client is a step of the CI job that the session belongs to.
	Step *Step
	// Token is the secret that the client was given.
	Token string
	// Approved says that the operator approves whatever the policy would ask.
	Approved bool
}

// A Call is the server's end of one command.
type Call struct {
	Claims Claims

	command  wireCommand
	outgoing chan []byte
	// gone is closed when no more can be read from the client, and finished when the Runner has returned.
	gone, finished chan struct{}

	// Each of these holds the client's answer to one frame.
	input                        chan []byte
	stdoutWritten, stderrWritten chan syscall.Errno
	resumed                      chan struct{}
	answers                      chan answer

	signals chan os.Signal
	sizes   chan supervisor.WindowSize
	// consumed is set once it is known how much of its input the command has read.
	consumed atomic.Pointer[int64]
}

// serveCall runs a command, and returns its reply once nothing else writes to conn.
func serveCall(ctx context.Context, conn *net.UnixConn, command wireCommand, runner Runner) reply {
	c := newCall(command)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		c.receive(bufio.NewReader(conn), cancel)
		cancel()
		close(c.gone)
	}()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		c.transmit(conn)
	}()

	result := runner.Run(ctx, c)
	close(c.finished)
	// This fails only if the connection is closed, which ends a write too.
	_ = conn.SetWriteDeadline(time.Now().Add(replyTimeout))
	<-sent
	return reply{Result: &result, Consumed: c.consumed.Load()}
}

func newCall(command wireCommand) *Call {
	return &Call{
		Claims: Claims{
			Cwd: string(command.Cwd), Env: convertStrings[string](command.Env),
			Token: command.Token, Approved: command.Approved, Step: command.Step.decode(),
		},
		command: command, outgoing: make(chan []byte, sendBacklog),
		gone: make(chan struct{}), finished: make(chan struct{}),
		stdoutWritten: make(chan syscall.Errno, 1), stderrWritten: make(chan syscall.Errno, 1),
		input: make(chan []byte, 1), resumed: make(chan struct{}, 1), answers: make(chan answer, 1),
		signals: make(chan os.Signal, signalBacklog), sizes: make(chan supervisor.WindowSize, 1),
	}
}

// Request returns the client's command, directory and timeout, with its streams, signals and terminal. Call it once.
func (c *Call) Request() supervisor.Request {
	command := c.command
	request := supervisor.Request{
		Argv: convertStrings[string](command.Argv), Script: string(command.Script), Dir: string(command.Dir),
		Timeout: command.Timeout, MergeOutput: command.MergeOutput, Signals: c.signals,
	}
	if command.StdinIsFile {
		request.Stdin = &fileReader{inputReader{call: c}}
	} else if command.Stdin {
		request.Stdin = &inputReader{call: c}
	}
	if command.Stdout {
		request.Stdout = outputWriter{c, kindStdout, c.stdoutWritten}
	}
	if command.Stderr {
		request.Stderr = outputWriter{c, kindStderr, c.stderrWritten}
	}
	if t := command.Terminal; t != nil {
		request.Terminal = &supervisor.Terminal{
			Size: t.Size, Modes: t.Modes, Resized: c.sizes,
			// The job resumes whether the client answers or has gone.
			Suspended: func() { exchange(context.Background(), c, frame{kind: kindSuspended}, c.resumed) },
		}
	}
	return request
}

// Hint sends the client a hint. It never waits, and so drops the hint if the client has long stopped reading.
func (c *Call) Hint(text string) {
	offer(c.outgoing, frame{kindHint, []byte(text[:min(len(text), maxChunk)])}.encode())
}

// Approver returns a way to ask the person at the client, or nil if there is none. Whoever answers has the operator's
// authority, so never use it for a peer in a sandbox.
func (c *Call) Approver() supervisor.Approver {
	if !c.command.CanAsk {
		return nil
	}
	return func(ctx context.Context, q supervisor.Question) (supervisor.Choice, string) {
		asked := question{Approval: q.Approval}
		if q.PreviewError != nil {
			asked.PreviewError = q.PreviewError.Error()
		}
		f, err := jsonFrame(kindQuestion, asked)
		if err != nil {
			return supervisor.LeavePending, ""
		}
		given, ok := exchange(ctx, c, f, c.answers)
		if !ok {
			return supervisor.Withdraw, ""
		}
		return given.Choice, given.By
	}
}

// transmit writes the outgoing frames, until the Runner has returned and none is left.
func (c *Call) transmit(conn *net.UnixConn) {
	write := func(encoded []byte) {
		if _, err := conn.Write(encoded); err != nil {
			// Nothing can follow half a frame. Closing also ends receive, which cancels the command.
			conn.Close()
		}
	}
	for {
		select {
		case encoded := <-c.outgoing:
			write(encoded)
		case <-c.finished:
			for range len(c.outgoing) {
				write(<-c.outgoing)
			}
			return
		}
	}
}

// receive passes on the client's frames until the connection ends or the client breaks the protocol. It waits for
// nothing but r.
func (c *Call) receive(r io.Reader, cancel func()) {
	for {
		f, err := readFrame(r, fromClient)
		if err != nil {
			return
		}
		if f.kind == kindCancel {
			cancel()
		} else if !c.dispatch(f) {
			return
		}
	}
}

// dispatch reports whether the frame is valid. A second answer, before the first is taken, is not.
func (c *Call) dispatch(f frame) bool {
	switch f.kind {
	case kindInput:
		return offer(c.input, f.payload)
	case kindWritten:
		if kind(f.payload[0]) == kindStdout {
			return offer(c.stdoutWritten, syscall.Errno(f.payload[1]))
		}
		return kind(f.payload[0]) == kindStderr && offer(c.stderrWritten, syscall.Errno(f.payload[1]))
	case kindResumed:
		return offer(c.resumed, struct{}{})
	case kindAnswer:
		var given answer
		return json.Unmarshal(f.payload, &given) == nil && offer(c.answers, given)
	case kindSignal:
		if f.payload[0] == 0 || f.payload[0] > maxSignal {
			return false
		}
		// The kernel too drops a signal while others like it are pending.
		offer[os.Signal](c.signals, syscall.Signal(f.payload[0]))
	case kindResize:
		// Only the latest size matters.
		select {
		case <-c.sizes:
		default:
		}
		c.sizes <- supervisor.WindowSize{
			Rows: binary.BigEndian.Uint16(f.payload), Columns: binary.BigEndian.Uint16(f.payload[2:]),
		}
	}
	return true
}

// offer sends value if the channel has room, and reports whether it had.
func offer[T any](to chan<- T, value T) bool {
	select {
	case to <- value:
		return true
	default:
		return false
	}
}

// exchange sends a frame and waits for its answer. It returns false if ctx, the client or the call ends first.
func exchange[T any](ctx context.Context, c *Call, f frame, answers <-chan T) (given T, ok bool) {
	outgoing, encoded := c.outgoing, f.encode()
	var awaited <-chan T
	for {
		select {
		case outgoing <- encoded:
			outgoing, awaited = nil, answers
			continue
		case given = <-awaited:
			return given, true
		case <-ctx.Done():
		case <-c.gone:
		case <-c.finished:
		}
		return given, false
	}
}

// An outputWriter writes to the client's standard output or error.
type outputWriter struct {
	call    *Call
	kind    kind
	written <-chan syscall.Errno
}

// Write fails as the client's own write did, or with EPIPE if the client has gone.
func (w outputWriter) Write(p []byte) (n int, _ error) {
	for chunk := range slices.Chunk(p, maxChunk) {
		errno, ok := exchange(context.Background(), w.call, frame{w.kind, chunk}, w.written)
		if !ok {
			return n, syscall.EPIPE
		}
		if errno != 0 {
			return n, errno
		}
		n += len(chunk)
	}
	return n, nil
}

// An inputReader reads the client's standard input. The client reads none until it is asked, so a prompt before the
// command has the terminal to itself.
type inputReader struct {
	call    *Call
	pending []byte
	isAtEnd bool
}

func (r *inputReader) Read(p []byte) (int, error) {
	if len(r.pending) == 0 && !r.isAtEnd {
		chunk, ok := exchange(context.Background(), r.call, frame{kind: kindWantInput}, r.call.input)
		if !ok {
			select {
			case <-r.call.finished:
			case <-time.After(inputGrace):
			}
		}
		r.pending, r.isAtEnd = chunk, len(chunk) == 0
	}
	if r.isAtEnd {
		return 0, io.EOF
	}
	n := copy(p, r.pending)
	r.pending = r.pending[n:]
	return n, nil
}

// A fileReader is an inputReader for a regular file, whose offset the client puts back to where the command stopped.
type fileReader struct{ inputReader }

// Consumed is called by the sandbox when the job has ended, with the number of bytes that the job has read.
func (r *fileReader) Consumed(n int64) { r.call.consumed.Store(&n) }
