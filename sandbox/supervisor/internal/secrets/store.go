// Package secrets gets the values of the configured secrets, and sets a session's commands up to use placeholders.
//
// A [Store] reads the values, for all sessions. A [Set] is what one session has: a keyring for its gates, and the
// variables and files with which clients trust the session's CA and send the placeholders.
package secrets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"
	"unicode"

	"golang.org/x/sync/singleflight"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/internal/egress/scrub"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
)

const (
	defaultCache, defaultTimeout = 5 * time.Minute, 10 * time.Second
	// failureCache keeps a command that retries its request from starting a failing program over and over.
	failureCache = time.Second
	// maxValue is more than servers take in a header.
	maxValue = 16 << 10
)

// Options are what a Store works with. All are required.
type Options struct {
	// Learn is told each value before it is used, so that the log can leave it out.
	Learn  func(value string)
	Logger *slog.Logger
	Now    func() time.Time
}

// A Store gets the values of secrets. It is safe for concurrent use.
type Store struct {
	opts Options
	// lifetime ends the programs that are running. programs counts them.
	lifetime context.Context
	programs sync.WaitGroup
	flights  singleflight.Group

	mu sync.Mutex
	// outputs holds what each secret's program last printed, by cacheKey.
	outputs map[string]output
}

type output struct {
	text    string
	err     error
	expires time.Time
}

// NewStore returns a store that touches nothing until it is asked for a value.
func NewStore(lifetime context.Context, opts Options) *Store {
	return &Store{opts: opts, lifetime: lifetime, outputs: map[string]output{}}
}

// Value returns the current value of a secret of the policy. Its error has the kind failure.Config.
func (s *Store) Value(ctx context.Context, p *policy.Policy, secret policy.Secret) (string, error) {
	text, err := s.read(ctx, p, secret)
	value := Trim(text)
	if err := cmp.Or(err, check(value)); err != nil {
		return "", failure.New(failure.Config, "the secret %s is not available: %w", secret.Name, err)
	}
	s.opts.Learn(value)
	return value, nil
}

// Trim drops the byte order mark that an editor may have saved, and the newline with which programs end their output.
func Trim(text string) string { return strings.TrimSpace(strings.TrimPrefix(text, "\ufeff")) }

func check(value string) error {
	switch {
	case value == "":
		return errors.New("its value is empty")
	case len(value) < scrub.MinLength:
		return fmt.Errorf("a value of fewer than %d bytes cannot be kept out of responses", scrub.MinLength)
	case len(value) > maxValue:
		return fmt.Errorf("its value has more than %d bytes", maxValue)
	case strings.ContainsFunc(value, unicode.IsControl):
		return errors.New("its value has several lines or a control character, and so cannot stand in a header")
	}
	return nil
}

// read looks at a variable or a file each time. It runs a program only if its last output has expired.
func (s *Store) read(ctx context.Context, p *policy.Policy, secret policy.Secret) (string, error) {
	if last, isFresh := s.lastOutput(secret); isFresh {
		return last.text, last.err
	}
	origin, err := p.FindSecret(secret)
	if err != nil || origin.Program == "" {
		return origin.Text, err
	}
	// One run serves all who wait for it, so it must not end with the context of the first.
	select {
	case result := <-s.flights.DoChan(cacheKey(secret), func() (any, error) { return s.refresh(secret, origin) }):
		text, _ := result.Val.(string) // refresh returns nothing else.
		return text, result.Err
	case <-ctx.Done():
		return "", fmt.Errorf("%s has not answered yet: %w", secret.From.Command[0], context.Cause(ctx))
	}
}

// cacheKey has the command too, since the store serves many policies, and two may use one name for different secrets.
func cacheKey(secret policy.Secret) string {
	return fmt.Sprintf("%s %q", secret.Name, secret.From.Command)
}

func (s *Store) lastOutput(secret policy.Secret) (_ output, isFresh bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := s.outputs[cacheKey(secret)]
	return last, s.opts.Now().Before(last.expires)
}

func (s *Store) refresh(secret policy.Secret, origin policy.SecretOrigin) (string, error) {
	// Another run may have ended since the caller looked.
	if last, isFresh := s.lastOutput(secret); isFresh {
		return last.text, last.err
	}
	s.mu.Lock()
	if s.lifetime.Err() != nil {
		s.mu.Unlock()
		return "", failure.ErrClosed
	}
	s.programs.Add(1)
	s.mu.Unlock()
	defer s.programs.Done()

	text, err := s.runProgram(secret, origin)
	keep := cmp.Or(time.Duration(secret.From.Cache), defaultCache)
	if err != nil || check(Trim(text)) != nil {
		keep = failureCache
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outputs[cacheKey(secret)] = output{text, err, s.opts.Now().Add(keep)}
	return text, err
}

// Wait returns when no program is running. The store's lifetime must have ended.
func (s *Store) Wait() {
	// Whoever gets the lock after this sees that the lifetime has ended, and starts nothing.
	s.mu.Lock()
	clear(s.outputs)
	s.mu.Unlock()
	s.programs.Wait()
}
