package cli

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/cordon/cordon/cmd/cordon/internal/mcpserver"
	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

func serveCommand() *cobra.Command {
	var opts policy.Options
	var sets []string
	var address string
	cmd := &cobra.Command{
		Use: "serve [flags]", Short: "Serve MCP, on standard input and output or over HTTP", Args: cobra.NoArgs,
		Example: "  cordon serve --workspace /srv/app\n  cordon serve --workspace /srv/app --http 127.0.0.1:8700",
		RunE: func(cmd *cobra.Command, _ []string) error {
			p, err := loadPolicy(opts)
			if err != nil {
				return err
			}
			s := supervisor.New(p)
			defer closeSupervisor(s)
			s.AcceptKey(os.Getenv(policy.APIKeyVariable))
			options := mcpserver.Options{Version: version(), Tools: sets, HTTP: address != "", Log: newLogger(p.Config)}
			if !options.HTTP {
				options.Token = cmp.Or(os.Getenv(tokenVariable), os.Getenv(policy.APIKeyVariable))
			}
			server, err := mcpserver.New(s, p, options)
			if err != nil {
				return err
			}

			// A client that goes away must not keep us from completing the log.
			signal.Ignore(syscall.SIGPIPE)
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			// The SDK waits for running calls and does not cancel them; closing the supervisor does.
			defer context.AfterFunc(ctx, func() { _ = s.Close() })()
			if !options.HTTP {
				return asFailure(server.ServeStdio(ctx))
			}
			listener, err := server.Listen(address)
			if err != nil {
				return err
			}
			return asFailure(server.Serve(ctx, listener))
		},
	}
	addPolicyFlags(cmd, &opts)
	flags := cmd.Flags()
	flags.StringSliceVar(&sets, "tools", nil, "the tool `SET,...` to offer: exec, jobs, files, vet, commands, network, changes or all")
	flags.StringVar(&address, "http", "", "serve HTTP at `ADDR`, such as 127.0.0.1:8700; every request needs a token")
	flags.StringVar(&opts.TLSCert, "tls-cert", "", "serve HTTPS with the certificate in `FILE`")
	flags.StringVar(&opts.TLSKey, "tls-key", "", "the certificate's key `FILE`")
	return cmd
}

// asFailure gives an error the status of one that is not the configuration's fault.
func asFailure(err error) error {
	if err == nil {
		return nil
	}
	return &supervisor.Error{Code: supervisor.CodeExecution, Message: err.Error()}
}

func logLevel(c *policy.Config) slog.Level {
	return map[string]slog.Level{
		"debug": slog.LevelDebug, "info": slog.LevelInfo, "warning": slog.LevelWarn, "error": slog.LevelError, "critical": slog.LevelError + 4,
	}[c.Server.LogLevel]
}

func newLogger(c *policy.Config) *slog.Logger {
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: logLevel(c)}))
}
