//go:build clients

package clients

import (
	"slices"
	"testing"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/test/internal/harness"
)

// The older SDK uses the routes without /v2, and sends no sandbox's id with a request for a file.
func TestE2BSDK(t *testing.T) {
	for _, sdk := range []string{"e2b", "e2b-old"} {
		t.Run(sdk, func(t *testing.T) {
			// There the SDK cannot reach its default host, whatever it makes of the variables.
			harness.InNetworkNamespace(t, func(t *testing.T) { runE2BScript(t, sdk) })
		})
	}
}

// e2bConfig is what e2b.js expects of a server.
const e2bConfig = "server: {sandbox_disk: 16M}\ncommands: {blocked: [factor]}\n" +
	"network: {allow: ['*.test'], hosts: {origin.test: " + harness.PublicAddress + "}}"

func wantE2BScriptToPass(f *harness.Fixture, script, sdk string, env ...string) {
	f.T.Helper()
	cmd := nodeCommand(f, script, sdk)
	// The older SDK leaves timers that would keep Node waiting for a minute.
	cmd.Args = slices.Insert(cmd.Args, 1, "--test-force-exit")
	cmd.Env = slices.Concat(cmd.Env, env, []string{"ORIGIN=http://origin.test/"})
	if o := f.Finish(cmd); o.Status != 0 {
		f.T.Fatalf("%s ended with %d:\n%s%s", script, o.Status, o.Stdout, o.Stderr)
	}
}

func runE2BScript(t *testing.T, sdk string) {
	f := harness.RootFixture(t)
	harness.HTTPOriginOn(t, harness.PublicAddress+":80", harness.Greet)
	f.Configure(e2bConfig)
	server := f.ServeHTTP("--sandbox-api")
	wantE2BScriptToPass(f, "e2b.js", sdk,
		"E2B_API_URL="+server.URL, "E2B_SANDBOX_URL="+server.URL, "E2B_API_KEY="+f.CreateToken("--name", "ann"))

	records := f.Records()
	for command, status := range map[string]string{
		"export BOTH=outer OUTER='a b'; seq 300000":          "success",
		"export BOTH=outer OUTER='a b'; touch ran; factor 6": "denied",
		"move_file d/sub /home/user/e/moved":                 "success",
		"end_sandbox: the sandbox has expired":               "success",
	} {
		if !slices.ContainsFunc(records, func(r audit.Record) bool {
			return r.Command == command && r.Status == status && r.User == "ann" && r.Session != ""
		}) {
			t.Errorf("the log has no record of %q with the status %s", command, status)
		}
	}
}
