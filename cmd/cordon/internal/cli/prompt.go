package cli

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/cordon/cordon/cmd/cordon/internal/display"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// A prompt asks the person at the terminal to approve the command of "cordon run". Any signal is a no.
type prompt struct {
	signals <-chan os.Signal
	// cancel ends the call, and with it a preview.
	cancel func()
	// stopWatching is set while a preview runs.
	stopWatching func()
}

// ask is a supervisor.Approver. A no withdraws the request, since a denial would also refuse the
// same person's next try.
func (p *prompt) ask(ctx context.Context, q supervisor.Question) (supervisor.Choice, string) {
	offersPreview := false
	if p.stopWatching == nil {
		offersPreview = q.Approval.CanPreview()
		fmt.Fprintf(os.Stderr, "cordon: this needs your approval.\n%s", display.Approval(q.Approval))
	} else {
		p.stopWatching()
		if ctx.Err() != nil {
			return supervisor.Withdraw, ""
		}
		if q.PreviewError != nil {
			say(q.PreviewError.Error())
		}
		fmt.Fprint(os.Stderr, display.Preview(q.Approval))
	}
	if offersPreview {
		fmt.Fprintln(os.Stderr, "Answer p for a preview of what it does to files.")
	}
	fmt.Fprint(os.Stderr, "Run it? [y/N] ")

	switch answer := p.readAnswer(ctx); {
	case answer == "y" || answer == "yes":
		return supervisor.Approve, answerer() + " at the terminal"
	case offersPreview && (answer == "p" || answer == "preview"):
		p.cancelOnSignal()
		return supervisor.ShowPreview, ""
	}
	return supervisor.Withdraw, ""
}

// readAnswer returns a line from the terminal in lower case, or "" if a signal comes first.
func (p *prompt) readAnswer(ctx context.Context) string {
	lines := make(chan string, 1)
	go func() {
		// A terminal gives one line to each read, so this takes nothing that is the
		// command's. After an error the line is empty or cut short, which is no yes.
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		lines <- line
	}()
	select {
	case line := <-lines:
		return strings.ToLower(strings.TrimSpace(line))
	case <-p.signals:
	case <-ctx.Done():
	}
	fmt.Fprintln(os.Stderr)
	return ""
}

// cancelOnSignal lets a signal end the preview, until stopWatching is called.
func (p *prompt) cancelOnSignal() {
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		select {
		case <-p.signals:
			p.cancel()
		case <-stopping:
		}
	}()
	p.stopWatching = func() {
		close(stopping)
		<-stopped
	}
}
