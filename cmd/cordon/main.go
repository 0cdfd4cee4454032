// Command cordon vets shell commands, runs them confined, and keeps a record.
package main

import (
	"os"

	"github.com/cordon/cordon/cmd/cordon/internal/cli"
	"github.com/cordon/cordon/sandbox/supervisor"
)

func main() {
	cli.InitAgent()
	supervisor.Init()
	os.Exit(cli.Main(os.Args[1:]))
}
