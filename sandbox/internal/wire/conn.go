package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// MaxFDs covers a latch, three streams and one cgroup file for each v1 controller.
	MaxFDs = 9
	// MaxBody is above anything that exec accepts.
	MaxBody = 16 << 20
	// sendTimeout keeps an init that has stopped reading from hanging its owner.
	sendTimeout = 10 * time.Second
)

type header struct {
	Op       Op
	Job      uint64
	Arg      int32
	Size     uint32
	NoInput  bool
	Terminal bool
	Latched  bool
}

// A Conn is one end of the socket pair. Any number of goroutines may send; one may receive.
type Conn struct {
	sending sync.Mutex
	socket  *net.UnixConn
}

// Pair returns the owner's end, and the file to hand to the init.
func Pair() (*Conn, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "owner"), os.NewFile(uintptr(fds[1]), "init")
	defer ours.Close()
	conn, err := NewConn(ours)
	if err != nil {
		theirs.Close()
		return nil, nil, err
	}
	return conn, theirs, nil
}

// NewConn makes a Conn on a copy of the socket f.
func NewConn(f *os.File) (*Conn, error) {
	conn, err := net.FileConn(f)
	if err != nil {
		return nil, err
	}
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		conn.Close()
		return nil, errors.New("the control channel is not a Unix socket")
	}
	return &Conn{socket: socket}, nil
}

// Close closes this end. An init exits when the other end closes.
func (c *Conn) Close() error { return c.socket.Close() }

// Send sends a request with copies of its descriptors. After an error the
// stream may hold half a message, and must be closed.
func (c *Conn) Send(r Request) error {
	frame, err := binary.Append(nil, binary.NativeEndian, header{r.Op, r.Job, r.Arg, uint32(len(r.Body)), r.NoInput, r.Terminal, r.Latched})
	if err != nil {
		return err
	}
	frame = append(frame, r.Body...)
	var rights []byte
	if len(r.FDs) > 0 {
		rights = unix.UnixRights(r.FDs...)
	}

	c.sending.Lock()
	defer c.sending.Unlock()
	if err := c.socket.SetWriteDeadline(time.Now().Add(sendTimeout)); err != nil {
		return err
	}
	n, _, err := c.socket.WriteMsgUnix(frame, rights, nil)
	if err == nil && n < len(frame) {
		_, err = c.socket.Write(frame[n:])
	}
	return err
}

// Receive reads the next request. Its descriptors are close-on-exec, and the caller's to close.
func (c *Conn) Receive() (Request, error) {
	var h header
	head := make([]byte, binary.Size(h))
	control := make([]byte, unix.CmsgSpace(MaxFDs*4))
	n, controlSize, _, _, err := c.socket.ReadMsgUnix(head, control)
	if err != nil {
		return Request{}, err
	}
	if _, err := io.ReadFull(c.socket, head[n:]); err != nil {
		return Request{}, err
	}
	if _, err := binary.Decode(head, binary.NativeEndian, &h); err != nil {
		return Request{}, err
	}
	if h.Size > MaxBody {
		return Request{}, fmt.Errorf("a request of %d bytes is too large", h.Size)
	}
	r := Request{Op: h.Op, Job: h.Job, Arg: h.Arg, Body: make([]byte, h.Size), NoInput: h.NoInput, Terminal: h.Terminal, Latched: h.Latched}
	if r.FDs, err = descriptors(control[:controlSize]); err != nil {
		return Request{}, err
	}
	_, err = io.ReadFull(c.socket, r.Body)
	return r, err
}

func descriptors(control []byte) ([]int, error) {
	messages, err := unix.ParseSocketControlMessage(control)
	if err != nil || len(messages) == 0 {
		return nil, err
	}
	return unix.ParseUnixRights(&messages[0])
}

// Report sends an event.
func (c *Conn) Report(e Event) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	return binary.Write(c.socket, binary.NativeEndian, e)
}

// NextEvent reads an event. It asks for no descriptors, so the kernel discards any that were sent.
func (c *Conn) NextEvent() (Event, error) {
	var e Event
	err := binary.Read(c.socket, binary.NativeEndian, &e)
	return e, err
}
