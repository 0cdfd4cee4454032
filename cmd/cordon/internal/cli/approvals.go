package cli

import (
	"bufio"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon/cordon/cmd/cordon/internal/display"
	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

func approvalsCommand() *cobra.Command {
	change := func(verb, short, done string, act func(*supervisor.Registry, string) (supervisor.Approval, error)) *cobra.Command {
		return withRegistry(&cobra.Command{Use: verb + " ID", Short: short, Args: cobra.ExactArgs(1)}, func(registry *supervisor.Registry, args []string) error {
			approval, err := act(registry, args[0])
			if err == nil {
				fmt.Printf("%s %s\n%s", done, approval.ID, display.Approval(approval))
			}
			return err
		})
	}
	answer := func(yes bool) func(*supervisor.Registry, string) (supervisor.Approval, error) {
		return func(registry *supervisor.Registry, id string) (supervisor.Approval, error) {
			return registry.Answer(id, yes, answerer()+" with cordon approvals")
		}
	}
	return group("approvals", "Answer requests for approval",
		listCommand("List the requests, and the approvals in use", (*supervisor.Registry).Approvals, printApprovals),
		change("approve", "Approve a request; the caller then repeats its call", "Approved", answer(true)),
		change("deny", "Deny a request", "Denied", answer(false)),
		change("revoke", "Withdraw an answer, or a directory or class that a session is using", "Revoked", (*supervisor.Registry).Revoke))
}

// answerer names the person behind sudo, as far as sudo says.
func answerer() string {
	if person := os.Getenv("SUDO_USER"); person != "" {
		return policy.SystemUser() + " (" + person + ")"
	}
	return policy.SystemUser()
}

func printApprovals(approvals []supervisor.Approval) error {
	var blocks []string
	for _, a := range approvals {
		until := "until " + a.Expires.Local().Format(time.TimeOnly)
		if a.State == supervisor.ApprovalActive {
			until = "until its session ends"
		}
		blocks = append(blocks, fmt.Sprintf("%s  %s %s\n%s", a.ID, a.State, until, display.Approval(a)))
	}
	_, err := fmt.Print(strings.Join(blocks, "\n"))
	return err
}

// askAtTerminal reports whether the person at the terminal approved. Any signal is a no.
func askAtTerminal(s *supervisor.Supervisor, a supervisor.Approval, signals <-chan os.Signal) (bool, error) {
	fmt.Fprintf(os.Stderr, "cordon: this needs your approval.\n%sRun it? [y/N] ", display.Approval(a))
	answers := make(chan string, 1)
	go func() {
		// A terminal gives one line to a read, so this takes nothing that is the command's.
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		if slices.Contains([]string{"y", "yes"}, answer) {
			_, err := s.Answer(a.ID, true, answerer()+" at the terminal")
			return err == nil, err
		}
	case <-signals:
		fmt.Fprintln(os.Stderr)
	}
	// Not a denial, which would also refuse the same person's next try.
	_, err := s.Revoke(a.ID)
	return false, err
}
