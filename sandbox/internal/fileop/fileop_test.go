package fileop

import (
	"errors"
	"os"
	"reflect"
	"strings"
	"syscall"
	"testing"
)

func TestAnswer(t *testing.T) {
	t.Chdir(t.TempDir())
	err := errors.Join(
		os.MkdirAll("dir/sub", 0o755), os.WriteFile("dir/file", []byte("a\nb\nc"), 0o644),
		os.Symlink("target", "dangling"), os.Symlink("loop", "loop"), os.Symlink("..", "dir/sub/up"),
	)
	if err != nil {
		t.Fatal(err)
	}
	// Each row sees what the rows before it have written.
	for _, test := range []struct {
		request Request
		want    Response
	}{
		{Request{Op: Read, Path: "dir/file", FirstLine: 2, LastLine: 9}, Response{Text: "2. b\n3. c"}},
		{Request{Op: Read, Path: "dir", FirstLine: 1, LastLine: 1}, Response{Error: "not a regular file"}},
		{Request{Op: Write, Path: "dir/file"}, Response{Error: "it exists, and overwrite is off"}},
		{Request{Op: Write, Path: "dangling", Content: []byte("new")}, Response{}},
		{Request{Op: Read, Path: "target", FirstLine: 1, LastLine: 1}, Response{Text: "1. new"}},
		{Request{Op: Write, Path: "loop"}, Response{Error: "too many levels of symbolic links", Errno: syscall.ELOOP}},
		{Request{Op: List, Path: "dir", Depth: 9}, Response{Paths: []string{".", "file", "sub", "sub/up"}}},
		{Request{Op: List, Path: "missing", Depth: 1}, Response{}},
		{Request{Op: List, Path: "dir/file/x", Depth: 1}, Response{}},
		// A path that cannot be examined is not reported as missing.
		{
			Request{Op: List, Path: strings.Repeat("x", 300), Depth: 1},
			Response{Error: "file name too long", Errno: syscall.ENAMETOOLONG},
		},
		{Request{Op: "other"}, Response{Error: `unknown operation "other"`}},
	} {
		if got := answer(test.request, nil, nil); !reflect.DeepEqual(got, test.want) {
			t.Errorf("%+v: got %+v", test.request, got)
		}
	}
}
