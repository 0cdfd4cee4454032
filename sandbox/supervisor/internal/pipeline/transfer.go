package pipeline

import (
	"bytes"
	"context"
	"io"

	"github.com/cordon/cordon/sandbox/internal/fileop"
	"github.com/cordon/cordon/sandbox/supervisor/internal/output"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
)

// Download is File for a fileop.Download, whose content goes to w. A write to w may still be in progress when Download
// returns, if ctx has ended.
func (p *Pipeline) Download(ctx context.Context, call Call, path string, w io.Writer) (fileop.Response, result.Result) {
	op := &fileOperation{pipeline: p, file: fileop.Request{Op: fileop.Download, Path: path}, download: w}
	res := p.performFile(ctx, call, op)
	return op.response, res
}

// Upload is File for a fileop.Upload of what content holds. If reading that fails, the file stays as it was. Upload
// returns only when it has stopped reading.
func (p *Pipeline) Upload(
	ctx context.Context, call Call, path string, content io.Reader,
) (fileop.Response, result.Result) {
	reader, writer := io.Pipe()
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		// After an error the stream lacks its last chunk, and the job reports that.
		_ = fileop.EncodeUpload(writer, content)
		writer.Close()
	}()
	op := &fileOperation{pipeline: p, file: fileop.Request{Op: fileop.Upload, Path: path}, upload: reader}
	// A job that was ended would leave its temporary file behind. One whose input breaks off removes it.
	res := p.performFile(context.WithoutCancel(ctx), call, op)
	reader.Close()
	<-copied
	return op.response, res
}

// runAsJob runs the operation as an ordinary job, whose streams carry any content. It returns the response.
func (op *fileOperation) runAsJob(ctx, setup context.Context, r *request, prog program) (*execution, []byte) {
	response := output.NewCapture(maxFileResponse)
	streams := Stdio{Stdin: bytes.NewReader(encodeFileRequest(op.file)), Stdout: response}
	if op.upload != nil {
		streams.Stdin = io.MultiReader(streams.Stdin, op.upload)
	}
	if op.download != nil {
		streams.Stdout, streams.Stderr = op.download, response
	}
	e := op.pipeline.execute(ctx, setup, r, Command{Stdio: streams, KillOrphans: true}, prog)
	text, _, _ := response.Text()
	return e, []byte(text)
}
