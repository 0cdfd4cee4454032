package jobs

import (
	"context"
	"unicode/utf8"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/output"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
)

// A Page is a part of a job's output, with the job's state.
type Page struct {
	State
	Data []byte
	// Offset is where Data starts. That is later than was asked if the spool has dropped that part.
	Offset int64
}

// Read returns up to output.max_size bytes from an offset, which if negative counts from the
// end. While the job runs and there is nothing at the offset, it waits until ctx ends.
func (j *Job) Read(ctx context.Context, offset int64, config policy.Output) Page {
	if size, _ := j.Output.Size(); offset < 0 {
		offset = max(size+offset, 0)
	}
	for {
		_, grown := j.Output.Size()
		page := j.page(offset, config)
		if page.Offset+int64(len(page.Data)) > offset || page.Status != result.Running || ctx.Err() != nil {
			return page
		}
		select {
		case <-grown:
		case <-j.done:
		case <-ctx.Done():
		}
	}
}

func (j *Job) page(offset int64, config policy.Output) Page {
	// The state is read first. If it says that the job has ended, no output can come after this page's.
	page := Page{State: j.State()}
	var err error
	page.Data, page.Offset, err = j.Output.Read(offset, max(int64(config.MaxSize), utf8.UTFMax))
	page.OutputBytes, _ = j.Output.Size()

	// Half a character at the end is left to the next page, if there will be one.
	whole := output.TrimPartialRune(page.Data)
	isLast := page.Offset+int64(len(page.Data)) == page.OutputBytes
	if isLast && page.Status == result.Running || !isLast && len(whole) > 0 {
		page.Data = whole
	}

	j.mu.Lock()
	explain := j.explain
	j.mu.Unlock()
	if page.Status == result.Running && explain != nil {
		page.Hints = explain()
	}
	if err != nil {
		page.Note("The output from here on could not be kept: %v.", err)
	} else if page.Offset > offset {
		page.Note("%d bytes were skipped. A job keeps %v, from its start and its end (output.spool_size).",
			page.Offset-offset, config.SpoolSize)
	}
	return page
}
