//go:build clients

package clients

import (
	"net/http"
	"regexp"
	"slices"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

func TestE2BSDKWithAFleet(t *testing.T) {
	for _, sdk := range []string{"e2b", "e2b-old"} {
		t.Run(sdk, func(t *testing.T) {
			harness.InNetworkNamespace(t, func(t *testing.T) { runFleetScripts(t, sdk) })
		})
	}
}

func runFleetScripts(t *testing.T, sdk string) {
	harness.HTTPOriginOn(t, harness.PublicAddress+":80", harness.Greet)
	fleet := harness.NewFleet(t, harness.Self(),
		map[string]string{"server.yaml": e2bConfig, "tokens.yaml": harness.FleetTokens("ann")})
	token, f := harness.FleetToken("ann"), fleet.Pods[0].Fixture
	run := func(script string, env ...string) {
		t.Helper()
		wantE2BScriptToPass(f, script, sdk, append(env, "E2B_API_KEY="+token)...)
	}

	// Sandboxes are made on two pods, and every request for their insides goes through the third.
	run("e2b.js", "E2B_API_URL="+fleet.Service(0, 1), "E2B_SANDBOX_URL="+fleet.Service(2))
	forwards := regexp.MustCompile(`(?m)^cordon_forwarded_requests_total [1-9]`)
	if slices.ContainsFunc(fleet.Pods[:], func(pod harness.Pod) bool {
		return !forwards.MatchString(pod.Request("GET", "/metrics", token, "").Stdout)
	}) {
		t.Error("one of the pods has forwarded nothing")
	}

	// The script asks for each fault.
	faults := harness.HTTPOrigin(t, func(_ http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/break-dns":
			fleet.FailLookups(2)
		case "/mend-dns":
			fleet.AddPod(2)
		case "/kill":
			// The script's checks show whether it has died.
			_ = fleet.Pods[2].Cmd.Process.Kill()
			_, _ = fleet.Pods[2].Cmd.Process.Wait()
		}
	})
	// A new server has no connection to another pod yet, and so needs DNS.
	harness.Check(t, fleet.Pods[0].Cmd.Process.Kill())
	_ = fleet.Pods[0].Cmd.Wait() // It was killed.
	fleet.Start(0)
	run("fleet.js", "E2B_API_URL="+fleet.Service(0), "E2B_SANDBOX_URL="+fleet.Service(0),
		"VICTIM="+fleet.Service(2), "FAULTS=http://127.0.0.1:"+faults.Port)
}
