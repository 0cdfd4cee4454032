package wire

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connect(t *testing.T) (cordon, pid1 *Conn) {
	t.Helper()
	cordon, file, err := Pair()
	check(t, err)
	defer file.Close()
	pid1, err = NewConn(file)
	check(t, err)
	t.Cleanup(func() { check(t, errors.Join(cordon.Close(), pid1.Close())) })
	return cordon, pid1
}

func receive(t *testing.T, c *Conn) Request {
	t.Helper()
	r, err := c.Receive()
	check(t, err)
	for _, fd := range r.FDs {
		unix.Close(fd)
	}
	return r
}

func TestLargeRequestKeepsItsDescriptors(t *testing.T) {
	cordon, pid1 := connect(t)
	sent := []Request{
		{Op: OpSpawn, Job: 1, Body: bytes.Repeat([]byte("x"), 2<<20), FDs: []int{1, 2}},
		{Op: OpSignalAll, Job: 2, Arg: 9},
	}
	go func() {
		for _, r := range sent {
			if err := cordon.Send(r); err != nil {
				t.Error(err)
			}
		}
	}()
	for _, want := range sent {
		got := receive(t, pid1)
		if got.Job != want.Job || got.Arg != want.Arg || !slices.Equal(got.Body, want.Body) ||
			len(got.FDs) != len(want.FDs) || got.LostFDs {
			t.Errorf("job %d came as %d, with %d bytes and %d descriptors",
				want.Job, got.Job, len(got.Body), len(got.FDs))
		}
	}
}

func TestReceiveNoticesLostDescriptors(t *testing.T) {
	cordon, pid1 := connect(t)
	check(t, cordon.Send(Request{Op: OpSpawn, FDs: slices.Repeat([]int{2}, MaxFDs+1)}))
	if got := receive(t, pid1); !got.LostFDs {
		t.Errorf("%+v", got)
	}
}

func TestSendGivesUpOnAFullSocket(t *testing.T) {
	cordon, _ := connect(t)
	cordon.timeout = 10 * time.Millisecond
	if err := cordon.Send(Request{Body: make([]byte, MaxBody)}); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestExecSync(t *testing.T) {
	// mayExec does what the job's process does, except that it does not block.
	mayExec := func(e *ExecSync) bool {
		n, _, err := unix.Recvfrom(e.ChildFD(), make([]byte, 100), unix.MSG_DONTWAIT)
		check(t, err)
		return n == programHeaderSize+2
	}
	newSync := func() *ExecSync {
		e, err := NewExecSync()
		check(t, err)
		t.Cleanup(e.Close)
		return e
	}

	send := func(e *ExecSync) {
		program, err := Program{}.Encode()
		check(t, err)
		_, err = e.Send(program, []int{1, 2})
		check(t, err)
	}

	e := newSync()
	send(e)
	if !mayExec(e) || e.Cancel() {
		t.Error("the process was refused, or Cancel claimed a byte that had been read")
	}
	e = newSync()
	send(e)
	if !e.Cancel() || mayExec(e) {
		t.Error("Cancel did not take back an unread byte")
	}
	e = newSync()
	e.Cancel()
	if mayExec(e) {
		t.Error("the process may run without a program")
	}
}
