package mcpserver

import (
	"context"
	"fmt"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/sandbox/supervisor"
)

type namedJob struct {
	JobID string `json:"job_id" jsonschema:"From the result that started it."`
	inSession
}

type jobOutputInput struct {
	namedJob
	Offset int64   `json:"offset,omitempty" jsonschema:"The byte to start at: the last page's next_offset. A negative one counts from the end. Default: 0."`
	Wait   float64 `json:"wait,omitempty" jsonschema:"Seconds to wait for more output, or for the job's end."`
}

type jobInputInput struct {
	namedJob
	Text    string `json:"text,omitempty" jsonschema:"Sent as it is, so end a line with a newline. On a terminal, \\u0003 is Ctrl-C."`
	Close   bool   `json:"close,omitempty" jsonschema:"End the input after the text."`
	Rows    uint16 `json:"rows,omitempty" jsonschema:"With columns, resizes the job's terminal."`
	Columns uint16 `json:"columns,omitempty" jsonschema:"With rows, resizes the job's terminal."`
}

type jobList struct {
	Jobs []supervisor.JobState `json:"jobs"`
}

type fed struct {
	JobID string `json:"job_id"`
	Bytes int    `json:"bytes_written"`
}

func (s *Server) addJobTools() {
	addTool(s, &mcp.Tool{
		Name: "list_jobs", Annotations: readOnly(),
		Description: "List the session's jobs: background commands, processes that a command left " +
			"running, and commands whose output was cut.",
	}, func(ctx context.Context, caller supervisor.Caller, in inSession) (reply[jobList], error) {
		jobs, err := in.session(caller).Jobs(ctx)
		return reply[jobList]{value: jobList{jobs}}, err
	})

	addTool(s, &mcp.Tool{
		Name: "job_output", Annotations: readOnly(),
		Description: "Return a job's status and a page of its output, stdout and stderr together. There " +
			"is more while next_offset is below output_bytes.",
	}, func(ctx context.Context, caller supervisor.Caller, in jobOutputInput) (reply[supervisor.JobPage], error) {
		// Any longer, and the client may have given up.
		const longestWait = 50 * time.Second
		page, err := in.session(caller).JobOutput(ctx, in.JobID, in.Offset, min(seconds(in.Wait), longestWait))
		return reply[supervisor.JobPage]{value: page}, err
	})

	addTool(s, &mcp.Tool{
		Name: "job_input", Annotations: changes(true),
		Description: "Write to the standard input or the terminal of a background job.",
	}, func(ctx context.Context, caller supervisor.Caller, in jobInputInput) (reply[fed], error) {
		result := in.session(caller).FeedJob(ctx, in.JobID, supervisor.JobInput{
			Text: in.Text, Close: in.Close, Size: supervisor.WindowSize{Rows: in.Rows, Columns: in.Columns},
		})
		return reply[fed]{value: fed{in.JobID, len(in.Text)}, from: result}, failure(result)
	})

	addTool(s, &mcp.Tool{
		Name: "job_kill", Annotations: changes(true),
		Description: "End a job with all its processes. Its output can still be read.",
	}, func(ctx context.Context, caller supervisor.Caller, in namedJob) (reply[supervisor.JobState], error) {
		state, err := in.session(caller).KillJob(ctx, in.JobID)
		return reply[supervisor.JobState]{value: state}, err
	})
}

// reportProgress tells a client that asked for it that its call is alive, until stop returns.
func reportProgress(ctx context.Context, request *mcp.CallToolRequest) (stop func()) {
	token := request.Params.GetProgressToken()
	if token == nil {
		return func() {}
	}
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		ticker := time.NewTicker(time.Second)
		defer ticker.Stop()
		for elapsed := 1; ; elapsed++ {
			select {
			case <-stopping:
				return
			case <-ticker.C:
				// A client that cannot be told will not get the result either.
				_ = request.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{
					ProgressToken: token, Progress: float64(elapsed), Message: fmt.Sprintf("running for %d s", elapsed),
				})
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}
