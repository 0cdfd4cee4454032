package mcpserver

import (
	"context"
	"fmt"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/sandbox/supervisor"
)

type namedJob struct {
	JobID string `json:"job_id" jsonschema:"From a result."`
	inSession
}

type jobOutputInput struct {
	namedJob
	Offset int64   `json:"offset,omitempty" jsonschema:"In bytes. Negative counts from the end."`
	Wait   float64 `json:"wait,omitempty" jsonschema:"Seconds to wait for output or the end."`
}

type jobInputInput struct {
	namedJob
	Text    string `json:"text,omitempty" jsonschema:"Sent as is. On a pty, \\u0003 is Ctrl-C."`
	Close   bool   `json:"close,omitempty" jsonschema:"End the input."`
	Rows    uint16 `json:"rows,omitempty" jsonschema:"New height."`
	Columns uint16 `json:"columns,omitempty" jsonschema:"New width."`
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
		Description: "List background commands, leftover processes and cut outputs.",
	}, func(ctx context.Context, caller supervisor.Caller, in inSession) (reply[jobList], error) {
		jobs, err := in.session(caller).Jobs(ctx)
		return reply[jobList]{value: jobList{jobs}}, err
	})

	addTool(s, &mcp.Tool{
		Name: "job_output", Annotations: readOnly(), Meta: largeResults(),
		Description: "Get a job's status and a page of output. There is more while next_offset < output_bytes.",
	}, func(ctx context.Context, caller supervisor.Caller, in jobOutputInput) (reply[supervisor.JobPage], error) {
		// Any longer, and the client may have given up.
		const longestWait = 50 * time.Second
		page, err := in.session(caller).JobOutput(ctx, in.JobID, in.Offset, min(seconds(in.Wait), longestWait))
		return reply[supervisor.JobPage]{value: page}, err
	})

	addTool(s, &mcp.Tool{
		Name: "job_input", Annotations: changes(true),
		Description: "Write to a background job's input, or resize its terminal.",
	}, func(ctx context.Context, caller supervisor.Caller, in jobInputInput) (reply[fed], error) {
		result := in.session(caller).FeedJob(ctx, in.JobID, supervisor.JobInput{
			Text: in.Text, Close: in.Close, Size: supervisor.WindowSize{Rows: in.Rows, Columns: in.Columns},
		})
		return reply[fed]{value: fed{in.JobID, len(in.Text)}, from: result}, failure(result)
	})

	addTool(s, &mcp.Tool{
		Name: "job_kill", Annotations: changes(true),
		Description: "End a job with all its processes.",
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
