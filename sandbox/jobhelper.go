package sandbox

import (
	"bufio"
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/cordon/cordon/sandbox/internal/stdio"
)

const (
	// helperIdleTime is how long a helper is kept without a call. It holds about as much memory as the rest of a sandbox.
	helperIdleTime = 2 * time.Minute
	// helperRetireDivisor ends a helper that has used an eighth of its memory. What it wrote to a tmpfs stays charged
	// to its cgroup, and would be missing from the limit of a later call.
	helperRetireDivisor = 8
)

// errHelperLost says that a helper ended without having read any of a request.
var errHelperLost = errors.New("the helper ended before it read the request")

// A HelperCall is one request to a helper: a program that answers each line of its input with one line of output.
//
// Deprecated: HelperCall is exported for cordon's own use, and is not part of the stable API.
type HelperCall struct {
	// Command gives the program and its Limits, and this call's Links and BeforeExec. It has no Dir and no streams.
	Command Command
	// Request has no newline.
	Request     []byte
	MaxResponse int
	// Keep lets the helper stay for the next call.
	Keep bool
}

// A HelperReply is the outcome of a HelperCall.
//
// Deprecated: HelperReply is exported for cordon's own use, and is not part of the stable API.
type HelperReply struct {
	// Response is nil if the helper ended first. Exit then says how, Err is the error of [Job.Wait],
	// and Stderr is the start of its standard error. Otherwise Exit has only the usage.
	Response, Stderr []byte
	Exit             Exit
	Err              error
}

// CallHelper sends a request once BeforeExec has returned nil. Its errors are those of [Sandbox.Start], and if ctx
// ends the helper is ended like any job. The caller must just have called [Sandbox.Check].
//
// A helper is a job with the mounts and the access of any other. But no other job can trace it or set its limits, nor
// signal it where Landlock has scopes. It has one call at a time, and a call that finds none idle starts its own.
//
// Deprecated: CallHelper is exported for cordon's own use, and is not part of the stable API.
func (s *Sandbox) CallHelper(ctx context.Context, call HelperCall) (HelperReply, error) {
	c := call.Command
	c.BeforeExec = sync.OnceValue(c.beforeExec)
	if h := s.helpers.take(c); h != nil {
		err := h.prepareCall(ctx, c)
		if err != nil {
			h.close()
			return HelperReply{}, err
		}
		reply := h.call(ctx, call)
		if !errors.Is(reply.Err, errHelperLost) {
			return reply, nil
		}
	}
	h, err := s.startHelper(ctx, c)
	if err != nil {
		return HelperReply{}, err
	}
	return h.call(ctx, call), nil
}

// A helper is cordon's side of such a job. It belongs to one call, or else to the helperSlot.
type helper struct {
	job  *Job
	args []string
	// end ends the job.
	end                 context.CancelFunc
	requests, responses *os.File
	reader              *bufio.Reader
	// stderr may be read once the job has ended without being interrupted.
	stderr headBuffer
	// calls counts those that were answered, and cpu is what they used.
	calls int
	cpu   time.Duration
}

func (s *Sandbox) startHelper(ctx context.Context, c Command) (_ *helper, err error) {
	lifetime, end := context.WithCancel(context.Background())
	h := &helper{args: c.Args, end: end}
	defer context.AfterFunc(ctx, end)()
	if ctx.Err() != nil {
		end()
	}
	var input, output *os.File
	input, h.requests, err = os.Pipe()
	if err == nil {
		h.responses, output, err = os.Pipe()
	}
	if err != nil {
		input.Close()
		h.close()
		return nil, err
	}
	h.reader = bufio.NewReader(h.responses)
	c.Dir, c.Stdout = "/", &h.stderr
	h.job, err = s.start(lifetime, c, []*os.File{input, output})
	if err != nil {
		h.close()
		return nil, err
	}
	return h, nil
}

// prepareCall does for a running helper what Start does before a program is executed.
func (h *helper) prepareCall(ctx context.Context, c Command) error {
	if len(c.Links) > 0 {
		// A mount in progress can hold up addLinks, so it gets a goroutine.
		added := make(chan struct{})
		go func() {
			defer close(added)
			h.job.sandbox.addLinks(c.Links)
		}()
		select {
		case <-added:
		case <-ctx.Done():
		}
	}
	err := c.beforeExec()
	if err != nil {
		return err
	}
	return ctx.Err()
}

// call makes one exchange, and then gives the helper to the slot or closes it.
func (h *helper) call(ctx context.Context, call HelperCall) HelperReply {
	stopWatching := context.AfterFunc(ctx, h.close)
	sent, err := h.requests.Write(append(call.Request, '\n'))
	var response []byte
	if err == nil {
		response, err = h.readLine(call.MaxResponse)
	}
	if err != nil {
		defer stopWatching()
		return h.awaitEnd(ctx, sent, err)
	}

	reply := HelperReply{Response: response}
	cpu, peak, _ := h.job.Usage() // Without a cgroup, both are 0.
	reply.Exit.CPU, reply.Exit.PeakMemory = max(cpu-h.cpu, 0), peak
	h.calls, h.cpu = h.calls+1, cpu
	isWorn := h.job.limits.Memory > 0 && peak > h.job.limits.Memory/helperRetireDivisor
	if stopWatching() && call.Keep && !isWorn {
		h.job.sandbox.helpers.put(h)
	} else {
		h.close()
	}
	return reply
}

var errLongResponse = errors.New("the helper's response is too long")

func (h *helper) readLine(limit int) (line []byte, _ error) {
	for len(line) <= limit {
		part, err := h.reader.ReadSlice('\n')
		line = append(line, part...)
		if !errors.Is(err, bufio.ErrBufferFull) {
			return line, err
		}
	}
	return nil, errLongResponse
}

// awaitEnd describes a helper that gave no response after it had been sent that many bytes.
func (h *helper) awaitEnd(ctx context.Context, sent int, cause error) (reply HelperReply) {
	defer h.close()
	if errors.Is(cause, errLongResponse) {
		return HelperReply{Exit: Exit{Code: -1}, Err: cause}
	}
	// Either the helper has closed its pipes by exiting, or the call's context has ended the job.
	reply.Exit, reply.Err = h.job.Wait()
	reply.Exit.CPU = max(reply.Exit.CPU-h.cpu, 0)
	// The end of its input can end the helper before any signal does.
	reply.Exit.Interrupted = reply.Exit.Interrupted || ctx.Err() != nil
	if reply.Exit.Interrupted || reply.Err != nil {
		return reply
	}
	reply.Stderr = h.stderr
	unread, err := stdio.BytesWaiting(h.requests)
	if h.calls > 0 && err == nil && unread == sent {
		reply.Err = errHelperLost
	}
	return reply
}

// close ends the helper, and interrupts a call. It does not wait, and may be called again.
func (h *helper) close() {
	h.end()
	h.requests.Close()
	h.responses.Close()
}

// A helperSlot holds at most one idle helper. The zero value is empty.
type helperSlot struct {
	mu     sync.Mutex
	closed bool
	idle   *helper
	// expiry calls expire. It is nil until there has been a helper.
	expiry *time.Timer
}

// take empties the slot. It returns the helper if that is what c would start now, and otherwise nil.
func (p *helperSlot) take(c Command) *helper {
	p.mu.Lock()
	defer p.mu.Unlock()
	h := p.idle
	if h == nil || !slices.Equal(h.args, c.Args) || h.job.limits != c.Limits || !h.job.hasCurrentAccess() {
		p.discard()
		return nil
	}
	p.idle = nil
	return h
}

func (p *helperSlot) put(h *helper) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || p.idle != nil {
		h.close()
		return
	}
	p.idle = h
	if p.expiry == nil {
		p.expiry = time.AfterFunc(helperIdleTime, p.expire)
	} else {
		p.expiry.Reset(helperIdleTime)
	}
}

func (p *helperSlot) expire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.discard()
}

// close ends the idle helper, and keeps the slot empty from then on.
func (p *helperSlot) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.discard()
	if p.expiry != nil {
		p.expiry.Stop()
	}
}

// discard needs p.mu to be held.
func (p *helperSlot) discard() {
	if p.idle != nil {
		p.idle.close()
		p.idle = nil
	}
}
