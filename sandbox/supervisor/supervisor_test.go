package supervisor

import (
	"context"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"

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
			result := s.Run(t.Context(), Request{Script: fmt.Sprintf("cat; exit %d", i), Stdin: strings.NewReader(fmt.Sprint(i)), Session: fmt.Sprint(i % 3)})
			if result.Stdout != fmt.Sprint(i) || result.ExitCode != i || result.Error != nil {
				t.Errorf("%d: %+v (%v)", i, result, result.Error)
			}
		})
	}
	all.Wait()
	if summary, err := audit.Verify(s.policy.StateDir); err != nil || summary.Records != 2*runs {
		t.Errorf("%+v, %v", summary, err)
	}
}

func TestSessionOutlivesASetThatGoesAsItIsTaken(t *testing.T) {
	s := newSupervisor(t)
	s.config.Stage.Enabled = true
	id := s.Run(t.Context(), Request{Script: "touch file"}).ChangesID
	if err := s.releaseChanges(id); err != nil {
		t.Fatal(err)
	}
	set, err := s.changes.Open(id)
	if err != nil || set.Take() != nil {
		t.Fatalf("the set cannot be taken: %v", err)
	}
	var racing sync.WaitGroup
	racing.Go(func() { s.Run(t.Context(), Request{Script: "true"}) })
	// By now that command is waiting for the lock. If not, there is just no race.
	time.Sleep(30 * time.Millisecond)
	if err := set.Discard(); err != nil {
		t.Error(err)
	}
	set.Close()
	racing.Wait()
	if result := s.Run(t.Context(), Request{Script: "! test -e file && touch other"}); result.ExitCode != 0 || result.ChangesID == "" {
		t.Errorf("%+v (%v)", result, result.Error)
	}
}

func TestRevocationReachesACommandThatIsBeingDecided(t *testing.T) {
	s := newSupervisor(t)
	for _, revoke := range []bool{false, true} {
		r := s.newRun(Request{Script: "true"}, "true")
		result := r.perform(func(granted policy.Grants) policy.Decision {
			if revoke {
				// A grant whose approval has no record is a revoked one.
				r.session.grant([]policy.Need{{About: policy.AboutClass, Name: "system"}}, "0123")
				r.session.granted()
			}
			r.result.Cwd = s.policy.Workspace
			return s.policy.Decide(r.caller.question(r.request, granted))
		}, func() { r.execute(t.Context()) })
		if refused := result.Error != nil && strings.Contains(result.Error.Message, "revoked"); refused != revoke || !revoke && result.ExitCode != 0 {
			t.Errorf("revoked: %v; %+v (%v)", revoke, result, result.Error)
		}
	}
}

// started runs a stubborn command, and returns once it has written its first line.
func started(ctx context.Context, s *Supervisor) <-chan Result {
	results := make(chan Result, 1)
	reader, writer := io.Pipe()
	go func() {
		results <- s.Run(ctx, Request{Script: "trap '' TERM; echo so far; echo >&2; sleep 300", Stderr: writer})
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
	if result := s.Run(t.Context(), Request{Script: "true"}); result.Error == nil || result.ExitCode != -1 {
		t.Errorf("after Close: %+v", result)
	}
}

func TestCaptureKeepsHeadAndTail(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	alphabet := []rune("ab\né漢🙂")
	for range 2000 {
		var stream []byte
		for range random.IntN(200) {
			stream = utf8.AppendRune(stream, alphabet[random.IntN(len(alphabet))])
		}
		size := 1 + random.IntN(120)
		c := newCapture(size)
		for rest := stream; len(rest) > 0; {
			n, _ := c.Write(rest[:1+random.IntN(len(rest))])
			if rest = rest[n:]; len(c.head)+len(c.tail) > 2*size {
				t.Fatalf("a capture of %d holds %d bytes", size, len(c.head)+len(c.tail))
			}
		}

		text, total, cut := c.text()
		if total != int64(len(stream)) || cut != (len(stream) > size) || !cut && text != string(stream) {
			t.Fatalf("size %d: %q came out as %q", size, stream, text)
		}
		if cut {
			head, rest, _ := strings.Cut(text, "\n[cordon: ")
			missing, tail, _ := strings.Cut(rest, " bytes left out]\n")
			if !utf8.ValidString(text) || !strings.HasPrefix(string(stream), head) || !strings.HasSuffix(string(stream), tail) ||
				missing != fmt.Sprint(len(stream)-len(head)-len(tail)) || len(head)+len(tail) < size-2*(utf8.UTFMax-1) {
				t.Fatalf("size %d: %q came out as %q", size, stream, text)
			}
		}
	}
}
