package pipeline

import (
	"context"
	"os"
	"syscall"
	"time"

	"github.com/cordon/cordon/sandbox"
)

// signalGrace is how long a command may still take to start after a signal that would end it.
// One that starts in time gets the signal, and so exits as it would outside.
const signalGrace = time.Second

// A signalWatch takes the caller's signals from before a command's start to its end.
type signalWatch struct {
	// ctx ends with the call, or when the command has not started within signalGrace of a signal to end.
	ctx     context.Context
	cancel  context.CancelFunc
	signals <-chan os.Signal
	// Closing starting ends the watch before the start, and early then has the signals that it took.
	starting chan struct{}
	early    chan []os.Signal
}

func watchSignals(ctx context.Context, signals <-chan os.Signal) *signalWatch {
	w := &signalWatch{ctx: ctx, cancel: func() {}, signals: signals}
	if signals != nil {
		w.ctx, w.cancel = context.WithCancel(ctx)
		w.starting, w.early = make(chan struct{}), make(chan []os.Signal, 1)
		go func() { w.early <- w.collect() }()
	}
	return w
}

func (w *signalWatch) collect() (early []os.Signal) {
	var tooLate <-chan time.Time
	for {
		select {
		case received, open := <-w.signals:
			if !open {
				return early
			}
			early = append(early, received)
			switch received {
			case syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT:
				if tooLate == nil {
					tooLate = time.After(signalGrace)
				}
			}
		case <-tooLate:
			w.cancel()
		case <-w.starting:
			return early
		case <-w.ctx.Done():
			return early
		}
	}
}

// forward passes the signals so far, and all later ones, to a job until ctx ends.
func (w *signalWatch) forward(ctx context.Context, process *sandbox.Job) {
	if w.signals == nil {
		return
	}
	close(w.starting)
	send := func(received os.Signal) {
		if sig, ok := received.(syscall.Signal); ok {
			// This fails only if the sandbox has gone or is stuck, which Wait reports.
			_ = process.Signal(sig)
		}
	}
	go func() {
		for _, received := range <-w.early {
			send(received)
		}
		for {
			select {
			case received, open := <-w.signals:
				if !open {
					return
				}
				send(received)
			case <-ctx.Done():
				return
			}
		}
	}()
}

// stop ends the watch before the start. It does not end forward.
func (w *signalWatch) stop() { w.cancel() }
