// Package control is the protocol with which one process runs a command in another cordon's session, lists its jobs,
// kills one, or stops it. It has the [Server], the [Client], and the [Directory] of the operator's sockets.
//
// A connection to a Unix socket carries one request. The client sends it, the server accepts it, and the server's
// last frame is the reply. A command's streams travel between those as bytes. No descriptor is ever passed, because a
// job could reopen the file behind one.
//
// Each stream has at most one frame under way: the server asks for each piece of input, and waits until the client has
// written each piece of output. So a slow reader holds up only its own stream, as with a pipe, and both ends can always
// read the next frame. A signal never waits behind input, and the server sees at once that a client has died.
//
// The server does not trust its peer. It bounds the size of every frame, the number of connections and commands, and
// every wait that is not the command's own.
package control

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// A kind is the first byte of a frame. Four bytes of length follow it, big-endian, and then the payload.
type kind byte

// The client sends these. The numbers of kindRequest and kindReply must be the same in every version.
const (
	kindRequest kind = iota + 1 // a request, as JSON
	kindInput                   // the answer to kindWantInput; an empty one ends the input
	kindWritten                 // the answer to output: its kind, and the errno of the write or 0
	kindSignal                  // the signal's number
	kindResize                  // rows and columns, two bytes each
	kindResumed                 // the answer to kindSuspended
	kindAnswer                  // the answer to kindQuestion, as JSON
	kindCancel                  // end the command, and still send its result
)

// The server sends these.
const (
	kindReply     kind = iota + 128 // a reply, as JSON
	kindAccepted                    // the server has begun on the request
	kindWantInput                   // the command has room for more input
	kindStdout                      // bytes
	kindStderr                      // bytes
	kindHint                        // text
	kindSuspended                   // the command has stopped, as at Ctrl-Z
	kindQuestion                    // a question, as JSON
)

const (
	headerSize = 5
	// maxChunk is the default capacity of a pipe.
	maxChunk = 64 << 10
	// maxRequest holds the 2 MiB of arguments and environment that Linux usually allows, in base64.
	maxRequest = 4 << 20
	maxAnswer  = 4 << 10
	// maxReply is large because a result holds up to output.max_size of each stream.
	maxReply = 1 << 30
)

// sizes holds the least and the greatest payload of each kind of frame that a reader will take.
type sizes map[kind]struct{ least, most uint32 }

var (
	opening    = sizes{kindRequest: {0, maxRequest}}
	fromClient = sizes{
		kindInput: {0, maxChunk}, kindWritten: {2, 2}, kindSignal: {1, 1}, kindResize: {4, 4},
		kindResumed: {}, kindAnswer: {0, maxAnswer}, kindCancel: {},
	}
	fromServer = sizes{
		kindReply: {0, maxReply}, kindAccepted: {}, kindWantInput: {}, kindStdout: {0, maxChunk},
		kindStderr: {0, maxChunk}, kindHint: {0, maxChunk}, kindSuspended: {}, kindQuestion: {0, maxReply},
	}
)

var errProtocol = errors.New("the peer does not follow cordon's control protocol")

type frame struct {
	kind    kind
	payload []byte
}

// jsonFrame returns a frame that holds value.
func jsonFrame[T any](k kind, value T) (frame, error) {
	payload, err := json.Marshal(value)
	return frame{k, payload}, err
}

// encode returns the frame's bytes, which do not refer to its payload.
func (f frame) encode() []byte {
	out := append(make([]byte, 0, headerSize+len(f.payload)), byte(f.kind))
	return append(binary.BigEndian.AppendUint32(out, uint32(len(f.payload))), f.payload...)
}

// readFrame reads one frame of the allowed kinds and sizes.
func readFrame(r io.Reader, allowed sizes) (frame, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return frame{}, err
	}
	k, size := kind(header[0]), binary.BigEndian.Uint32(header[1:])
	bounds, isAllowed := allowed[k]
	if !isAllowed || size < bounds.least || size > bounds.most {
		return frame{}, fmt.Errorf("%w: it sent a frame of kind %d with %d bytes", errProtocol, k, size)
	}
	if size <= maxChunk {
		payload := make([]byte, size)
		_, err := io.ReadFull(r, payload)
		return frame{k, payload}, err
	}
	// The buffer grows as the bytes arrive, so that a header alone costs no memory.
	var payload bytes.Buffer
	_, err := io.CopyN(&payload, r, int64(size))
	return frame{k, payload.Bytes()}, err
}
