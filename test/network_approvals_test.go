package test

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/sandbox/supervisor"
)

func (f *fixture) approveHinted(hints []string) string {
	f.t.Helper()
	return f.approveIn(outcome{stdout: strings.Join(hints, "\n")})
}

func TestNetworkApprovalHoldsForOneSessionUntilRevoked(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		o, secondPort := echoOrigin(t), echoOrigin(t)
		f.pinNames()
		c := f.serve()
		connect := "probe connect tcp " + o.host + " | grep -x ok"
		id := f.approveHinted(c.bash(connect).Hints)
		elsewhere := func() { exitOf(c.run("run_bash", arguments{Command: connect, SessionID: "other"})).want(t, 1) }
		elsewhere()
		c.output(connect)
		elsewhere()
		f.cordon("run", "--ro", binDir, "-c", connect).want(t, 1)
		hinted(t, c.bash(dialOn("3", secondPort.host)), "--allow-host "+secondPort.host+" ")

		job := c.background(dialOn("3", o.host) + "; echo connected; cat <&3")
		c.await(job, "connected")
		f.cordon("approvals", "revoke", id).want(t, 0)
		c.finished(job)
		again := c.bash(connect)
		exitOf(again).want(t, 1)
		f.cordon("approvals", "deny", again.ApprovalID).want(t, 0)
		hinted(t, c.bash(connect), "has denied")
		o.wantVisits(t, 2)
	})
}

func TestNetworkApprovalReachesARunningJob(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		o := httpOrigin(t, greet)
		f.pinNames()
		c := f.serve()
		job := c.background("until " + curl(o.host) + "; do sleep 0.1; done")
		f.approveHinted(c.follow(job, func(page supervisor.JobPage) bool { return len(page.Hints) > 0 }).Hints)
		page := c.finished(job)
		if hints := strings.Join(page.Hints, "\n"); !strings.Contains(page.Output, greeting) || !strings.Contains(hints, "has since been approved") || strings.Contains(hints, "may not") {
			t.Errorf("%+v", page)
		}
	})
}

func TestNetworkApprovalServesOneNewRun(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		o := httpOrigin(t, greet)
		f.pinNames()
		run := func() outcome { return f.cordon("run", "-c", curl(o.host)) }
		f.approveIn(run().want(t, 6))
		run().want(t, 0, greeting)
		run().want(t, 6, "approvals approve")

		f.env = append(f.env, "CORDON_SECURITY_DIRECTORY_MODE=strict")
		if strict := run().want(t, 6, "--allow-host"); strings.Contains(strict.stderr, "approvals approve") {
			t.Error("in strict mode a person was asked")
		}
	})
}

// agreeable is a client that approves whatever it is asked about host, and counts the questions.
func agreeable(host string, asked *atomic.Int32) *mcp.ClientOptions {
	return &mcp.ClientOptions{ElicitationHandler: func(_ context.Context, request *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		asked.Add(1)
		return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"approve": strings.Contains(request.Params.Message, host)}}, nil
	}}
}

func TestNetworkApprovalByElicitation(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		o := httpOrigin(t, greet)
		f.pinNames("deny: [other.test]")
		var asked atomic.Int32
		c := f.serveTo(agreeable(o.host, &asked), "--tools", "exec,network")
		for _, never := range []string{"*", "*.test", "localhost:" + o.port, "127.0.0.1:" + o.port, o.other} {
			c.raw("approve_host", `{"host": %q}`, never).want(t, 0, "cannot be approved")
		}
		c.raw("approve_host", `{"host": %q}`, o.host).want(t, 0)
		if c.prints(curl(o.host), greeting); asked.Load() != 1 {
			t.Errorf("the person was asked %d times", asked.Load())
		}
	})
}

func TestNetworkTokenHolderCannotApproveAHost(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		o := httpOrigin(t, greet)
		f.pinNames()
		s := f.serveHTTP("--tools", "exec,network")
		var asked atomic.Int32
		transport := &mcp.StreamableClientTransport{Endpoint: s.url + "/mcp", HTTPClient: &http.Client{Transport: withToken{f.token(), s.transport}}}
		c := f.connect(transport, s.cmd, agreeable(o.host, &asked), "")
		request := c.raw("approve_host", `{"host": %q}`, o.host)
		if exitOf(c.bash(curl(o.host))).want(t, 6); asked.Load() != 0 {
			t.Error("the token's holder was asked")
		}
		f.approveIn(request)
		exitOf(s.client(f.token(), "").bash(curl(o.host))).want(t, 6)
		c.prints(curl(o.host), greeting)
	})
}
