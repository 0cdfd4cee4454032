package cli

import (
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
	ctx context.Context, server supervisor.Server, logger *slog.Logger, signals ...os.Signal,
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
		timeout := time.Duration(server.Policy().Config.Server.DrainTimeout)
		if first != syscall.SIGTERM || timeout == 0 {
			return
		}
		logger.Info("draining", "timeout", timeout)
		draining, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		go func() {
			server.Drain(draining)
			cancel()
		}()
		select {
		case <-caught:
		case <-draining.Done():
		}
	}()
	return ctx, stop
}

// A reloader reloads an HTTP server's policy, tokens and certificate.
type reloader struct {
	front *httpd.Server
	level *slog.LevelVar
}

// follow reloads after each signal, until ctx ends.
func (r reloader) follow(ctx context.Context, signals <-chan os.Signal) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-signals:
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
	if err := server.Reload(p); err != nil {
		return err
	}
	useCertificate()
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
