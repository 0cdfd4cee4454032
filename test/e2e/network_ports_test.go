package e2e

import (
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

// webOrigins serves allowed.test and other.test on the ports 80 and 443 of a public address, which /etc/hosts gives
// them. The test must be in a network namespace.
func webOrigins(t *testing.T) (plain, secure *harness.Origin) {
	harness.ReplaceFile(t, "/etc/hosts", harness.PublicAddress+" allowed.test other.test\n")
	return harness.HTTPOriginOn(t, harness.PublicAddress+":80", harness.Greet),
		harness.HTTPSOriginOn(t, harness.PublicAddress+":443", harness.Greet)
}

func TestNetworkWebPorts(t *testing.T) {
	harness.InNetworkNamespace(t, func(t *testing.T) {
		plain, secure := webOrigins(t)
		harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
			f.Trust(secure)
			c := f.Serve("--allow-host", "allowed.test")
			c.WantOutput("curl -fsS http://allowed.test https://allowed.test", harness.Greeting+harness.Greeting)
			for script, hint := range map[string]string{
				"curl -fsS -H 'Host: other.test' http://allowed.test":              `HTTP host was "other.test"`,
				"curl -fsS --connect-to ::allowed.test:443 https://other.test":     `HTTP host was "other.test"`,
				harness.DialOn("3", "allowed.test:443") + "; echo hi >&3; cat <&3": "carry only TLS, HTTP and SSH",
				harness.Curl(harness.PublicAddress):                                "--allow-host " + harness.PublicAddress + " ",
				harness.Curl("allowed.test:8080"):                                  "--allow-host allowed.test:8080 ",
			} {
				harness.WantHint(t, c.Bash(script), hint)
			}
			f.Cordon("run", "--allow-host", "*", "-c", harness.Curl(harness.PublicAddress)).Want(t, 0, harness.Greeting)
		})
		plain.WantHits(t, int32(2*len(harness.Callers())))
		secure.WantHits(t, int32(len(harness.Callers())))
	})
}
