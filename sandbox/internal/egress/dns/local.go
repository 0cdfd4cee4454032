package dns

import (
	"net/netip"
	"strings"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/cordon/cordon/sandbox/internal/rootfs"
)

// isLocal reports whether a canonical name means the sandbox itself. /etc/hosts cannot list the names beneath
// localhost (RFC 6761), and some resolvers do not read that file.
func isLocal(name string) bool {
	return name == rootfs.Hostname || name == "localhost" || name == "localhost.localdomain" ||
		strings.HasSuffix(name, ".localhost")
}

// loopbackAnswer returns the loopback address of the type that q asks for, or nothing for any other type.
func loopbackAnswer(q dnsmessage.Question) []dnsmessage.Resource {
	var body dnsmessage.ResourceBody
	switch q.Type {
	case dnsmessage.TypeA:
		body = &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}}
	case dnsmessage.TypeAAAA:
		body = &dnsmessage.AAAAResource{AAAA: netip.IPv6Loopback().As16()}
	default:
		return nil
	}
	return answers(q, body)
}
