package stdio

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"golang.org/x/sys/unix"
)

// These tests play the job themselves, on the files that Open returns.

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func start(t *testing.T, c Config) (*Streams, []*os.File) {
	t.Helper()
	c.UID, c.GID = os.Geteuid(), os.Getegid()
	if c.Logger == nil {
		c.Logger = slog.New(slog.DiscardHandler)
	}
	s, child, err := Open(c)
	check(t, err)
	t.Cleanup(func() {
		for _, f := range child {
			f.Close()
		}
	})
	s.Start()
	return s, child
}

func write(t *testing.T, f *os.File, text string) {
	t.Helper()
	_, err := f.WriteString(text)
	check(t, err)
}

func finish(t *testing.T, s *Streams) {
	t.Helper()
	if flushed, err := s.Finish(t.Context(), nil); !flushed || err != nil {
		t.Fatalf("Finish returned %v, %v", flushed, err)
	}
}

func TestOutputEndsWhileAnotherProcessHoldsThePipe(t *testing.T) {
	var stdout, stderr lockedBuffer
	s, child := start(t, Config{Stdout: &stdout, Stderr: &stderr})
	write(t, child[0], "first")
	s.Flush(nil, nil)
	if got := stdout.String(); got != "first" {
		t.Errorf("after Flush: %q", got)
	}
	write(t, child[0], " second")
	write(t, child[1], "error")
	finish(t, s)
	if stdout.String() != "first second" || stderr.String() != "error" {
		t.Errorf("got %q and %q", &stdout, &stderr)
	}
}

func TestOneWriterGetsBothOutputsInOrder(t *testing.T) {
	var out lockedBuffer
	s, child := start(t, Config{Stdout: &out})
	for i, text := range []string{"a", "b", "c", "d"} {
		write(t, child[i%2], text)
	}
	finish(t, s)
	if got := out.String(); got != "abcd" {
		t.Errorf("got %q", got)
	}
}

func TestFinishGivesUpOnAStalledWriter(t *testing.T) {
	release := make(chan struct{})
	defer close(release)
	s, child := start(t, Config{Stdout: writerFunc(func(p []byte) (int, error) {
		<-release
		return len(p), nil
	})})
	write(t, child[0], "text")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if flushed, err := s.Finish(ctx, nil); flushed || err != nil {
		t.Errorf("got %v, %v", flushed, err)
	}
}

func TestFailedWriterIsReportedUnlessItsReaderLeft(t *testing.T) {
	for cause, want := range map[error]error{unix.ENOSPC: unix.ENOSPC, unix.EPIPE: nil} {
		s, child := start(t, Config{Stdout: writerFunc(func([]byte) (int, error) { return 0, cause })})
		write(t, child[0], "text")
		if _, err := s.Finish(t.Context(), nil); !errors.Is(err, want) {
			t.Errorf("%v: got %v", cause, err)
		}
	}
}

func TestUnreadInputIsGivenBack(t *testing.T) {
	path := filepath.Join(t.TempDir(), "list")
	check(t, os.WriteFile(path, []byte("skip|read|"+strings.Repeat("x", 1<<20)), 0o644))
	file, err := os.Open(path)
	check(t, err)
	defer file.Close()
	_, err = file.Seek(5, io.SeekStart)
	check(t, err)

	s, child := start(t, Config{Stdin: file, Stdout: io.Discard})
	got := make([]byte, 5)
	_, err = io.ReadFull(child[0], got)
	check(t, err)
	finish(t, s)
	if offset, err := file.Seek(0, io.SeekCurrent); string(got) != "read|" || offset != 10 || err != nil {
		t.Errorf("the job read %q, and the offset is %d (%v)", got, offset, err)
	}
}

func TestFailedInputIsLogged(t *testing.T) {
	var log lockedBuffer
	s, child := start(t, Config{
		Stdin:  io.MultiReader(strings.NewReader("start"), iotest.ErrReader(unix.EIO)),
		Stdout: io.Discard, Logger: slog.New(slog.NewTextHandler(&log, nil)),
	})
	got, err := io.ReadAll(child[0])
	check(t, err)
	finish(t, s)
	if string(got) != "start" || !strings.Contains(log.String(), unix.EIO.Error()) {
		t.Errorf("the job read %q, and the log has %q", got, &log)
	}
}

func hostTerminal() *Terminal {
	open := func(flags int) (int, error) { return unix.Open("/dev/ptmx", flags|unix.O_CLOEXEC, 0) }
	return &Terminal{OpenMaster: open, Rows: 24, Columns: 80}
}

func TestTerminal(t *testing.T) {
	var out lockedBuffer
	s, child := start(t, Config{Terminal: hostTerminal(), Stdin: strings.NewReader("no newline"), Stdout: &out})
	if got, err := io.ReadAll(child[0]); string(got) != "no newline" || err != nil {
		t.Errorf("the job read %q (%v)", got, err)
	}
	check(t, s.Resize(50, 132))
	if size, err := unix.IoctlGetWinsize(int(child[1].Fd()), unix.TIOCGWINSZ); err != nil || size.Col != 132 {
		t.Errorf("the size is %+v (%v)", size, err)
	}
	write(t, child[2], "line\n")
	finish(t, s)
	if got := out.String(); !strings.Contains(got, "line\r\n") {
		t.Errorf("got %q", got)
	}
}

func TestOpenLeaksNothingWhenDescriptorsRunOut(t *testing.T) {
	count := func() int {
		open, err := os.ReadDir("/proc/self/fd")
		check(t, err)
		return len(open)
	}
	var original unix.Rlimit
	check(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &original))
	file, err := os.Open(os.Args[0])
	check(t, err)
	defer file.Close()

	for _, terminal := range []*Terminal{nil, hostTerminal()} {
		c := Config{
			Stdin: file, Stdout: io.Discard, Stderr: io.Discard, Terminal: terminal,
			UID: os.Geteuid(), GID: os.Getegid(),
		}
		before := count()
		for limit := uint64(0); ; limit++ {
			check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: original.Max}))
			s, child, err := Open(c)
			check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &original))
			if err == nil {
				s.Close()
				for _, f := range child {
					f.Close()
				}
			} else if !errors.Is(err, unix.EMFILE) {
				t.Fatal(err)
			}
			if after := count(); after > before {
				t.Fatalf("with a limit of %d: %d descriptors, then %d", limit, before, after)
			}
			if err == nil {
				break
			}
		}
	}
}

// A pipeSink passes everything to a pipe, and records what went through Write since the last splice.
type pipeSink struct {
	pipe     *os.File
	tail     []byte
	bypassed int
}

const sinkTail = 1000

func (s *pipeSink) Write(p []byte) (int, error) {
	s.tail = append(s.tail, p...)
	return s.pipe.Write(p)
}

func (s *pipeSink) Bypass() (*os.File, int) { return s.pipe, sinkTail }

func (s *pipeSink) Bypassed(n int) { s.bypassed, s.tail = s.bypassed+n, nil }

func TestSplicedOutputIsWholeAndItsEndIsSeen(t *testing.T) {
	data := make([]byte, 16<<20)
	_, err := rand.NewChaCha8([32]byte{}).Read(data)
	check(t, err)
	reader, writer, err := os.Pipe()
	check(t, err)
	defer reader.Close()
	var received bytes.Buffer
	copied := make(chan error, 1)
	go func() {
		_, err := received.ReadFrom(reader)
		copied <- err
	}()

	sink := &pipeSink{pipe: writer}
	s, child := start(t, Config{Stdout: sink})
	write(t, child[0], string(data))
	finish(t, s)
	check(t, errors.Join(writer.Close(), <-copied))
	if !bytes.Equal(received.Bytes(), data) {
		t.Errorf("the pipe got %d bytes that differ from the %d written", received.Len(), len(data))
	}
	if sink.bypassed == 0 || len(sink.tail) < sinkTail || !bytes.HasSuffix(data, sink.tail) {
		t.Errorf("%d bytes were spliced, and the sink saw the last %d", sink.bypassed, len(sink.tail))
	}
}
