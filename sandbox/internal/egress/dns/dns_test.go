package dns

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/cordon/cordon/sandbox/internal/egress/task"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func query(name string, typ dnsmessage.Type) []byte {
	question := dnsmessage.Question{Name: dnsmessage.MustNewName(name), Type: typ, Class: dnsmessage.ClassINET}
	return must((&dnsmessage.Message{Questions: []dnsmessage.Question{question}}).Pack())
}

// newTestServer returns a server for which every name has one TXT record.
func newTestServer(check func(string) error, refused func(string, error)) *Server {
	return NewServer(Config{
		Table: new(Table), Check: check, Refused: refused, Tasks: task.NewGroup(nil),
		Records: func(context.Context, string, dnsmessage.Type) ([]dnsmessage.ResourceBody, error) {
			return []dnsmessage.ResourceBody{&dnsmessage.TXTResource{TXT: []string{"text"}}}, nil
		},
	})
}

// reply returns the datagram that answers query, or nil.
func (s *Server) reply(query []byte) (packed []byte) {
	var pending sync.WaitGroup
	send := func(reply dnsmessage.Message) { packed = pack(reply, maxDatagram) }
	s.handle(context.Background(), query, &pending, send)
	pending.Wait()
	return packed
}

func TestAnswersByType(t *testing.T) {
	r := newTestServer(func(string) error { return nil }, func(string, error) {})
	for _, row := range []struct {
		name    string
		typ     dnsmessage.Type
		code    dnsmessage.RCode
		answers int
	}{
		{"a.test.", dnsmessage.TypeA, 0, 1}, {"a.test.", dnsmessage.TypeAAAA, 0, 0},
		{"a.test.", dnsmessage.TypeHTTPS, 0, 0},
		{"a.test.", dnsmessage.TypeTXT, 0, 1}, {"a.test.", dnsmessage.TypeNS, 0, 0},
		{"_http._tcp.localhost.", dnsmessage.TypeTXT, 0, 0}, {"1.0.128.127.in-addr.arpa.", dnsmessage.TypePTR,
			dnsmessage.RCodeNameError, 0},
		{"0x7f.1.", dnsmessage.TypeA, dnsmessage.RCodeNameError, 0},
		{"2130706433.", dnsmessage.TypeA, dnsmessage.RCodeNameError, 0},
		{"a\r\nb.test.", dnsmessage.TypeA, dnsmessage.RCodeNameError, 0},
		{"\u212a.test.", dnsmessage.TypeA, dnsmessage.RCodeNameError, 0},
	} {
		var reply dnsmessage.Message
		if err := reply.Unpack(r.reply(query(row.name, row.typ))); err != nil || reply.RCode != row.code ||
			len(reply.Answers) != row.answers {
			t.Errorf("%+v: %+v, %v", row, reply, err)
		}
	}
}

func TestTableIsBoundedAndKeepsWhatIsUsed(t *testing.T) {
	var table Table
	table.last = fakeCount - 100
	used, unused := table.address("used.test"), table.address("unused.test")
	for n := range 5 * namesPerGeneration {
		if addr := table.address(fmt.Sprint(n, ".test")); !FakeIPs().Contains(addr) || addr == fakeIP(fakeCount-1) {
			t.Fatal(addr)
		}
		if name, _ := table.Name(used); name != "used.test" {
			t.Fatalf("after %d names: %q", n, name)
		}
	}
	if _, known := table.Name(unused); known || len(table.young.names)+len(table.old.names) > 2*namesPerGeneration {
		t.Error("the table grows")
	}
}

func FuzzResolver(f *testing.F) {
	f.Add(query("allowed.test.", dnsmessage.TypeA))
	f.Add(query(strings.Repeat("a.", 126), dnsmessage.TypeAAAA))
	f.Add(query("_mongodb._tcp.allowed.test.", dnsmessage.TypeTXT))
	f.Fuzz(func(t *testing.T, query []byte) {
		check := func(name string) error {
			if name != "allowed.test" {
				return errors.New("not allowed")
			}
			return nil
		}
		refused := func(name string, _ error) {
			if strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-_.") != "" {
				t.Errorf("reported %q", name)
			}
		}
		packed := newTestServer(check, refused).reply(query)
		if packed == nil {
			return
		}
		var reply dnsmessage.Message
		if err := reply.Unpack(packed); err != nil || len(packed) > maxDatagram {
			t.Fatal(len(packed), err)
		}
		if len(reply.Answers) == 0 {
			return
		}
		name, _ := CanonicalName(reply.Questions[0].Name.String())
		if ServiceHost(name) != "allowed.test" && !isLocal(name) {
			t.Errorf("%+v", reply)
		}
	})
}
