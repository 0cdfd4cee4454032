package cli

import (
	"context"
	"errors"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/cordon/cordon/cmd/cordon/internal/httpd"
	"github.com/cordon/cordon/cmd/cordon/internal/mcpserver"
	"github.com/cordon/cordon/cmd/cordon/internal/sandboxapi"
	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

func serveCommand() *cobra.Command {
	var opts policy.Options
	var sets []string
	var address string
	var hasSandboxAPI bool
	cmd := &cobra.Command{
		Use: "serve [flags]", Short: "Serve MCP, on standard input and output or over HTTP", Args: cobra.NoArgs,
		Example: "  cordon serve --workspace /srv/app\n  cordon serve --workspace /srv/app --http 127.0.0.1:8700",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if hasSandboxAPI && address == "" {
				return errors.New("--sandbox-api needs --http, such as --http 127.0.0.1:8700")
			}
			p, err := loadPolicy(opts)
			if err != nil {
				return err
			}
			return serve(cmd.Context(), p, sets, address, hasSandboxAPI)
		},
	}
	addPolicyFlags(cmd, &opts)
	flags := cmd.Flags()
	flags.StringSliceVar(&sets, "tools", nil,
		"the tool `SET,...` to offer: exec, jobs, files, vet, commands, network, changes or all")
	flags.StringVar(&address, "http", "", "serve HTTP at `ADDR`, such as 127.0.0.1:8700; every request needs a token")
	flags.BoolVar(&hasSandboxAPI, "sandbox-api", false, "with --http, also serve the API that E2B's SDKs speak")
	flags.StringVar(&opts.TLSCert, "tls-cert", "", "serve HTTPS with the certificate in `FILE`")
	flags.StringVar(&opts.TLSKey, "tls-key", "", "the certificate's key `FILE`")
	flags.TextVar(&opts.DrainTimeout, "drain", opts.DrainTimeout,
		"after SIGTERM, give running commands this `TIME` to end, such as 30s")
	return cmd
}

// serve serves the tool sets over HTTP at the address or, if that is empty, on standard input and output.
func serve(ctx context.Context, p *policy.Policy, sets []string, address string, hasSandboxAPI bool) error {
	stopSignals, hangups := []os.Signal{syscall.SIGINT, syscall.SIGTERM}, make(chan os.Signal, 1)
	if address == "" {
		// The one client is gone with its terminal.
		stopSignals = append(stopSignals, syscall.SIGHUP)
	} else {
		// A reload that is asked for during the start comes after it.
		signal.Notify(hangups, syscall.SIGHUP)
	}
	logger, level := newServerLogger(p.Config)
	metrics := &httpd.Metrics{}
	routeLibraryLog(logger)
	s := supervisor.NewWithOptions(p, supervisor.Options{Logger: logger})
	if published, err := publishJobs(s, p, "serve"); err != nil {
		logger.Warn("the control socket could not be made", "error", err)
	} else {
		defer published.Close()
	}
	defer closeSupervisor(s)
	if err := s.CheckSecrets(ctx); err != nil {
		return err
	}
	s.AcceptKey(os.Getenv(policy.APIKeyVariable))
	options := mcpserver.Options{Version: version(), Tools: sets, HTTP: address != "", Log: logger, Metrics: metrics}
	if !options.HTTP {
		options.Principal = localPrincipal(secretFromEnvironment())
	}
	server, err := mcpserver.New(s, p, options)
	if err != nil {
		return err
	}

	// A client that goes away must not keep cordon from completing the log.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := untilStopped(ctx, s.Server(), logger, stopSignals...)
	defer stop()
	// The SDK waits for running calls and does not cancel them. Closing the supervisor
	// does, and closeSupervisor above gets the same error and reports it.
	defer context.AfterFunc(ctx, func() { _ = s.Close() })()
	if !options.HTTP {
		return asFailure(server.ServeStdio(ctx))
	}

	if err := s.Server().Share(); err != nil {
		return err
	}
	front := &httpd.Server{Supervisor: s, Metrics: metrics, Log: logger}
	listener, err := front.Listen(address)
	if err != nil {
		return err
	}
	warnOfShares(s, p, logger)
	go reloader{front, level}.follow(ctx, hangups)
	routes := http.NewServeMux()
	routes.Handle("/mcp", server.Handler(front))
	if hasSandboxAPI {
		sandboxapi.Mount(routes, front)
	}
	return asFailure(front.Serve(ctx, listener, routes))
}
