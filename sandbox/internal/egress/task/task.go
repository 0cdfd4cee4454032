// Package task runs the goroutines of a gate, and keeps a panic in one of them from ending the process.
//
// The gate parses bytes that a command chose, in the process that serves every session. So each packet, query and
// connection is handled under [Group.Try], and whatever it holds is released by a deferred call.
package task

import (
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// ErrPanic stands for a panic that was recovered. The panic's value and stack go only to the log.
var ErrPanic = errors.New("an internal error in cordon's network gate; cordon's own log has the details")

// A Group is the goroutines of one gate.
type Group struct {
	logger  *slog.Logger
	running sync.WaitGroup
	// A command may be able to cause a failure at will, and must not fill the log with it.
	panics, failures rate.Sometimes
}

// NewGroup returns a group that logs to logger, or nowhere if logger is nil.
// It logs the first ten panics and then one a second, and likewise for other failures.
func NewGroup(logger *slog.Logger) *Group {
	if logger == nil {
		logger = slog.New(slog.DiscardHandler)
	}
	return &Group{
		logger:   logger,
		panics:   rate.Sometimes{First: 10, Interval: time.Second},
		failures: rate.Sometimes{First: 10, Interval: time.Second},
	}
}

// Try returns the error of f. If f panics, Try logs the stack and returns ErrPanic. doing says what f does.
func (g *Group) Try(doing string, f func() error) (err error) {
	defer func() {
		value := recover()
		if value == nil {
			return
		}
		err = ErrPanic
		g.panics.Do(func() {
			g.logger.Error("panic in the network gate", "doing", doing, "panic", value, "stack", string(debug.Stack()))
		})
	}()
	return f()
}

// Run calls f, and logs the stack if f panics.
func (g *Group) Run(doing string, f func()) {
	_ = g.Try(doing, func() error { // The only error is ErrPanic, which has been logged.
		f()
		return nil
	})
}

// Go calls Run in a goroutine that Wait waits for.
func (g *Group) Go(doing string, f func()) { g.running.Go(func() { g.Run(doing, f) }) }

// Wait returns when every goroutine of the group has ended.
func (g *Group) Wait() { g.running.Wait() }

// Warn logs a failure that no caller is waiting for.
func (g *Group) Warn(doing string, err error) {
	g.failures.Do(func() { g.logger.Warn("failure in the network gate", "doing", doing, "error", err) })
}

// Loop calls step over and over until ctx ends. A panic costs only the one step. After an error, such as EMFILE,
// Loop logs it and pauses, so that a passing shortage neither ends the loop nor makes it spin.
//
// To end the loop, cancel ctx and then close the socket that step is waiting on.
func (g *Group) Loop(ctx context.Context, doing string, step func() error) {
	const pause = 20 * time.Millisecond
	for ctx.Err() == nil {
		err := g.Try(doing, step)
		if err == nil || ctx.Err() != nil {
			continue
		}
		if !errors.Is(err, ErrPanic) {
			g.Warn(doing, err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}
