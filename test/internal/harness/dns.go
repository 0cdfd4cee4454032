package harness

import (
	"net"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

// NameServer answers on 127.0.0.1:53 until the test ends. The test must be under [InNetworkNamespace].
func NameServer(t *testing.T, answer func(dnsmessage.Question) ([]dnsmessage.ResourceBody, dnsmessage.RCode)) {
	conn, err := net.ListenPacket("udp", "127.0.0.1:53")
	Check(t, err)
	t.Cleanup(func() { conn.Close() })
	go func() {
		for packet := make([]byte, 512); ; {
			var m dnsmessage.Message
			n, client, err := conn.ReadFrom(packet)
			if err != nil || m.Unpack(packet[:n]) != nil {
				return
			}
			q := m.Questions[0]
			bodies, code := answer(q)
			m.Response, m.RecursionAvailable, m.Additionals, m.RCode = true, true, nil, code
			for _, body := range bodies {
				header := dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}
				m.Answers = append(m.Answers, dnsmessage.Resource{Header: header, Body: body})
			}
			// The client reports a missing answer.
			reply, _ := m.Pack()
			_, _ = conn.WriteTo(reply, client)
		}
	}()
}
