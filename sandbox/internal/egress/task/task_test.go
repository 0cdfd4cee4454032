package task

import (
	"context"
	"log/slog"
	"net"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func TestLoopOutlastsPanicsAndErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		g := NewGroup(slog.New(slog.NewTextHandler(&log, nil)))
		ctx, cancel := context.WithCancel(t.Context())
		steps := []func() error{
			func() error { panic("a bad packet") },
			func() error { return syscall.EMFILE },
			func() error {
				cancel()
				return net.ErrClosed
			},
		}
		g.Loop(ctx, "testing", func() error {
			step := steps[0]
			steps = steps[1:]
			return step()
		})
		for text, want := range map[string]bool{
			"a bad packet": true, "task_test.go": true, syscall.EMFILE.Error(): true, net.ErrClosed.Error(): false,
		} {
			if strings.Contains(log.String(), text) != want {
				t.Errorf("logging of %q should be %v: %s", text, want, &log)
			}
		}
		if len(steps) > 0 {
			t.Errorf("the loop ended with %d steps left", len(steps))
		}
	})
}

func TestFloodOfPanicsIsNotAllLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		g := NewGroup(slog.New(slog.NewTextHandler(&log, nil)))
		for range 2 {
			for range 50 {
				g.Go("testing", func() { panic("again") })
			}
			g.Wait()
			time.Sleep(time.Second)
		}
		if lines := strings.Count(log.String(), "\n"); lines != 11 {
			t.Errorf("%d lines, want the first ten and one more", lines)
		}
	})
}
