package test

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// launch starts a job, and returns its id.
func (c *client) launch(in arguments) string {
	c.t.Helper()
	in.Background = true
	result := c.run("run_bash", in)
	if result.Status != supervisor.StatusRunning || result.JobID == "" {
		c.t.Fatalf("%+v (%v)", result, result.Error)
	}
	return result.JobID
}

func (c *client) background(script string) string {
	c.t.Helper()
	return c.launch(arguments{Command: script})
}

func (c *client) page(job string, offset int64, wait float64) supervisor.JobPage {
	c.t.Helper()
	return decode[supervisor.JobPage](c.t, c.raw("job_output", `{"job_id":%q,"offset":%d,"wait":%g}`, job, offset, wait).want(c.t, 0).stdout)
}

// follow reads a job's output from the start until done says so, and returns the last page with all of it.
func (c *client) follow(job string, done func(supervisor.JobPage) bool) (page supervisor.JobPage) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); ; {
		before := page.Output
		page = c.page(job, page.NextOffset, 5)
		if page.Output = before + page.Output; done(page) {
			return page
		}
		if time.Now().After(deadline) || page.Status != supervisor.StatusRunning && page.NextOffset == page.OutputBytes {
			c.t.Fatalf("gave up on %+v", page)
		}
	}
}

func (c *client) await(job, text string) {
	c.t.Helper()
	c.follow(job, func(page supervisor.JobPage) bool { return strings.Contains(page.Output, text) })
}

func (c *client) finished(job string) supervisor.JobPage {
	c.t.Helper()
	return c.follow(job, func(page supervisor.JobPage) bool {
		return page.Status != supervisor.StatusRunning && page.NextOffset == page.OutputBytes
	})
}

func (c *client) send(job, text string) {
	c.t.Helper()
	type input struct {
		JobID string `json:"job_id"`
		Text  string `json:"text"`
	}
	if _, failed := call[input](c, "job_input", input{job, text}); failed {
		c.t.Errorf("%q was refused", text)
	}
}

func (f *fixture) isRunning(name string) bool {
	_, found := f.find(name)
	return found
}

func TestJobsFromStartToEnd(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		c := f.serve()
		job := c.background(`read a; echo "got $a"; read b; echo "got $b" >&2; cat; exit 3`)
		if page := c.page(job, 0, 0.01); page.Status != supervisor.StatusRunning || page.ExitCode != nil || page.Output != "" {
			t.Errorf("%+v", page)
		}
		c.send(job, "héllo\n")
		c.await(job, "got héllo\n")
		c.raw("job_output", `{"job_id":%q,"session_id":"other"}`, job).want(t, 1, "no job")
		c.raw("job_input", `{"job_id":%q,"text":"hunter2\n","close":true}`, job).want(t, 0)
		if page := c.finished(job); page.Output != "got héllo\ngot hunter2\n" || *page.ExitCode != 3 || c.page(job, -3, 0).Output != "r2\n" {
			t.Errorf("%+v", page)
		}
		c.raw("job_input", `{"job_id":%q,"text":"late"}`, job).want(t, 1, "has ended")
		c.raw("list_jobs", `{}`).want(t, 0, job, `"exit_code":3`)

		var events []string
		for _, record := range f.records() {
			if record.ID == job || record.JobID == job {
				events = append(events, string(record.Event)+" "+record.Status)
			}
			if strings.Contains(record.Command, "hunter2") {
				t.Error("the input is in the log")
			}
		}
		// The job may end before its last input is recorded.
		if slices.Sort(events); !slices.Equal(events, []string{"finish error", "job error", "job success", "job success", "start running"}) {
			t.Errorf("the log has %q", events)
		}
	})
}

func TestLifetimeOfJobs(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		c := f.serve()
		job := c.background(stubborn + "sleep 300")
		c.await(job, "partial")
		c.raw("job_kill", `{"job_id":%q}`, job).want(t, 0, "job_kill")
		eventually(t, "the killed job's end", func() bool { return !f.isRunning("stubborn") })

		result := c.bash("rm ready; " + stubborn)
		if result.JobID == "" || !f.isRunning("stubborn") {
			t.Errorf("the leftover did not go on: %+v", result)
		}
		check(t, c.Close())
		if left := f.processes(); len(left) > 0 || !slices.Equal(f.events(audit.Job), []string{"error"}) {
			t.Errorf("after the session: %v, and the log has %v", left, f.events(audit.Job))
		}
	})
}

func TestJobsAreBounded(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.configure("limits: {max_background_jobs: 2, max_timeout: 3s, call_timeout: 3s}\nsecurity: {session_timeout: 1s}")
		c := f.connect(&mcp.CommandTransport{Command: f.command("serve")}, nil, nil, "")
		jobs := []string{c.background("sleep 300"), c.bash("sleep 300 &").JobID}
		c.raw("run_bash", `{"command":"true","background":true}`).want(t, 1, "limits.max_background_jobs")
		if result := c.bash("exec -a third sleep 300 &"); result.Status != supervisor.StatusSuccess || result.JobID != "" || f.isRunning("third") {
			t.Errorf("%+v", result)
		}
		// They outlast the session's idle time, and not their own lifetime.
		eventually(t, "the jobs' end", func() bool { return !f.isRunning("sleep") })
		for _, job := range jobs {
			if page := c.finished(job); !page.TimedOut {
				t.Errorf("%+v", page)
			}
		}
		c.background("true")
	})
}

func TestJobsAreForgottenInTheOrderOfTheirEnds(t *testing.T) {
	t.Parallel()
	c := newFixture(t, self()).serve()
	long, first := c.background("head -n 1"), c.background("true")
	c.finished(first)
	for range 16 {
		c.finished(c.background("true"))
	}
	c.send(long, "built\n")
	c.finished(long)
	c.background("true")
	c.await(long, "built\n")
	c.raw("job_output", `{"job_id":%q}`, first).want(t, 1)
}

func TestJobInputKeepsToTheClasses(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	f.configure("commands: {unlisted: allow, system: [uname], approve: [system]}")
	c := f.serve()
	shell := c.background("bash")
	c.send(shell, "echo typed\n")
	f.approveIn(c.raw("job_input", `{"job_id":%q,"text":"uname\n"}`, shell).want(t, 1, "system commands need approval"))
	c.send(shell, "uname\n")
	c.await(shell, "typed\nLinux\n")
}

func TestJobInputIsVetted(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	c := f.serve()
	shell, reader := c.background("bash"), c.background("cat")
	const risky = "git reset --hard\n"
	c.raw("job_input", `{"job_id":%q,"text":%q}`, shell, risky).want(t, 1, "GIT.RESET_HARD", "cordon approvals approve")
	c.send(reader, risky)
	c.send(shell, "for i in 1 2; do\n")
	c.send(shell, "echo $i; done\n")
	c.await(shell, "1\n2\n")
}

func TestForegroundCallsReportProgress(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	var seen atomic.Int32
	c := f.serveTo(&mcp.ClientOptions{ProgressNotificationHandler: func(_ context.Context, request *mcp.ProgressNotificationClientRequest) {
		if request.Params.ProgressToken == "mine" && seen.Add(1) == 2 {
			f.write("ws/seen", "")
		}
	}})
	params := &mcp.CallToolParams{Name: "run_bash", Arguments: arguments{Command: "until [ -e seen ]; do sleep 0.05; done"}}
	params.SetProgressToken("mine")
	if result, err := c.CallTool(context.Background(), params); err != nil || result.IsError {
		t.Errorf("%+v, %v", result, err)
	}
}

func TestScenario12LoopbackBelongsToTheSession(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		c := f.serve()
		for _, session := range []string{"", "other"} {
			result := c.run("run_bash", arguments{SessionID: session, Command: `probe listen tcp 127.0.0.1:80 /tmp/tcp & echo $! > /tmp/pid
				probe listen unix sock` + session + ` /tmp/unix & until [ -e /tmp/tcp -a -e /tmp/unix ]; do sleep 0.02; done`})
			if result.JobID == "" {
				t.Fatalf("%+v", result)
			}
		}
		// A later call reaches, inspects and ends the server, as a later command of one shell would.
		got := c.output(`probe connect tcp 127.0.0.1:80 , connect unix sock; pid=$(cat /tmp/pid); readlink /proc/$pid/cwd
			kill $pid; while kill -0 $pid 2>&-; do sleep 0.02; done; probe connect tcp 127.0.0.1:80`)
		if got != "ok\nok\n"+f.workspace+"\nECONNREFUSED\n" {
			t.Errorf("got %q", got)
		}
		if got := c.run("run_bash", arguments{SessionID: "other", Command: "probe connect tcp 127.0.0.1:80"}).Stdout; got != "ok\n" {
			t.Errorf("the other session's server: %q", got)
		}
	})
}

func TestScenario13TimeoutKillsAllAndOnlyTheJob(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		c := f.serve()
		other := c.background("cat")
		result := c.run("run_bash", arguments{Command: "{ " + stubborn + "sleep 300; } | cat", Timeout: 3})
		if !result.TimedOut || result.Stdout != "partial\n" || result.JobID != "" {
			t.Errorf("%+v", result)
		}
		eventually(t, "the child's end", func() bool { return !f.isRunning("stubborn") })
		c.send(other, "alive\n")
		c.await(other, "alive")
	})
}

func TestScenario14ExitEndsTheCall(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.cordon("run", "-c", "sleep 300 & echo ok").want(t, 0, "ok\n", "have been ended")
		c := f.serve()
		result := c.run("run_bash", arguments{Command: "(until [ -e go ]; do sleep 0.05; done; echo later) & echo ok", Timeout: 2})
		if hinted(t, result, result.JobID, "job_kill"); result.Status != supervisor.StatusSuccess || result.Stdout != "ok\n" {
			t.Fatalf("%+v", result)
		}
		// The call's timeout is not the job's.
		if page := c.page(result.JobID, 3, 2.5); page.Status != supervisor.StatusRunning {
			t.Errorf("%+v", page)
		}
		f.write("ws/go", "")
		if page := c.finished(result.JobID); page.Output != "ok\nlater\n" || page.Status != supervisor.StatusSuccess {
			t.Errorf("%+v", page)
		}
	})
}

func TestScenario16OutputIsBoundedAndPaged(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		c := f.serve()
		peak := func() int {
			status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.server.Process.Pid))
			check(t, err)
			kib, _ := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
			return kib << 10
		}
		c.output("true")
		before := peak()
		const size = 100_000_000
		result := c.bash(fmt.Sprintf("echo first; yes 123456789 | head -c %d; echo error: last", size-18))
		if !strings.HasPrefix(result.Stdout, "first\n") || !strings.HasSuffix(result.Stdout, "error: last\n") || result.StdoutBytes != size || len(result.Stdout) > 40<<10 {
			t.Fatalf("%d bytes of %d", len(result.Stdout), result.StdoutBytes)
		}
		if grown := peak() - before; grown > size/5 {
			t.Errorf("cordon grew by %d bytes", grown)
		}
		if page := c.page(result.JobID, 20_000_006, 0); page.Offset != 20_000_006 || !strings.HasPrefix(page.Output, "123456789\n") || page.OutputBytes != size {
			t.Errorf("the middle: %.200v", page)
		}
		if page := c.page(result.JobID, size/2, 0); page.Offset != size-32<<20 || !strings.Contains(page.Hints[0], "output.spool_size") {
			t.Errorf("past the cap: %.200v", page)
		}

		// Pages end between characters.
		result = c.bash("yes '€' | head -n 20000 | tr -d '\\n'")
		if got := c.finished(result.JobID).Output; got != strings.Repeat("€", 20000) {
			t.Errorf("%d bytes", len(got))
		}
	})
}

func TestScenario10TerminalOfAJob(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		c := f.serve()
		if result := c.bash("read answer </dev/tty"); result.ExitCode != 1 || !strings.Contains(result.Stderr, "No such device") {
			t.Errorf("with no terminal: %+v", result)
		}
		if result := c.run("run_bash", arguments{Command: "tty; stty size; cat; echo end >&2", PTY: true}); result.Stdout != "/dev/pts/0\r\n24 80\r\nend\r\n" {
			t.Errorf("%+v", result)
		}
		job := c.launch(arguments{Command: `read -sp 'Password: ' p </dev/tty; echo "${#p} $(stty size)"; exec sleep 300`, PTY: true})
		c.await(job, "Password: ")
		c.raw("job_input", `{"job_id":%q,"text":"secret\n","rows":50,"columns":132}`, job).want(t, 0)
		c.await(job, "Password: 6 50 132")
		// There is no shell to continue it, so Ctrl-Z must not leave it stopped.
		c.send(job, "\x1a")
		c.send(job, "\x03")
		if page := c.finished(job); page.Signal != "SIGINT" {
			t.Errorf("%+v", page)
		}
	})
}
