package control

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cordon/cordon/sandbox/supervisor"
)

// cancelTimeout is how long a client that has cancelled its command waits for the result.
const cancelTimeout = 5 * time.Second

// RunOptions are the parts of a remote command that a supervisor.Request does not have.
type RunOptions struct {
	Claims Claims
	// OnHint, unless it is nil, gets the hints that come while the command runs. It must not block.
	OnHint func(text string)
	// Approver, unless it is nil, offers to ask a person. While it runs, and until the preview that it asks for has
	// ended, the request's Signals are the Approver's to read.
	Approver supervisor.Approver
}

// Run has the server run a command, and relays its streams. Of the request it uses Argv, Script, Dir, Timeout, the
// three streams, MergeOutput, Signals and Terminal. The end of ctx cancels the command, and so does this process's.
//
// As with a local command, a Read of Stdin may still be pending when Run returns.
func (c Client) Run(ctx context.Context, req supervisor.Request, opts RunOptions) (supervisor.Result, error) {
	file := asInputFile(req.Stdin)
	conn, err := c.open(ctx, request{Op: opRun, Command: describe(req, opts, file != nil)})
	if err != nil {
		return supervisor.Result{}, err
	}
	defer conn.Close()
	if file != nil {
		req.Stdin = file
	}
	r := &relay{conn: conn, request: req, opts: opts}
	last, err := r.run(ctx)
	if err != nil {
		return supervisor.Result{}, err
	}
	if last.Result == nil {
		return supervisor.Result{}, errProtocol
	}
	// A job whose processes go on has not finished with its streams, so its result says nothing of lost output.
	if failure := r.outputFailure.Load(); failure != nil && last.Result.Error == nil && !last.Result.TimedOut {
		last.Result.Status, last.Result.Error = supervisor.StatusError, failure
	}
	if file != nil {
		if err := file.settle(last.Consumed); err != nil {
			last.Result.Hints = append(last.Result.Hints, "The input that the command did not read could not be "+
				"given back: "+err.Error()+".")
		}
	}
	return *last.Result, nil
}

func describe(req supervisor.Request, opts RunOptions, stdinIsFile bool) *wireCommand {
	claims := opts.Claims
	command := &wireCommand{
		Argv: convertStrings[rawString](req.Argv), Script: rawString(req.Script), Dir: rawString(req.Dir),
		Cwd: rawString(claims.Cwd), Env: convertStrings[rawString](claims.Env), Token: claims.Token,
		Approved: claims.Approved, Timeout: req.Timeout, CanAsk: opts.Approver != nil,
		Stdin: req.Stdin != nil, StdinIsFile: stdinIsFile, Stdout: req.Stdout != nil, Stderr: req.Stderr != nil,
		MergeOutput: req.MergeOutput, Step: claims.Step.encode(),
	}
	if req.Terminal != nil {
		command.Terminal = &wireTerminal{Size: req.Terminal.Size, Modes: req.Terminal.Modes}
	}
	return command
}

// A relay is the client's end of one command.
type relay struct {
	conn    *connection
	request supervisor.Request
	opts    RunOptions
	// isPreviewing says that the Approver has asked for a preview, and is still to be asked again.
	isPreviewing bool
	// outputFailure is set once a write of the command's output has failed, other than with EPIPE.
	outputFailure atomic.Pointer[supervisor.Error]
}

// send may be called by several goroutines, since a net.Conn finishes one Write before it begins the next.
// A failure means that the server has gone, which the reader reports.
func (r *relay) send(f frame) { _, _ = r.conn.Write(f.encode()) }

// run serves the server's frames and passes on signals and sizes, until the reply comes.
func (r *relay) run(ctx context.Context) (reply, error) {
	// connected ends with the connection, and its cause says why.
	connected, disconnect := context.WithCancelCause(context.Background())
	defer disconnect(nil)
	events := make(chan frame)
	go func() { disconnect(r.receive(connected, events)) }()
	defer context.AfterFunc(ctx, func() {
		// This fails only if the connection is closed already.
		_ = r.conn.SetDeadline(time.Now().Add(cancelTimeout))
		r.send(frame{kind: kindCancel})
	})()
	// A prompt must end with the connection too.
	asking, stopAsking := context.WithCancel(ctx)
	defer stopAsking()
	context.AfterFunc(connected, stopAsking)

	signals := r.request.Signals
	var sizes <-chan supervisor.WindowSize
	if r.request.Terminal != nil {
		sizes = r.request.Terminal.Resized
	}
	for {
		toPass := signals
		if r.isPreviewing {
			toPass = nil
		}
		select {
		case <-connected.Done():
			return reply{}, classify(context.Cause(connected))
		case received, isOpen := <-toPass:
			if sig, ok := received.(syscall.Signal); ok {
				r.send(frame{kindSignal, []byte{byte(sig)}})
			} else if !isOpen {
				signals = nil
			}
		case size, isOpen := <-sizes:
			if !isOpen {
				sizes = nil
				break
			}
			rows := binary.BigEndian.AppendUint16(nil, size.Rows)
			r.send(frame{kindResize, binary.BigEndian.AppendUint16(rows, size.Columns)})
		case f := <-events:
			if f.kind == kindReply {
				return decodeReply(f)
			}
			if err := r.handle(asking, f); err != nil {
				return reply{}, err
			}
		}
	}
}

// receive reads frames until that fails. Each read or write of a stream gets a goroutine, because it may block for
// long. The server has one frame under way for each stream, so they stay in order. Other frames go to events.
func (r *relay) receive(ctx context.Context, events chan<- frame) error {
	for {
		f, err := readFrame(r.conn.reader, fromServer)
		switch {
		case err != nil:
			return err
		case f.kind == kindWantInput && r.request.Stdin != nil:
			go r.readInput()
		case f.kind == kindStdout && r.request.Stdout != nil:
			go r.writeOutput(r.request.Stdout, f)
		case f.kind == kindStderr && r.request.Stderr != nil:
			go r.writeOutput(r.request.Stderr, f)
		default:
			select {
			case events <- f:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}

func (r *relay) handle(ctx context.Context, f frame) error {
	switch {
	case f.kind == kindHint:
		r.hint(string(f.payload))
	case f.kind == kindSuspended && r.request.Terminal != nil:
		if r.request.Terminal.Suspended != nil {
			r.request.Terminal.Suspended()
		}
		r.send(frame{kind: kindResumed})
	case f.kind == kindQuestion && r.opts.Approver != nil:
		return r.ask(ctx, f.payload)
	default:
		return errProtocol
	}
	return nil
}

func (r *relay) hint(text string) {
	if r.opts.OnHint != nil {
		r.opts.OnHint(text)
	}
}

func (r *relay) ask(ctx context.Context, payload []byte) error {
	var asked question
	if json.Unmarshal(payload, &asked) != nil {
		return errProtocol
	}
	q := supervisor.Question{Approval: asked.Approval}
	if asked.PreviewError != "" {
		q.PreviewError = errors.New(asked.PreviewError)
	}
	choice, by := r.opts.Approver(ctx, q)
	r.isPreviewing = choice == supervisor.ShowPreview
	f, err := jsonFrame(kindAnswer, answer{choice, by})
	if err == nil {
		r.send(f)
	}
	return err
}

func (r *relay) readInput() {
	buffer := make([]byte, maxChunk)
	n, err := io.ReadAtLeast(r.request.Stdin, buffer, 1)
	if err != nil && !errors.Is(err, io.EOF) {
		r.hint("The command's input ended early: " + err.Error() + ".")
	}
	r.send(frame{kindInput, buffer[:n]})
}

func (r *relay) writeOutput(to io.Writer, f frame) {
	_, err := to.Write(f.payload)
	errno, isErrno := errors.AsType[syscall.Errno](err)
	if err != nil && !isErrno {
		errno = syscall.EIO
	}
	if err != nil && errno != syscall.EPIPE {
		r.outputFailure.Store(newError(supervisor.KindSandbox, "passing on the output: %v", err))
	}
	r.send(frame{kindWritten, []byte{byte(f.kind), byte(errno)}})
}

// An inputFile reads a regular file without moving its offset, until settle.
type inputFile struct {
	file  *os.File
	start int64
	read  atomic.Int64
}

// asInputFile returns nil unless r is a regular file. If fstat or lseek fails, the file is read as a stream.
func asInputFile(r io.Reader) *inputFile {
	file, ok := r.(*os.File)
	if !ok {
		return nil
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	start, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil
	}
	return &inputFile{file: file, start: start}
}

func (f *inputFile) Read(p []byte) (int, error) {
	n, err := f.file.ReadAt(p, f.start+f.read.Load())
	f.read.Add(int64(n))
	return n, err
}

// settle moves the offset past what the command has consumed or, if that is not known, past all that was sent.
// "while read line; do cordon exec ...; done < list" needs that.
func (f *inputFile) settle(consumed *int64) error {
	n := f.read.Load()
	if consumed != nil {
		n = *consumed
	}
	_, err := f.file.Seek(f.start+n, io.SeekStart)
	return err
}
