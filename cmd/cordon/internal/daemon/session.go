package daemon

import (
	"context"
	"crypto/subtle"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cordon/cordon/cmd/cordon/internal/ci"
	"github.com/cordon/cordon/cmd/cordon/internal/control"
	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// idlePoll is how often a session looks whether it is idle.
const idlePoll = 250 * time.Millisecond

// Options describe a session.
type Options struct {
	Supervisor *supervisor.Supervisor
	Policy     *policy.Policy
	// Caller makes the session's requests. Token is its secret, or empty for the operator.
	Caller supervisor.Caller
	Token  string
	// Dir is where commands run whose client is outside the workspace, or all commands if DirIsChosen.
	Dir         string
	DirIsChosen bool
	// Approved is the operator's yes for all the session's commands.
	Approved bool
	// IdleTimeout is how long the session may have no command. Zero is for ever.
	IdleTimeout time.Duration
	// Warnings has the supervisor's, which go to the next client.
	Warnings *Warnings
}

// A Session runs the operator's commands in one session of a supervisor. It is a control.Runner and a control.Session.
type Session struct {
	opts Options
	// stopping is closed by the first Stop, and stopped by Stopped, once closeErr is set.
	stopping, stopped chan struct{}
	beginStop         func()
	closeErr          error

	mu sync.Mutex
	// calls counts the calls of Run, which may be waiting for a person and so have no job.
	calls    int
	lastBusy time.Time
}

// NewSession returns a session that has been idle since now.
func NewSession(opts Options) *Session {
	s := &Session{opts: opts, stopping: make(chan struct{}), stopped: make(chan struct{}), lastBusy: time.Now()}
	s.beginStop = sync.OnceFunc(func() { close(s.stopping) })
	return s
}

// Run implements control.Runner. The client is the operator, so its approvals count.
func (s *Session) Run(ctx context.Context, call *control.Call) supervisor.Result {
	s.addCalls(1)
	defer s.addCalls(-1)
	request := call.Request()
	// Whoever gives a token means to have no more than its rights, so it must not be ignored.
	if token := call.Claims.Token; token != "" && subtle.ConstantTimeCompare([]byte(token), []byte(s.opts.Token)) != 1 {
		return control.FailedResult(request, &supervisor.Error{
			Code: supervisor.CodeToken, Kind: supervisor.KindUnauthenticated,
			Message: "the session was not started with this token; give the token to `cordon session start`",
		})
	}
	request.Dir = s.directory(request.Dir, call.Claims.Cwd)
	// A variable is a part of the command in the log, so those that the session has anyway are left out.
	isSet := func(variable string) bool { return slices.Contains(s.opts.Policy.Env, variable) }
	request.Env = slices.DeleteFunc(call.Claims.Env, isSet)
	request.Approved = s.opts.Approved || call.Claims.Approved

	caller := s.opts.Supervisor.WithPreapproval(s.opts.Caller).WithoutJobOutput().WithHints(call.Hint)
	if step := call.Claims.Step; step != nil {
		caller = s.opts.Supervisor.WithEnvironment(caller, step.Env, step.Secrets)
	}
	if ask := call.Approver(); ask != nil {
		caller = s.opts.Supervisor.WithApprover(caller, ask)
	}
	result := caller.Run(ctx, request)
	for _, warning := range s.opts.Warnings.Take() {
		result.Hints = append(result.Hints, "The session has logged this "+warning)
	}
	return result
}

// directory returns where a command runs, given its client's --cwd and current directory.
func (s *Session) directory(asked, current string) string {
	if filepath.IsAbs(asked) {
		return asked
	}
	p := s.opts.Policy
	if s.opts.DirIsChosen || !strings.HasPrefix(current+"/", strings.TrimSuffix(p.Workspace, "/")+"/") {
		return filepath.Join(s.opts.Dir, asked)
	}
	return p.AsReached(filepath.Join(current, asked))
}

// Script implements control.Session. It refuses a symlink that a command made to a file outside the sandbox.
func (s *Session) Script(path string) (script control.Script, err error) {
	if s.opts.Policy.Config.Profile == ci.Profile {
		script.Prelude = ci.ShellOptions
	}
	if path == "" {
		return script, nil
	}
	script.Path, err = s.opts.Policy.Trust(path)
	if err != nil {
		return script, &supervisor.Error{Code: supervisor.CodeConfig, Message: err.Error()}
	}
	return script, nil
}

// Stop implements control.Session. It makes Wait return, and waits for Stopped.
func (s *Session) Stop(ctx context.Context) error {
	s.beginStop()
	select {
	case <-s.stopped:
		return s.closeErr
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Stopped says that the supervisor has been closed, with what error. Call it once.
func (s *Session) Stopped(err error) {
	s.closeErr = err
	close(s.stopped)
}

// Wait returns when the session is to end: ctx has ended, Stop was called, or it has been idle for too long.
func (s *Session) Wait(ctx context.Context) {
	timeout := s.opts.IdleTimeout
	ticker := time.NewTicker(idlePoll)
	defer ticker.Stop()
	for timeout == 0 || s.idleTime() <= timeout {
		select {
		case <-ctx.Done():
			return
		case <-s.stopping:
			return
		case <-ticker.C:
		}
	}
}

func (s *Session) addCalls(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls += n
	s.lastBusy = time.Now()
}

// idleTime returns how long the session has had neither a call nor a process that a command left.
func (s *Session) idleTime() time.Duration {
	_, jobs := s.opts.Supervisor.Load()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.calls > 0 || jobs > 0 {
		s.lastBusy = time.Now()
	}
	return time.Since(s.lastBusy)
}
