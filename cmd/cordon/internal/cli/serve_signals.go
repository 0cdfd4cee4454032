package cli

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/cordon/cordon/cmd/cordon/internal/httpd"
	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// untilStopped returns a context that ends at one of the signals. After SIGTERM the running commands first get
// server.drain_timeout to end, unless a second signal comes.
func untilStopped(
	ctx context.Context, front *httpd.Server, signals ...os.Signal,
) (context.Context, context.CancelFunc) {
	ctx, stop := context.WithCancel(ctx)
	caught := make(chan os.Signal, 2)
	signal.Notify(caught, signals...)
	go func() {
		defer stop()
		var first os.Signal
		select {
		case first = <-caught:
		case <-ctx.Done():
		}
		timeout := time.Duration(front.Supervisor.Server().Policy().Config.Server.DrainTimeout)
		if first != syscall.SIGTERM || timeout == 0 {
			return
		}
		front.Log.Info("draining", "timeout", timeout)
		draining, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		go func() {
			drain(draining, front)
			cancel()
		}()
		select {
		case <-caught:
		case <-draining.Done():
		}
	}()
	return ctx, stop
}

// drain returns when the server has nothing left to finish, or ctx has ended. A pod of a fleet first waits for its
// sandboxes, and starts commands as before, since it could not serve them otherwise.
func drain(ctx context.Context, front *httpd.Server) {
	if f := front.Fleet; f != nil {
		f.Drain()
		f.AwaitIdle(ctx)
		// More requests may have been forwarded by the time that the commands have ended.
		defer f.AwaitIdle(ctx)
	}
	front.Supervisor.Server().Drain(ctx)
}

// A reloader reloads an HTTP server's policy, tokens and certificate.
type reloader struct {
	front *httpd.Server
	level *slog.LevelVar
}

// follow reloads after each signal, and after each change that the watcher finds, until ctx ends. That may be nil.
func (r reloader) follow(ctx context.Context, signals <-chan os.Signal, w *fileWatcher) {
	var looks <-chan time.Time
	if w != nil {
		looks = time.Tick(watchInterval)
	}
	config := func() *policy.Config { return r.front.Supervisor.Server().Policy().Config }
	for {
		select {
		case <-ctx.Done():
			return
		case <-signals:
		case <-looks:
			if !w.isDue(config()) {
				continue
			}
		}
		if w != nil {
			// A reload that fails is not tried again until the files change once more.
			w.loaded = digestFiles(config())
		}
		err := r.reload(ctx)
		if err != nil {
			r.front.Log.Error("the reload failed; the old policy, tokens and certificate stay", "error", err)
		}
		r.front.Supervisor.Server().NoteReload(err)
		r.front.Metrics.CountReload(err)
	}
}

// reload changes everything or, with an error, nothing.
func (r reloader) reload(ctx context.Context) error {
	server, logger := r.front.Supervisor.Server(), r.front.Log
	p, kept, err := server.Policy().Reload()
	if err != nil {
		return err
	}
	useCertificate, err := r.front.LoadCertificate(p.Config.Server)
	if err != nil {
		return err
	}
	useKeys := func() {}
	if r.front.Fleet != nil {
		useKeys, err = r.front.Fleet.LoadKeys(p.Config.Server.Fleet.KeyFile)
		if err := cmp.Or(err, makeWorkspaces(p.Config)); err != nil {
			return err
		}
	}
	if err := server.Reload(p); err != nil {
		return err
	}
	useCertificate()
	useKeys()
	r.level.Set(logLevel(p.Config))

	for _, warning := range p.Warnings {
		logger.Warn(warning)
	}
	if len(kept) > 0 {
		logger.Error("these keys need a restart, and keep their old values", "keys", strings.Join(kept, ","))
	}
	warnOfShares(r.front.Supervisor, p, logger)
	// This does not undo the reload, which may be revoking a token. A command that needs the secret is refused.
	if err := r.front.Supervisor.CheckSecrets(ctx); err != nil {
		logger.Error("commands that need a secret will fail", "error", err)
	}
	if err := r.front.Supervisor.OpenImages(ctx); err != nil {
		logger.Error("commands that need an image will fail", "error", err)
	}
	logger.Info("reloaded", "policy", p.Hash())
	return nil
}

// warnOfShares logs what the operator of an HTTP server might otherwise find out only from its callers.
func warnOfShares(s *supervisor.Supervisor, p *policy.Policy, logger *slog.Logger) {
	if err := s.Server().CheckDescriptors(); err != nil {
		logger.Warn("the limit on open files is too low", "error", err)
	}
	if len(p.Config.Secrets)+len(p.Config.Network.SSHAgent) > 0 {
		logger.Info("a token gets only the secrets and SSH hosts that it names; see `cordon token create --help`")
	}
}
