package decrypt

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"github.com/gobwas/ws"

	"github.com/cordon/cordon/sandbox/internal/egress/scrub"
)

// A webSocket is the server's end of one. What the client writes passes unchanged. What it reads has no secret.
//
// A secret may lie across two frames of a message, so each message is searched as a whole and put into new frames.
// RFC 6455 lets an intermediary do that where no extension is in use.
type webSocket struct {
	io.WriteCloser
	from *bufio.Reader
	// message searches data frames. control searches the others, which may come in the middle of a message.
	message, control *scrub.Stream
	scratch          []byte

	// frame is the data frame that is being read. Its Length is what is left, and its OpCode is for the next new frame.
	frame ws.Header
	ready bytes.Buffer
}

func newWebSocket(socket io.ReadWriteCloser, secrets *scrub.Set, found func(name string)) *webSocket {
	return &webSocket{
		WriteCloser: socket, from: bufio.NewReader(socket), scratch: make([]byte, bufferSize),
		message: secrets.NewStream(found), control: secrets.NewStream(found),
	}
}

func (s *webSocket) Read(p []byte) (int, error) {
	for s.ready.Len() == 0 {
		if err := s.readMore(); err != nil {
			return 0, err
		}
	}
	return s.ready.Read(p)
}

// readMore adds a frame to s.ready. A frame that fits s.scratch stays one frame.
func (s *webSocket) readMore() error {
	if s.frame.Length == 0 {
		header, err := ws.ReadHeader(s.from)
		if err != nil {
			return err
		}
		if header.Masked || header.Rsv != 0 || header.OpCode.IsControl() && header.Length > ws.MaxControlFramePayloadSize {
			return errors.New("the server sent a WebSocket frame that cannot be searched")
		}
		if header.OpCode.IsControl() {
			return s.pass(&header, s.control)
		}
		s.frame = header
	}
	return s.pass(&s.frame, s.message)
}

// pass makes a new frame of the next part of a frame's payload.
func (s *webSocket) pass(frame *ws.Header, stream *scrub.Stream) error {
	part := s.scratch[:min(frame.Length, int64(len(s.scratch)))]
	if _, err := io.ReadFull(s.from, part); err != nil {
		return err
	}
	frame.Length -= int64(len(part))
	isLast := frame.Fin && frame.Length == 0
	payload := stream.Next(part)
	if isLast {
		payload = append(payload, stream.End()...)
	}
	opCode := frame.OpCode
	frame.OpCode = ws.OpContinuation
	return ws.WriteFrame(&s.ready, ws.NewFrame(opCode, isLast, payload))
}
