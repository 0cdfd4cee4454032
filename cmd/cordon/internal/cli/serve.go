package cli

import (
	"context"
	"errors"
	"os/signal"
	"syscall"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/cordon/cordon/cmd/cordon/internal/mcpserver"
	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

func serveCommand() *cobra.Command {
	var opts policy.Options
	var sets []string
	cmd := &cobra.Command{
		Use: "serve [flags]", Short: "Serve MCP on standard input and output", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			p, err := loadPolicy(opts)
			if err != nil {
				return err
			}
			s := supervisor.New(p)
			defer closeSupervisor(s)
			server, err := mcpserver.New(s, p, version(), sets)
			if err != nil {
				return err
			}

			// A client that goes away must not keep us from completing the log.
			signal.Ignore(syscall.SIGPIPE)
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			// The SDK waits for running calls and does not cancel them; closing the supervisor does.
			defer context.AfterFunc(ctx, func() { _ = s.Close() })()
			if err := server.Run(ctx, &mcp.StdioTransport{}); err != nil && !errors.Is(err, context.Canceled) {
				return &supervisor.Error{Code: supervisor.CodeExecution, Message: "the MCP connection failed: " + err.Error()}
			}
			return nil
		},
	}
	addPolicyFlags(cmd, &opts)
	cmd.Flags().StringSliceVar(&sets, "tools", nil, "the tool `SET,...` to offer: exec, vet or all")
	return cmd
}
