package e2e

import (
	"net/netip"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/test/internal/harness"
)

// startNameServer serves the records by name on 127.0.0.1:53, and returns the names that it has been asked about.
// The test must be in a network namespace.
func startNameServer(t *testing.T, records map[string]dnsmessage.ResourceBody) (asked *sync.Map) {
	asked = new(sync.Map)
	harness.NameServer(t, func(q dnsmessage.Question) (bodies []dnsmessage.ResourceBody, _ dnsmessage.RCode) {
		asked.Store(q.Name.String(), true)
		if body := records[q.Type.String()+" "+q.Name.String()]; body != nil {
			bodies = append(bodies, body)
		}
		return bodies, dnsmessage.RCodeSuccess
	})
	return asked
}

func TestNetworkServiceRecords(t *testing.T) {
	needProgram(t, "node")
	harness.InNetworkNamespace(t, func(t *testing.T) {
		// The text is too long for the sandbox's UDP, so Node has to ask again over TCP.
		long, node := strings.Repeat("t", 250), dnsmessage.MustNewName("node.test.")
		public := netip.MustParseAddr(harness.PublicAddress)
		asked := startNameServer(t, map[string]dnsmessage.ResourceBody{
			"TypeSRV _mongodb._tcp.cluster.test.": &dnsmessage.SRVResource{Target: node, Port: 27017},
			"TypeTXT cluster.test.":               &dnsmessage.TXTResource{TXT: []string{long, long, long}},
			"TypeMX cluster.test.":                &dnsmessage.MXResource{MX: node},
			"TypeA node.test.":                    &dnsmessage.AResource{A: public.As4()},
		})
		harness.HTTPOriginOn(t, harness.PublicAddress+":27017", harness.Greet)
		harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
			f.Write("ws/find.mjs", `import dns from "node:dns/promises"
				const [{name, port}] = await dns.resolveSrv("_mongodb._tcp.cluster.test")
				const [text] = await dns.resolveTxt("cluster.test"), [{exchange}] = await dns.resolveMx("cluster.test")
				console.log(text.join("").length, exchange, await (await fetch("http://" + name + ":" + port)).text())
				for (const lookUp of [dns.resolveSrv("_data._tcp.cluster.test"), dns.resolveTxt("other.test"),
					dns.resolveCaa("cluster.test")].map(p => p.catch(e => e.code))) console.log(await lookUp)`)
			f.Configure("network: {allow: [cluster.test, 'node.test:27017']}")
			result := f.Result("-c", "node find.mjs && RES_OPTIONS=use-vc getent hosts node.test")
			harness.ExitOf(result).
				Want(t, 0, "750 node.test "+harness.Greeting+"\nENOTFOUND\nENOTFOUND\nENODATA\n127.128.")
			harness.WantHint(t, result, "--allow-host _data._tcp.cluster.test ")
			harness.WantHint(t, result, "cluster.test got no records", "only SRV, TXT and MX")
			f.AwaitConnection(func(n audit.Network) bool {
				return n.Host == "_mongodb._tcp.cluster.test" && n.Reason == ""
			})

			f.Env = append(f.Env, "CORDON_NETWORK_DNS=addresses")
			f.Cordon("run", "--", "node", "find.mjs").Want(t, 1, "ENODATA", "network.dns is set to addresses")
		})
		for name := range asked.Range {
			if name != "_mongodb._tcp.cluster.test." && name != "cluster.test." && name != "node.test." {
				t.Errorf("the host's name server was asked about %s", name)
			}
		}
	})
}
