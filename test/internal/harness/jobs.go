package harness

import (
	"strings"
	"time"

	"github.com/cordon/cordon/sandbox/supervisor"
)

// Launch starts a job, and returns its id.
func (c *Client) Launch(in Arguments) string {
	c.T.Helper()
	in.Background = true
	result := c.Run("run_bash", in)
	if result.Status != supervisor.StatusRunning || result.JobID == "" {
		c.T.Fatalf("%+v (%v)", result, result.Error)
	}
	return result.JobID
}

// Background starts a script as a job, and returns the job's id.
func (c *Client) Background(script string) string {
	c.T.Helper()
	return c.Launch(Arguments{Command: script})
}

// Page returns a job's output from offset on. It waits up to wait seconds for some.
func (c *Client) Page(job string, offset int64, wait float64) supervisor.JobPage {
	c.T.Helper()
	return Decode[supervisor.JobPage](c.T,
		c.CallJSON("job_output", `{"job_id":%q,"offset":%d,"wait":%g}`, job, offset, wait).Want(c.T, 0).Stdout)
}

// Follow reads a job's output from the start until done returns true. It returns the last page, with all the output so
// far.
func (c *Client) Follow(job string, done func(supervisor.JobPage) bool) (page supervisor.JobPage) {
	c.T.Helper()
	for deadline := time.Now().Add(Timeout); ; {
		before := page.Output
		page = c.Page(job, page.NextOffset, 5)
		page.Output = before + page.Output
		if done(page) {
			return page
		}
		if time.Now().After(deadline) ||
			page.Status != supervisor.StatusRunning && page.NextOffset == page.OutputBytes {
			c.T.Fatalf("gave up on %+v", page)
		}
	}
}

// Await waits until a job's output contains the text.
func (c *Client) Await(job, text string) {
	c.T.Helper()
	c.Follow(job, func(page supervisor.JobPage) bool { return strings.Contains(page.Output, text) })
}

// Finished waits for a job to end, and returns its last page with all of its output.
func (c *Client) Finished(job string) supervisor.JobPage {
	c.T.Helper()
	return c.Follow(job, func(page supervisor.JobPage) bool {
		return page.Status != supervisor.StatusRunning && page.NextOffset == page.OutputBytes
	})
}

// Send writes to a job's standard input.
func (c *Client) Send(job, text string) {
	c.T.Helper()
	type input struct {
		JobID string `json:"job_id"`
		Text  string `json:"text"`
	}
	if _, failed := Call[input](c, "job_input", input{job, text}); failed {
		c.T.Errorf("%q was refused", text)
	}
}
