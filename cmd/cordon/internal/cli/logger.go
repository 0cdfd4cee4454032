package cli

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/cordon/cordon/policy"
)

func logLevel(c *policy.Config) slog.Level {
	return map[string]slog.Level{
		"debug": slog.LevelDebug, "info": slog.LevelInfo, "warning": slog.LevelWarn,
		"error": slog.LevelError, "critical": slog.LevelError + 4,
	}[c.Server.LogLevel]
}

// newServerLogger returns a logger for a journal: lines of key=value on standard error.
// A reload changes its level.
func newServerLogger(c *policy.Config) (*slog.Logger, *slog.LevelVar) {
	level := &slog.LevelVar{}
	level.Set(logLevel(c))
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level})), level
}

// newTerminalLogger returns a logger whose lines look like cordon's other warnings.
func newTerminalLogger(c *policy.Config) *slog.Logger { return newLineLogger(c, say) }

// newLineLogger is newTerminalLogger with another function in the place of say.
func newLineLogger(c *policy.Config, say func(line string)) *slog.Logger {
	return slog.New(terminalHandler{level: logLevel(c), say: say})
}

// A terminalHandler prints "cordon: warning: MESSAGE (key: value; ...)".
type terminalHandler struct {
	level slog.Level
	attrs []slog.Attr
	say   func(line string)
}

func (h terminalHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= h.level }

func (h terminalHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.attrs = slices.Concat(h.attrs, attrs)
	return h
}

func (h terminalHandler) WithGroup(string) slog.Handler { return h }

func (h terminalHandler) Handle(_ context.Context, record slog.Record) error {
	record.AddAttrs(h.attrs...)
	var details []string
	for attr := range record.Attrs {
		if value := attr.Value.String(); value != "" {
			details = append(details, attr.Key+": "+value)
		}
	}
	line := "warning: " + record.Message
	if record.Level < slog.LevelWarn {
		line = "note: " + record.Message
	}
	if len(details) > 0 {
		line += fmt.Sprintf(" (%s)", strings.Join(details, "; "))
	}
	h.say(line)
	return nil
}

// routeLibraryLog sends what libcontainer logs through logrus to the logger, at the debug level.
// It warns of things that cordon handles, and standard error belongs to the command.
func routeLibraryLog(logger *slog.Logger) {
	out := io.Discard
	if logger.Enabled(context.Background(), slog.LevelDebug) {
		out = slog.NewLogLogger(logger.Handler(), slog.LevelDebug).Writer()
	}
	logrus.SetOutput(out)
}
