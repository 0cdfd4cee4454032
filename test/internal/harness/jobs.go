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

func (c *Client) Background(script string) string {
	c.T.Helper()
	return c.Launch(Arguments{Command: script})
}

func (c *Client) Page(job string, offset int64, wait float64) supervisor.JobPage {
	c.T.Helper()
	return Decode[supervisor.JobPage](c.T, c.CallJSON("job_output", `{"job_id":%q,"offset":%d,"wait":%g}`, job, offset, wait).Want(c.T, 0).Stdout)
}

// Follow reads a job's output from the start until done says so, and returns the last page with all of it.
func (c *Client) Follow(job string, done func(supervisor.JobPage) bool) (page supervisor.JobPage) {
	c.T.Helper()
	for deadline := time.Now().Add(Timeout); ; {
		before := page.Output
		page = c.Page(job, page.NextOffset, 5)
		if page.Output = before + page.Output; done(page) {
			return page
		}
		if time.Now().After(deadline) || page.Status != supervisor.StatusRunning && page.NextOffset == page.OutputBytes {
			c.T.Fatalf("gave up on %+v", page)
		}
	}
}

func (c *Client) Await(job, text string) {
	c.T.Helper()
	c.Follow(job, func(page supervisor.JobPage) bool { return strings.Contains(page.Output, text) })
}

func (c *Client) Finished(job string) supervisor.JobPage {
	c.T.Helper()
	return c.Follow(job, func(page supervisor.JobPage) bool {
		return page.Status != supervisor.StatusRunning && page.NextOffset == page.OutputBytes
	})
}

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
