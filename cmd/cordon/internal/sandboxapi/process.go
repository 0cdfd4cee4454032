package sandboxapi

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/cordon/cordon/sandbox/supervisor"
)

// noPID is the pid of a command that never ran. The protocol needs one, and the kernel gives none this large.
const noPID = 1 << 22

// A process is a command of a sandbox. It goes on whether or not anybody reads its output.
type process struct {
	request *startRequest
	output  broadcast
	// started is closed once running is set. If the command does not start, it never is.
	started chan struct{}
	running supervisor.Process
	// ended is closed once result is set.
	ended  chan struct{}
	result supervisor.Result
}

// A processTable holds a sandbox's running processes, oldest first. Its zero value is empty.
type processTable struct {
	mu        sync.Mutex
	processes []*process
}

func (t *processTable) add(p *process) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.processes = append(t.processes, p)
}

func (t *processTable) remove(p *process) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.processes = slices.DeleteFunc(t.processes, func(other *process) bool { return other == p })
}

func (t *processTable) all() []*process {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.processes)
}

func (t *processTable) find(s selection) (*process, error) {
	pid, tag := s.Process.PID, s.Process.Tag
	for _, p := range t.all() {
		if tag == "" && p.running.PID() == pid || tag != "" && p.request.Tag == tag {
			return p, nil
		}
	}
	if tag != "" {
		return nil, newError(http.StatusNotFound, "no running command has the tag %.80q", tag)
	}
	return nil, newError(http.StatusNotFound, "no running command has the pid %d", pid)
}

// startProcess starts a command, and streams its events until it ends or the client leaves.
func (sb *sandbox) startProcess(ctx context.Context, in *startRequest, send sendFunc) error {
	if err := checkVariables(in.Process.Env); err != nil {
		return err
	}
	p := &process{request: in, started: make(chan struct{}), ended: make(chan struct{})}
	p.output.ended = p.ended
	// The first reader must be there before the first output is.
	reader := p.output.subscribe()
	defer p.output.unsubscribe(reader)

	request := sb.requestFor(p)
	request.Timeout = sb.timeoutFor(ctx)
	takesInput := in.Terminal != nil || in.Stdin == nil || *in.Stdin
	go func() {
		// The end of the sandbox ends the command, and the end of this request does not.
		p.result = sb.Run(context.WithoutCancel(ctx), request, takesInput, func(running supervisor.Process) {
			p.running = running
			sb.processes.add(p)
			close(p.started)
		})
		sb.processes.remove(p)
		sb.metrics.CountCall("sandbox_command", p.result.Status, time.Duration(p.result.DurationMS)*time.Millisecond)
		close(p.ended)
	}()
	return p.stream(ctx, reader, send)
}

// timeoutFor returns how long a command may run. As in E2B, that is the deadline of the stream which starts it.
func (sb *sandbox) timeoutFor(ctx context.Context) time.Duration {
	p := sb.Policy()
	longest := longestTimeout(p)
	if deadline, ok := ctx.Deadline(); ok {
		return min(max(time.Until(deadline).Round(time.Millisecond), time.Millisecond), longest)
	}
	return cmp.Or(time.Duration(p.Config.Limits.Timeout), longest)
}

func (sb *sandbox) requestFor(p *process) supervisor.Request {
	config := p.request.Process
	request := supervisor.Request{Dir: config.Dir}
	if script, ok := config.script(); ok {
		request.Script = script
	} else {
		request.Argv = append([]string{config.Program}, config.Args...)
	}

	env := map[string]string{}
	maps.Copy(env, sb.request.Env)
	maps.Copy(env, config.Env)
	for _, name := range slices.Sorted(maps.Keys(env)) {
		request.Env = append(request.Env, name+"="+env[name])
	}

	if t := p.request.Terminal; t != nil {
		request.Terminal, request.MergeOutput = &supervisor.Terminal{Size: supervisor.WindowSize(t.Size)}, true
		request.Stdout = p.output.writer(func(data []byte) dataEvent { return dataEvent{Terminal: data} })
		return request
	}
	request.Stdout = p.output.writer(func(data []byte) dataEvent { return dataEvent{Stdout: data} })
	request.Stderr = p.output.writer(func(data []byte) dataEvent { return dataEvent{Stderr: data} })
	return request
}

// script returns the TEXT of "/bin/bash -l -c TEXT", which is how an SDK sends every command. The text is then what is
// vetted, logged and run. No login script runs before it, since one could change what the checked text does.
func (c processConfig) script() (text string, ok bool) {
	if c.Program != "/bin/bash" || len(c.Args) != 3 || c.Args[0] != "-l" || c.Args[1] != "-c" {
		return "", false
	}
	return c.Args[2], true
}

// connectProcess streams a running command's events from now on.
func (sb *sandbox) connectProcess(ctx context.Context, in *selection, send sendFunc) error {
	p, err := sb.processes.find(*in)
	if err != nil {
		return err
	}
	reader := p.output.subscribe()
	defer p.output.unsubscribe(reader)
	return p.stream(ctx, reader, send)
}

func (sb *sandbox) listProcesses(context.Context, *empty) (list processList, _ error) {
	for _, p := range sb.processes.all() {
		list.Processes = append(list.Processes, processInfo{p.request.Process, p.running.PID(), p.request.Tag})
	}
	return list, nil
}

func (sb *sandbox) sendSignal(_ context.Context, in *signalRequest) (empty, error) {
	if in.Signal == 0 {
		return empty{}, newError(http.StatusBadRequest, "the request names no signal")
	}
	p, err := sb.processes.find(in.selection)
	if err != nil {
		return empty{}, err
	}
	if err := p.running.Signal(syscall.Signal(in.Signal)); err != nil {
		return empty{}, err
	}
	if in.Signal == signal(syscall.SIGKILL) {
		// A caller that lists the commands next expects this one to be gone. Only a slow reader can keep it for long.
		select {
		case <-p.ended:
		case <-time.After(time.Second):
		}
	}
	return empty{}, nil
}

func (sb *sandbox) sendInput(ctx context.Context, in *inputRequest) (empty, error) {
	return sb.feed(ctx, in.selection, supervisor.JobInput{Text: string(in.Input.Stdin) + string(in.Input.Terminal)})
}

func (sb *sandbox) closeInput(ctx context.Context, in *selection) (empty, error) {
	return sb.feed(ctx, *in, supervisor.JobInput{Close: true})
}

func (sb *sandbox) resize(ctx context.Context, in *resizeRequest) (empty, error) {
	var input supervisor.JobInput
	if in.Terminal != nil {
		input.Size = supervisor.WindowSize(in.Terminal.Size)
	}
	return sb.feed(ctx, in.selection, input)
}

func (sb *sandbox) feed(ctx context.Context, s selection, input supervisor.JobInput) (empty, error) {
	p, err := sb.processes.find(s)
	if err != nil {
		return empty{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, inputTimeout)
	defer cancel()
	return empty{}, errorOf(p.running.Feed(ctx, input))
}
