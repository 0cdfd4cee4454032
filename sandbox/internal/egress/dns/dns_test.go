package dns

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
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

func TestAnswersByType(t *testing.T) {
	r := &Server{Table: new(Table), Check: func(string) error { return nil }}
	for _, row := range []struct {
		name    string
		typ     dnsmessage.Type
		code    dnsmessage.RCode
		answers int
	}{
		{"a.test.", dnsmessage.TypeA, 0, 1}, {"a.test.", dnsmessage.TypeAAAA, 0, 0},
		{"a.test.", dnsmessage.TypeHTTPS, 0, 0},
		{"a.test.", dnsmessage.TypeTXT, 0, 0}, {"1.0.128.127.in-addr.arpa.", dnsmessage.TypePTR,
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
	f.Fuzz(func(t *testing.T, query []byte) {
		server := Server{Table: new(Table)}
		server.Check = func(name string) error {
			if name != "allowed.test" {
				return errors.New("not allowed")
			}
			return nil
		}
		server.Refused = func(name string, _ error) {
			if strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-_.") != "" {
				t.Errorf("reported %q", name)
			}
		}
		packed := server.reply(query)
		if packed == nil {
			return
		}
		var reply dnsmessage.Message
		if err := reply.Unpack(packed); err != nil || len(packed) > maxMessage {
			t.Fatal(len(packed), err)
		}
		if len(reply.Answers) > 0 && !strings.EqualFold(reply.Questions[0].Name.String(), "allowed.test.") {
			t.Errorf("%+v", reply)
		}
	})
}
