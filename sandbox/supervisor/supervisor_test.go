package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/audit"
)

func TestMain(m *testing.M) {
	Init()
	// The example uses the default places, which must not be the developer's.
	home, err := os.MkdirTemp("", "cordon-home-")
	if err != nil {
		log.Fatal(err)
	}
	os.Clearenv()
	if err := os.Setenv("HOME", home); err != nil {
		log.Fatal(err)
	}
	status := m.Run()
	os.RemoveAll(home)
	os.Exit(status)
}

func newSupervisor(t testing.TB) *Supervisor {
	t.Helper()
	p, err := policy.Load(policy.Options{Workspace: t.TempDir(), Environ: []string{"HOME=" + t.TempDir()}})
	if err != nil {
		t.Fatal(err)
	}
	s := New(p)
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return s
}

func TestConcurrentRunsKeepTheirOwnOutput(t *testing.T) {
	s := newSupervisor(t)
	const runs = 40
	var all sync.WaitGroup
	for i := range runs {
		all.Go(func() {
			request := Request{Script: fmt.Sprintf("cat; exit %d", i), Stdin: strings.NewReader(fmt.Sprint(i))}
			result := s.As(Operator()).InSession(fmt.Sprint(i%3)).Run(t.Context(), request)
			if result.Stdout != fmt.Sprint(i) || result.ExitCode != i || result.Error != nil {
				t.Errorf("%d: %+v (%v)", i, result, result.Error)
			}
		})
	}
	all.Wait()
	if summary, err := audit.Verify(stateDir(t, s)); err != nil || summary.Records != 2*runs {
		t.Errorf("%+v, %v", summary, err)
	}
}

// started runs a stubborn command, and returns once it has written its first line.
func started(ctx context.Context, s *Supervisor) <-chan Result {
	results := make(chan Result, 1)
	reader, writer := io.Pipe()
	go func() {
		results <- s.As(Operator()).Run(ctx,
			Request{Script: "trap '' TERM; echo so far; echo >&2; sleep 300", Stderr: writer})
		writer.Close()
	}()
	_, _ = reader.Read(make([]byte, 1))
	return results
}

func TestCancelAndCloseKeepTheOutputSoFar(t *testing.T) {
	s := newSupervisor(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancelled := started(ctx, s)
	closed := started(t.Context(), s)
	cancel()
	first := <-cancelled
	if err := s.Close(); err != nil {
		t.Error(err)
	}
	for _, result := range []Result{first, <-closed} {
		if result.Stdout != "so far\n" || result.Signal != "SIGKILL" || result.Error == nil || result.TimedOut {
			t.Errorf("%+v", result)
		}
	}
	if result := s.As(Operator()).Run(t.Context(), Request{Script: "true"}); result.Error == nil || result.ExitCode != -1 {
		t.Errorf("after Close: %+v", result)
	}
}

func stateDir(t *testing.T, s *Supervisor) string {
	p, err := s.As(Operator()).Policy(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return p.StateDir
}

func TestNobodyBecomesTheOperatorByMistake(t *testing.T) {
	s := newSupervisor(t)
	secret, err := s.CreateToken(Token{Permissions: []Permission{PermitRead}})
	if err != nil {
		t.Fatal(err)
	}
	for name, result := range map[string]Result{
		"the zero principal":     s.As(Principal{}).Run(t.Context(), Request{Script: "true"}),
		"an empty token":         s.As(Bearer("")).Run(t.Context(), Request{Script: "true"}),
		"a token in the request": s.As(Operator()).Run(t.Context(), Request{Script: "true", Token: secret}),
	} {
		if result.Status != StatusDenied || result.Error.Kind != KindUnauthenticated || result.Error.Code != CodeToken {
			t.Errorf("%s: %+v (%v)", name, result, result.Error)
		}
	}
}

func TestTheFirstReleasesMethodsKeepTheirMeaning(t *testing.T) {
	s := newSupervisor(t)
	secret, err := s.CreateToken(Token{Permissions: []Permission{PermitRead}})
	if err != nil {
		t.Fatal(err)
	}
	for token, mayWrite := range map[string]bool{"": true, secret: false} {
		ran := s.Run(t.Context(), Request{Script: "sleep 300 & touch file", Token: token, NoJob: true})
		_, written := s.WriteFile(t.Context(), Access{Token: token}, "file", nil, true)
		if (ran.ExitCode == 0) != mayWrite || ran.JobID != "" || (written.Error == nil) != mayWrite {
			t.Errorf("with the token %q: %+v and %+v", token, ran, written)
		}
	}
	if id, err := s.Authenticate("", ""); err == nil {
		t.Errorf("Authenticate took an empty token for %s", id)
	}
}

func TestErrorsThatShareACodeDifferInKind(t *testing.T) {
	s := newSupervisor(t)
	want := func(err error, code int, kind ErrorKind) {
		t.Helper()
		if got, ok := errors.AsType[*Error](err); !ok || got.Code != code || got.Kind != kind {
			t.Errorf("got %#v, want %d and %s", err, code, kind)
		}
	}
	_, err := s.As(Operator()).KillJob(t.Context(), "unknown")
	want(err, CodeExecution, KindNotFound)
	want(s.DiscardChangeSet("0123456789ab"), CodeExecution, KindNotFound)
	want(s.RevokeToken("nobody"), CodeConfig, KindNotFound)
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	_, err = s.As(Operator()).Jobs(t.Context())
	want(err, CodeExecution, KindShuttingDown)
}
