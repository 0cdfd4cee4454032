package sandboxapi

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/cmd/cordon/internal/display"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// keepAliveInterval is short enough for proxies that close an idle connection, and finds a client that has vanished.
const keepAliveInterval = 15 * time.Second

// A sendFunc sends one event to a client.
type sendFunc func(event) error

// A broadcast hands a process's output to its readers. It keeps none: the process waits for its slowest reader, as it
// would for a pipe, and what it writes while it has no reader is dropped.
type broadcast struct {
	// ended releases a write that the process's call has not waited for.
	ended <-chan struct{}

	mu      sync.Mutex
	readers []*reader
}

type reader struct {
	data chan dataEvent
	// gone is closed when nothing will take from data any more.
	gone chan struct{}
}

func (b *broadcast) subscribe() *reader {
	r := &reader{data: make(chan dataEvent), gone: make(chan struct{})}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.readers = append(b.readers, r)
	return r
}

func (b *broadcast) unsubscribe(r *reader) {
	close(r.gone)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.readers = slices.DeleteFunc(b.readers, func(other *reader) bool { return other == r })
}

func (b *broadcast) publish(data dataEvent) {
	b.mu.Lock()
	readers := slices.Clone(b.readers)
	b.mu.Unlock()
	for _, r := range readers {
		select {
		case r.data <- data:
		case <-r.gone:
		case <-b.ended:
		}
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// writer returns one of the process's streams, whose bytes wrap puts into their field.
func (b *broadcast) writer(wrap func([]byte) dataEvent) io.Writer {
	return writerFunc(func(p []byte) (int, error) {
		if len(p) > 0 {
			b.publish(wrap(bytes.Clone(p)))
		}
		return len(p), nil
	})
}

// stream sends the process's events: its start, what it writes from now on, and its end.
func (p *process) stream(ctx context.Context, r *reader, send sendFunc) error {
	select {
	case <-p.started:
	case <-p.ended:
	case <-ctx.Done():
		return ctx.Err()
	}
	pid := noPID
	select {
	case <-p.started:
		pid = p.running.PID()
	default:
		if err := streamError(p.result); err != nil {
			return err
		}
	}

	keepAlive := time.NewTicker(keepAliveInterval)
	defer keepAlive.Stop()
	next := event{Start: &startEvent{pid}}
	for {
		if err := send(next); err != nil {
			return err
		}
		select {
		case data := <-r.data:
			next = event{Data: &data}
		case <-keepAlive.C:
			next = event{KeepAlive: &empty{}}
		case <-p.ended:
			return p.sendEnd(send)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// streamError returns the error of a command whose end an SDK is to see as an exception of its own kind, and not as an
// exit code. A refusal is not among those.
func streamError(res supervisor.Result) error {
	if res.TimedOut {
		return newError(http.StatusGatewayTimeout, "the command timed out. %s", strings.Join(res.Hints, " "))
	}
	kinds := []supervisor.ErrorKind{
		supervisor.KindUnauthenticated, supervisor.KindNotFound, supervisor.KindShuttingDown, supervisor.KindCapacity,
		supervisor.KindDirectory,
	}
	if res.Error != nil && slices.Contains(kinds, res.Error.Kind) {
		return errorOf(res)
	}
	return nil
}

// sendEnd sends what cordon has to say about a command that failed, as its error output, and then the end.
func (p *process) sendEnd(send sendFunc) error {
	if err := streamError(p.result); err != nil {
		return err
	}
	end := endOf(p.result)
	if text := explanationOf(p.result); end.ExitCode != 0 && text != "" {
		data := dataEvent{Stderr: []byte(text)}
		if p.request.Terminal != nil {
			data = dataEvent{Terminal: []byte(strings.ReplaceAll(text, "\n", "\r\n"))}
		}
		if err := send(event{Data: &data}); err != nil {
			return err
		}
	}
	return send(event{End: &end})
}

func endOf(res supervisor.Result) endEvent {
	end := endEvent{ExitCode: res.ExitCode, Exited: true}
	if res.Error != nil {
		end.ExitCode, end.Error = res.Error.Code, res.Error.Message
	}
	end.Status = fmt.Sprint("exit status ", end.ExitCode)
	if res.Error == nil && res.Signal != "" {
		end.Exited, end.Status = false, "signal: "+unix.SignalNum(res.Signal).String()
	}
	if end.ExitCode != 0 && end.Error == "" {
		end.Error = end.Status
	}
	return end
}

// explanationOf returns a result's error and hints, a line each.
func explanationOf(res supervisor.Result) string {
	var text strings.Builder
	if res.Error != nil {
		text.WriteString("cordon: " + display.Line(res.Error.Message) + "\n")
	}
	for _, hint := range res.Hints {
		text.WriteString("cordon: " + display.Line(hint) + "\n")
	}
	return text.String()
}
