package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/cmd/cordon/internal/display"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// A prompt asks the person at the terminal to approve the command of "cordon run" or "cordon exec".
// Any signal is a no.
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
	printQuestion("Run it? [y/N] ", offersPreview)

	answer, err := readTyped(ctx, p.signals)
	switch {
	case err != nil:
		fmt.Fprintln(os.Stderr)
	case isYes(answer):
		return supervisor.Approve, answerer() + " at the terminal"
	case offersPreview && isPreview(answer):
		p.cancelOnSignal()
		return supervisor.ShowPreview, ""
	}
	return supervisor.Withdraw, ""
}

func printQuestion(question string, offersPreview bool) {
	if offersPreview {
		fmt.Fprintln(os.Stderr, "Answer p for a preview of what it does to files.")
	}
	fmt.Fprint(os.Stderr, question)
}

func isYes(answer string) bool { return answer == "y" || answer == "yes" }

func isPreview(answer string) bool { return answer == "p" || answer == "preview" }

// readTyped returns a line from the terminal in lower case. It fails if a signal comes or ctx ends first, and then
// leaves no read pending that would take the next line.
func readTyped(ctx context.Context, signals <-chan os.Signal) (string, error) {
	const pollMilliseconds = 50
	var line []byte
	for !bytes.HasSuffix(line, []byte("\n")) {
		select {
		case sig := <-signals:
			return "", fmt.Errorf("got the signal %v", sig)
		case <-ctx.Done():
			return "", ctx.Err()
		default:
		}
		// In the background the read is made at once, and fails or stops this process.
		if isForeground() {
			ready, err := unix.Poll([]unix.PollFd{{Fd: int32(unix.Stdin), Events: unix.POLLIN}}, pollMilliseconds)
			if ready == 0 || errors.Is(err, unix.EINTR) {
				continue
			}
		}
		// A terminal gives at most one line to each read, so this takes nothing that is the command's.
		var buffer [256]byte
		n, err := os.Stdin.Read(buffer[:])
		if err != nil {
			return "", err
		}
		line = append(line, buffer[:n]...)
	}
	return strings.ToLower(strings.TrimSpace(string(line))), nil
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
