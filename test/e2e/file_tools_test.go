package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"image"
	"image/color/palette"
	"image/gif"
	"image/jpeg"
	"image/png"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/test/internal/harness"
)

func editFile(c *harness.Client, path, oldText, newText string) harness.Outcome {
	c.T.Helper()
	return c.CallJSON("edit_file", `{"path": %q, "old_text": %q, "new_text": %q}`, path, oldText, newText)
}

func wantFile(f *harness.Fixture, path, want string) {
	f.T.Helper()
	if got := f.Read(path); got != want {
		f.T.Errorf("%s has %q, want %q", path, got, want)
	}
}

func TestEditFile(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		script := f.WriteProgram("ws/script", "one\r\ntwo\r\ntwo\r\n")
		harness.Check(t, os.Symlink("script", f.Path("ws/link")))
		before, err := os.Open(script)
		harness.Check(t, err)
		defer before.Close()
		c := f.Serve()

		editFile(c, "link", "one\ntwo", "1\n2\ntwo").Want(t, 0, `"replacements":1`)
		editFile(c, "script", "two", "3").Want(t, 1, "occurs 2 times, first in line 3", "replace_all")
		editFile(c, "script", "four", "4").Want(t, 1, "does not occur")
		c.CallJSON("edit_file", `{"path": "script", "old_text": "two", "new_text": "", "replace_all": true}`).
			Want(t, 0, `"replacements":2`)
		wantFile(f, "ws/script", "1\r\n2\r\n\r\n\r\n")
		c.WantOutput("stat -c '%a %F' script link; ls -A | wc -l", "755 regular file\n777 symbolic link\n2\n")
		// A reader that had the file open sees none of the edits, so it cannot have seen half of one.
		if old, err := io.ReadAll(before); string(old) != "one\r\ntwo\r\ntwo\r\n" {
			t.Errorf("an open file has changed to %q (%v)", old, err)
		}

		editFile(c, "missing", "a", "b").Want(t, 1, "no such file")
		editFile(c, ".", "a", "b").Want(t, 1, "not a regular file")
		c.Output(`printf 'a\0' > binary; echo a > fixed; chmod 444 fixed`)
		editFile(c, "binary", "a", "b").Want(t, 1, "binary file")
		editFile(c, "fixed", "a", "b").Want(t, 1, "permission denied")
	})
}

func TestEditFileIsConfinedLikeWriteFile(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	const text = "word\n"
	guarded := []string{"ws/.env", "ws/.mcp.json", "outside/file", "ws/file"}
	for _, path := range guarded {
		f.Write(path, text)
	}
	harness.Check(t, os.Symlink(f.Path("outside/file"), f.Path("ws/link")))

	c := f.Serve()
	// The answer for a masked file does not depend on what it holds.
	editFile(c, ".env", "word", "x").Want(t, 1, "masked")
	editFile(c, ".env", "other", "x").Want(t, 1, "masked")
	editFile(c, ".mcp.json", "word", "x").Want(t, 1, "protected")
	editFile(c, "link", "word", "x").Want(t, 1, "no such file")
	editFile(c, f.Path("outside/file"), "word", "x").Want(t, 1, "outside the whitelist")
	reader := *f
	reader.Env = append(slices.Clip(f.Env), "CORDON_TOKEN="+f.CreateToken("--permissions", "read"))
	editFile(reader.Serve(), "file", "word", "x").
		Want(t, 1, "may not use write")

	staged := f.Serve("--stage")
	editFile(staged, "file", "word", "staged").Want(t, 0, "changes_id")
	staged.WantOutput("cat file", "staged")
	for _, path := range guarded {
		wantFile(f, path, text)
	}
	editFile(c, "file", "word", "x").Want(t, 0)
	wantFile(f, "ws/file", "x\n")
}

func TestReadFileReturnsImages(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	c := f.Serve()
	picture := image.NewPaletted(image.Rect(0, 0, 8, 8), palette.WebSafe)
	var data bytes.Buffer
	for kind, encode := range map[string]func() error{
		"image/jpeg": func() error { return jpeg.Encode(&data, picture, nil) },
		"image/gif":  func() error { return gif.Encode(&data, picture, nil) },
		"image/png":  func() error { return png.Encode(&data, picture) },
	} {
		data.Reset()
		harness.Check(t, encode())
		// The content decides, and not the name.
		f.Write("ws/picture.txt", data.String())
		result, err := c.CallTool(context.Background(),
			&mcp.CallToolParams{Name: "read_file", Arguments: json.RawMessage(`{"path": "picture.txt"}`)})
		harness.Check(t, err)
		got, isImage := result.Content[0].(*mcp.ImageContent)
		if !isImage || got.MIMEType != kind || !bytes.Equal(got.Data, data.Bytes()) {
			t.Errorf("%s: got %+v", kind, result.Content[0])
		}
	}

	data.Reset()
	harness.Check(t, png.Encode(&data, picture))
	f.Write("ws/picture.txt", data.String())
	f.Write("ws/huge", data.String()+strings.Repeat("\x00", 4<<20))
	c.CallJSON("read_file", `{"path": "huge"}`).Want(t, 1, "this image", "larger than the limit")
	c.Output("echo text | gzip > packed")
	c.CallJSON("read_file", `{"path": "packed"}`).Want(t, 1, "packed: it is a binary file (application/x-gzip)")
	f.Write("ws/text.png", "caf\xe9\n")
	c.CallJSON("read_file", `{"path": "text.png"}`).Want(t, 0, "1. caf")

	f.Configure("server: {binary_as_text: true}")
	c = f.Serve()
	c.CallJSON("read_file", `{"path": "picture.txt"}`).Want(t, 0, "1. ", "PNG", "IHDR")
	c.CallJSON("read_file", `{"path": "packed"}`).Want(t, 0, "1. ")
}
