package supervisor

import (
	"context"
	"path/filepath"

	"github.com/cordon/cordon/sandbox/internal/fileop"
)

// ReadFile returns the lines first to last, counted from 1, each after its number:
// "7. text". Like the other file methods, it runs in the session's sandbox under
// the same policy as a command, and a relative path starts at the workspace.
func (c Caller) ReadFile(ctx context.Context, path string, first, last int) (string, Result) {
	request := fileop.Request{Op: fileop.Read, Path: path, FirstLine: first, LastLine: last}
	response, _, result := c.pipeline.File(ctx, c.call, request)
	return response.Text, newResult(result)
}

// A FileView is what a file holds: numbered lines, or an image.
type FileView struct {
	Text string
	// Image is the whole file, and ImageType its media type.
	Image     []byte
	ImageType string
}

// ViewFile is ReadFile for a model. It returns a PNG, JPEG, GIF or WebP file whole, and refuses any other binary file.
func (c Caller) ViewFile(ctx context.Context, path string, first, last int) (FileView, Result) {
	request := fileop.Request{Op: fileop.Read, Path: path, FirstLine: first, LastLine: last, Sniff: true}
	response, _, result := c.pipeline.File(ctx, c.call, request)
	return FileView{Text: response.Text, Image: response.Data, ImageType: response.ImageType}, newResult(result)
}

// An Edit replaces text in a file.
type Edit struct {
	// Old must occur in the file exactly once, or with All at least once. Unless Old or New has a carriage return, a
	// newline in them stands for the file's own line ending.
	Old, New string
	All      bool
}

// EditFile changes a text file in one step, as WriteFile does. It returns the absolute path, and the number of
// replacements.
func (c Caller) EditFile(ctx context.Context, path string, edit Edit) (string, int, Result) {
	request := fileop.Request{
		Op: fileop.Edit, Path: path, Old: []byte(edit.Old), Content: []byte(edit.New), All: edit.All,
	}
	response, path, result := c.pipeline.File(ctx, c.call, request)
	return path, response.Replaced, newResult(result)
}

// WriteFile replaces a file in one step, creating its parent directories, and returns its absolute path.
func (c Caller) WriteFile(ctx context.Context, path string, content []byte, overwrite bool) (string, Result) {
	request := fileop.Request{Op: fileop.Write, Path: path, Content: content, Overwrite: overwrite}
	_, path, result := c.pipeline.File(ctx, c.call, request)
	return path, newResult(result)
}

// ListFiles returns a directory and what lies up to depth levels beneath it. A path is
// relative to the workspace if it lies in the workspace, and otherwise absolute.
func (c Caller) ListFiles(ctx context.Context, path string, depth int) ([]string, Result) {
	response, dir, result := c.pipeline.File(ctx, c.call, fileop.Request{Op: fileop.List, Path: path, Depth: depth})
	return convert(response.Paths, func(name string) string {
		path := filepath.Join(dir, name)
		if relative, err := filepath.Rel(result.Cwd, path); err == nil && filepath.IsLocal(relative) {
			return relative
		}
		return path
	}), newResult(result)
}
