package sshagent

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"

	"golang.org/x/crypto/ssh"
)

// These are the agent protocol's message numbers that need no struct, or select one.
const (
	msgFailure           = 5
	msgSuccess           = 6
	msgRequestIdentities = 11
	msgSignRequest       = 13
	msgExtension         = 27
)

const (
	// maxMessage is OpenSSH's own bound.
	maxMessage  = 256 << 10
	sessionBind = "session-bind@openssh.com"
)

// changesAgent reports whether a message adds or removes keys, or locks or unlocks the agent.
func changesAgent(number byte) bool { return number >= 17 && number <= 26 }

type identitiesAnswer struct {
	Count      uint32 `sshtype:"12"`
	Identities []byte `ssh:"rest"`
}

type identity struct {
	Key     []byte
	Comment string
}

type signRequest struct {
	Key   []byte `sshtype:"13"`
	Data  []byte
	Flags uint32
}

type signResponse struct {
	Signature []byte `sshtype:"14"`
}

type extensionRequest struct {
	Name     string `sshtype:"27"`
	Contents []byte `ssh:"rest"`
}

// A binding is the contents of session-bind (OpenSSH's PROTOCOL.agent, section 1). Signature is the one that the server
// made over SessionID during the key exchange.
type binding struct {
	HostKey, SessionID, Signature []byte
	IsForwarding                  bool
}

// A login is what a client signs to authenticate with a public key (RFC 4252, section 7).
type login struct {
	SessionID             []byte
	Message               uint8
	User, Service, Method string
	HasSignature          bool
	Algorithm             string
	Key                   []byte
	Rest                  []byte `ssh:"rest"`
}

// loginUser returns the user that the request would log in as. It returns false unless the data to be signed is a
// login with the request's key, in the bound session.
func (r signRequest) loginUser(bound binding) (user string, ok bool) {
	const msgUserAuthRequest = 50
	var l login
	if ssh.Unmarshal(r.Data, &l) != nil {
		return "", false
	}
	switch l.Method {
	case "publickey":
		ok = len(l.Rest) == 0
	case "publickey-hostbound-v00@openssh.com":
		ok = bytes.Equal(l.Rest, ssh.Marshal(struct{ HostKey []byte }{bound.HostKey}))
	}
	return l.User, ok && bytes.Equal(l.SessionID, bound.SessionID) && l.Message == msgUserAuthRequest &&
		l.Service == "ssh-connection" && l.HasSignature && bytes.Equal(l.Key, r.Key)
}

// readMessage returns a message that is not empty, without the length before it.
func readMessage(in io.Reader) ([]byte, error) {
	var length uint32
	if err := binary.Read(in, binary.BigEndian, &length); err != nil {
		return nil, err
	}
	if length == 0 || length > maxMessage {
		return nil, fmt.Errorf("a message has %d bytes", length)
	}
	message := make([]byte, length)
	_, err := io.ReadFull(in, message)
	return message, err
}

func writeMessage(out io.Writer, message []byte) error {
	_, err := out.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...))
	return err
}
