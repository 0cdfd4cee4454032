package sshagent

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
	"golang.org/x/crypto/ssh/knownhosts"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// privateKey is the same in every process, as the fuzzer's workers need.
func privateKey(seed byte) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize))
}

func signer(seed byte) ssh.Signer { return must(ssh.NewSignerFromKey(privateKey(seed))) }

var user, listed, unlisted, authority = signer(1), signer(2), signer(3), signer(4)

func entry(hosts string, key ssh.Signer) string {
	return hosts + " " + string(ssh.MarshalAuthorizedKey(key.PublicKey()))
}

// hostAgent serves an agent that has the user's key and would sign anything.
func hostAgent(t testing.TB) Relay {
	keyring := agent.NewKeyring()
	if err := keyring.Add(agent.AddedKey{PrivateKey: privateKey(1), Comment: "/home/ann/.ssh/id"}); err != nil {
		t.Fatal(err)
	}
	listener := must(net.Listen("unix", filepath.Join(t.TempDir(), "agent")))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_ = agent.ServeAgent(keyring, conn) // It ends with the connection.
			}()
		}
	}()
	host, _ := FindHost("a.test:22", entry("a.test", listed))
	return Relay{Socket: listener.Addr().String(), Hosts: []Host{host}}
}

func bindTo(server ssh.Signer, adjust func(*binding)) []byte {
	b := binding{HostKey: server.PublicKey().Marshal(), SessionID: []byte("session")}
	b.Signature = ssh.Marshal(must(server.Sign(rand.Reader, b.SessionID)))
	adjust(&b)
	return ssh.Marshal(extensionRequest{sessionBind, ssh.Marshal(b)})
}

func signLogin(adjust func(*login)) []byte {
	l := login{
		SessionID: []byte("session"), Message: 50, User: "git", Service: "ssh-connection", Method: "publickey",
		HasSignature: true, Algorithm: ssh.KeyAlgoED25519, Key: user.PublicKey().Marshal(),
	}
	adjust(&l)
	return ssh.Marshal(signRequest{Key: user.PublicKey().Marshal(), Data: ssh.Marshal(l)})
}

func same[T any](*T) {}

// converse sends the requests on one connection, and returns the replies and the events.
func converse(r Relay, requests ...[]byte) (replies [][]byte, events []Event) {
	near, far := net.Pipe()
	var serving sync.WaitGroup
	serving.Go(func() { r.Serve(context.Background(), far, func(e Event) { events = append(events, e) }) })
	for _, request := range requests {
		if writeMessage(near, request) != nil {
			break
		}
		reply, err := readMessage(near)
		if err != nil {
			break
		}
		replies = append(replies, reply)
	}
	near.Close()
	serving.Wait()
	return replies, events
}

func hostBound(server ssh.Signer) func(*login) {
	return func(l *login) {
		l.Method = "publickey-hostbound-v00@openssh.com"
		l.Rest = ssh.Marshal(struct{ Key []byte }{server.PublicKey().Marshal()})
	}
}

func TestLoginAtAListedHostIsSigned(t *testing.T) {
	r := hostAgent(t)
	for _, request := range [][]byte{signLogin(same), signLogin(hostBound(listed))} {
		replies, events := converse(r, bindTo(listed, same), []byte{msgRequestIdentities}, request)
		want := Event{Address: "a.test:22", User: "git", Key: ssh.FingerprintSHA256(user.PublicKey())}
		if len(events) != 1 || events[0] != want || replies[2][0] != 14 {
			t.Errorf("%+v, %q", events, replies)
		}
		if !bytes.Contains(replies[1], user.PublicKey().Marshal()) || bytes.Contains(replies[1], []byte("/home/ann")) {
			t.Errorf("the list is %q", replies[1])
		}
	}
}

func TestNothingElseIsSigned(t *testing.T) {
	r, bound, good := hostAgent(t), bindTo(listed, same), signLogin(same)
	forwarding := bindTo(listed, func(b *binding) { b.IsForwarding = true })
	borrowed := bindTo(unlisted, func(b *binding) { b.HostKey = listed.PublicKey().Marshal() })
	commit := ssh.Marshal(signRequest{Key: user.PublicKey().Marshal(), Data: []byte("SSHSIG\x00\x00\x00\x03git")})
	for name, row := range map[string]struct {
		want     error
		requests [][]byte
	}{
		"unbound":          {ErrUnbound, [][]byte{good}},
		"unbound list":     {ErrUnbound, [][]byte{{msgRequestIdentities}}},
		"unlisted host":    {ErrUnknown, [][]byte{bindTo(unlisted, same), {msgRequestIdentities}, good}},
		"forwarded":        {ErrForward, [][]byte{forwarding, bound, good}},
		"bound twice":      {ErrRebound, [][]byte{bound, bound}},
		"borrowed key":     {ErrForged, [][]byte{borrowed, good}},
		"forged session":   {ErrForged, [][]byte{bindTo(listed, func(b *binding) { b.SessionID = []byte("x") }), good}},
		"commit":           {ErrNoLogin, [][]byte{bound, commit}},
		"another session":  {ErrNoLogin, [][]byte{bound, signLogin(func(l *login) { l.SessionID = []byte("x") })}},
		"another message":  {ErrNoLogin, [][]byte{bound, signLogin(func(l *login) { l.Message++ })}},
		"another service":  {ErrNoLogin, [][]byte{bound, signLogin(func(l *login) { l.Service = "x" })}},
		"another method":   {ErrNoLogin, [][]byte{bound, signLogin(func(l *login) { l.Method = "hostbased" })}},
		"another key":      {ErrNoLogin, [][]byte{bound, signLogin(func(l *login) { l.Key = []byte("x") })}},
		"another host":     {ErrNoLogin, [][]byte{bound, signLogin(hostBound(unlisted))}},
		"more bytes":       {ErrNoLogin, [][]byte{bound, signLogin(func(l *login) { l.Rest = []byte("x") })}},
		"removing keys":    {ErrChange, [][]byte{bound, {19}}},
		"locking":          {ErrChange, [][]byte{bound, {22, 0, 0, 0, 0}}},
		"unknown":          {ErrRequest, [][]byte{bound, {200}}},
		"half a signature": {ErrRequest, [][]byte{bound, good[:20]}},
	} {
		replies, events := converse(r, row.requests...)
		if len(events) == 0 || !errors.Is(events[0].Err, row.want) ||
			!bytes.Equal(replies[len(row.requests)-1], []byte{msgFailure}) {
			t.Errorf("%s: %+v, %q", name, events, replies)
		}
	}
	// The host's agent itself would have signed, and it still has its key.
	conn := must(net.Dial("unix", r.Socket))
	defer conn.Close()
	must(agent.NewClient(conn).Sign(user.PublicKey(), []byte("anything")))
}

func TestStuckAgentIsLeftWhenTheGateCloses(t *testing.T) {
	r := hostAgent(t)
	stuck := must(net.Listen("unix", r.Socket+"2"))
	defer stuck.Close()
	r.Socket = stuck.Addr().String()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	near, far := net.Pipe()
	failures := make(chan error, 1)
	go r.Serve(ctx, far, func(e Event) { failures <- e.Err })
	go func() { _, _ = io.Copy(io.Discard, near) }() // The answers do not matter.
	if err := errors.Join(writeMessage(near, bindTo(listed, same)), writeMessage(near, signLogin(same))); err != nil {
		t.Fatal(err)
	}
	held := must(stuck.Accept())
	defer held.Close()
	cancel()
	must(io.ReadAll(held))
	if err := <-failures; err == nil {
		t.Error("a signature was reported")
	}
}

func certificate(adjust func(*ssh.Certificate)) ssh.PublicKey {
	cert := &ssh.Certificate{
		Key: listed.PublicKey(), CertType: ssh.HostCert, ValidPrincipals: []string{"a.test"},
		ValidBefore: ssh.CertTimeInfinity,
	}
	adjust(cert)
	if err := cert.SignCert(rand.Reader, authority); err != nil {
		panic(err)
	}
	return cert
}

func TestKnownHosts(t *testing.T) {
	plain, cert, trust := listed.PublicKey(), certificate(same), entry("@cert-authority *.test", authority)
	userCert := certificate(func(c *ssh.Certificate) { c.CertType = ssh.UserCert })
	const broken = "x\na.test new-type AAAA\n@new a b c\n"
	for name, row := range map[string]struct {
		address, file string
		key           ssh.PublicKey
		want          bool
	}{
		"among broken lines": {"a.test:22", broken + entry("b,A.test", listed), plain, true},
		"with a comment":     {"a.test:22", strings.TrimSpace(entry("a.test", listed)) + " a b c d\r\n", plain, true},
		"commented out":      {"a.test:22", entry("#,a.test", listed), plain, false},
		"another host":       {"a.test:22", entry("aa.test", listed), plain, false},
		"hashed":             {"a.test:22", entry(knownhosts.HashHostname("a.test"), listed), plain, true},
		"hashed, another":    {"a.test:22", entry(knownhosts.HashHostname("b.test"), listed), plain, false},
		"negated":            {"a.test:22", entry("*.test,!a.*", listed), plain, false},
		"port":               {"a.test:2222", entry("[?.test]:2222", listed), plain, true},
		"another port":       {"a.test:22", entry("[a.test]:2222", listed), plain, false},
		"without the port":   {"a.test:2222", entry("a.test", listed), plain, true},
		"the port's own":     {"a.test:2222", entry("a.test", listed) + entry("[a.test]:2222", unlisted), plain, false},
		"IPv6":               {"[fd00::1]:22", entry("fd00::1", listed), plain, true},
		"revoked":            {"a.test:22", entry("a.test", listed) + entry("@revoked *", listed), plain, false},
		"certified":          {"a.test:2222", trust, cert, true},
		"known, certified":   {"a.test:22", entry("a.test", listed), cert, true},
		"another authority":  {"a.test:22", entry("@cert-authority *", unlisted), cert, false},
		"authority as a key": {"a.test:22", trust, authority.PublicKey(), false},
		"key as authority":   {"a.test:22", entry("a.test", authority), cert, false},
		"another principal":  {"b.test:22", trust, cert, false},
		"revoked authority":  {"a.test:22", trust + entry("@revoked *", authority), cert, false},
		"revoked, certified": {"a.test:22", trust + entry("@revoked *", listed), cert, false},
		"user certificate":   {"a.test:22", trust, userCert, false},
		"expired": {"a.test:22", trust, certificate(func(c *ssh.Certificate) {
			c.ValidBefore = uint64(time.Now().Add(-time.Hour).Unix())
		}), false},
	} {
		host, _ := FindHost(row.address, row.file)
		supplied, _ := FindHost(row.address, KnownHosts([]Host{host}))
		if host.owns(row.key) != row.want || supplied.owns(row.key) != row.want {
			t.Errorf("%s: want %v from\n%s", name, row.want, KnownHosts([]Host{host}))
		}
	}
}

func FuzzKnownHosts(f *testing.F) {
	f.Add(entry("@cert-authority *.test,!b.test", authority) + entry(knownhosts.HashHostname("[a.test]:2"), listed))
	f.Fuzz(func(t *testing.T, file string) {
		host, found := FindHost("a.test:2", file)
		supplied := KnownHosts([]Host{host})
		again, foundAgain := FindHost("a.test:2", supplied)
		if found != foundAgain || KnownHosts([]Host{again}) != supplied ||
			strings.Count(supplied, "[a.test]:2 ") != strings.Count(supplied, "\n") {
			t.Errorf("%q gives %q", file, supplied)
		}
	})
}

func FuzzRelay(f *testing.F) {
	r := hostAgent(f)
	f.Add(bindTo(listed, same), signLogin(same))
	f.Add(bindTo(listed, same), signLogin(hostBound(listed)))
	f.Add(bindTo(unlisted, same), []byte{msgRequestIdentities})
	f.Fuzz(func(t *testing.T, first, second []byte) {
		if len(first) == 0 || len(second) == 0 {
			return
		}
		replies, _ := converse(r, first, second)
		for i, reply := range replies {
			if len(reply) == 1 {
				continue
			}
			// Only the listed host's own signature, which the fuzzer cannot make anew, opens the agent.
			isBound := i == 1 && bytes.Equal(first, bindTo(listed, same))
			isLogin := bytes.Contains(second, []byte("\x00\x00\x00\x07session\x32"))
			if !isBound || reply[0] == 14 && !isLogin {
				t.Errorf("%q and %q got %q", first, second, reply)
			}
		}
	})
}
