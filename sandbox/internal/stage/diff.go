package stage

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

// maxText bounds the memory that one file's diff takes. A larger file is only named.
const maxText = 8 << 20

// Diff writes a patch of the changes at and beneath the absolute paths, or of all changes, which `git apply` accepts
// in the workspace. A change that a patch cannot or must not hold is named on a line that starts with "#", which git
// skips. Contents are written as they are, control characters included.
func (s *Set) Diff(w io.Writer, rules Rules, paths ...string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	trees, err := s.scanLayers(exact, rules)
	if err == nil {
		err = choose(trees, paths)
	}
	if err != nil {
		return err
	}
	d := differ{out: bufio.NewWriter(w), workspace: string(s.manifest.Workspace), masked: rules.Masked}
	for _, t := range trees {
		if err := d.writeTree(t); err != nil {
			return err
		}
	}
	return d.out.Flush()
}

type differ struct {
	// out keeps its first error for Flush, so the results of single writes are not checked.
	out       *bufio.Writer
	workspace string
	masked    func(string) bool
}

// A blob is one side of a file, as git sees it. An absent file has mode 0.
type blob struct {
	mode uint32
	data []byte
}

func (b blob) lines() []string { return slices.Collect(strings.Lines(string(b.data))) }

func (d differ) writeTree(t tree) error {
	upper, host, err := t.sides()
	if err != nil {
		return err
	}
	defer upper.close()
	defer host.close()
	t.changes(t.root, func(n *node, c Change) {
		if err == nil && n.chosen {
			err = d.writeChange(n, c, upper, host)
		}
	})
	for _, o := range t.omissions(t.root, nil) {
		fmt.Fprintf(d.out, "# left out (%s): %s\n", o.Reason, quote(d.relative(o.Path)))
	}
	return err
}

func (d differ) relative(path string) string {
	if relative, err := filepath.Rel(d.workspace, path); err == nil {
		return relative
	}
	return path
}

func (d differ) isMasked(path string) bool {
	for ; d.masked != nil && path != "/"; path = filepath.Dir(path) {
		if d.masked(path) {
			return true
		}
	}
	return false
}

func (d differ) writeChange(n *node, c Change, upper, host *dir) (err error) {
	name := d.relative(c.Path)
	var before, after blob
	var why string
	switch {
	case c.Dir:
		why = "directory"
	// The staged side is hidden too, since it may be a copy of the host's file with one line added.
	case d.isMasked(c.Path):
		why = "masked"
	// One such path would make git refuse the whole patch.
	case slices.Contains(strings.Split(strings.ToLower(name), "/"), ".git"):
		why = "git's own"
	case c.Kind != Added:
		before, why, err = readBlob(host, n.path, n.host)
	}
	if why == "" && err == nil && c.Kind != Deleted {
		after, why, err = readBlob(upper, n.path, n.staged)
	}
	if why == "" && before.mode == after.mode && bytes.Equal(before.data, after.data) {
		why = fmt.Sprintf("mode %04o", n.staged.bits())
	}
	switch {
	case err != nil:
		return fmt.Errorf("%q: %w", c.Path, err)
	case why != "":
		fmt.Fprintf(d.out, "# %s (%s): %s\n", c.Kind, why, quote(name))
	case c.Kind == Changed && n.host.kind() != n.staged.kind():
		d.writePatch(name, before, blob{})
		d.writePatch(name, blob{}, after)
	default:
		d.writePatch(name, before, after)
	}
	// An empty write returns the first error of d.out, so that the work ends when the reader has gone.
	_, err = d.out.Write(nil)
	return err
}

// readBlob reads one side of a file. If the file has no place in a patch, why gives the reason.
func readBlob(side *dir, path string, s stamp) (b blob, why string, err error) {
	if !s.is(unix.S_IFREG) && !s.is(unix.S_IFLNK) {
		return b, "special file", nil
	}
	err = side.at(path, func(parent *dir, name string) (err error) {
		if s.is(unix.S_IFLNK) {
			target, err := parent.readlink(name)
			b = blob{unix.S_IFLNK, []byte(target)}
			return err
		}
		b.mode = unix.S_IFREG | 0o644
		if s.Mode&0o100 != 0 {
			b.mode |= 0o111
		}
		b.data, err = parent.readFile(name, maxText)
		return err
	})
	switch {
	case errors.Is(err, errTooLarge):
		return b, "too large", nil
	case errors.Is(err, unix.EACCES) || errors.Is(err, unix.EXDEV) || gone(err):
		return b, reasonUnreadable, nil
	case bytes.IndexByte(b.data, 0) >= 0:
		return b, "binary", err
	}
	return b, "", err
}

// Patch returns the patch of one file, in the format of Diff. It takes any content for text.
func Patch(name string, before, after hostfs.Content) string {
	blobOf := func(c hostfs.Content) blob {
		b := blob{data: c.Data, mode: c.Mode & unix.S_IFMT}
		switch {
		case b.mode == unix.S_IFREG && c.Mode&unix.S_IXUSR != 0:
			b.mode |= 0o755
		case b.mode == unix.S_IFREG:
			b.mode |= 0o644
		}
		return b
	}
	var text strings.Builder
	d := differ{out: bufio.NewWriter(&text)}
	d.writePatch(name, blobOf(before), blobOf(after))
	_ = d.out.Flush() // A strings.Builder has no errors.
	return text.String()
}

func (d differ) writePatch(name string, before, after blob) {
	from, to := quote("a/"+name), quote("b/"+name)
	fmt.Fprintf(d.out, "diff --git %s %s\n", from, to)
	switch {
	case before.mode == 0:
		from = "/dev/null"
		fmt.Fprintf(d.out, "new file mode %o\n", after.mode)
	case after.mode == 0:
		to = "/dev/null"
		fmt.Fprintf(d.out, "deleted file mode %o\n", before.mode)
	case before.mode != after.mode:
		fmt.Fprintf(d.out, "old mode %o\nnew mode %o\n", before.mode, after.mode)
	}
	if !bytes.Equal(before.data, after.data) {
		fmt.Fprintf(d.out, "--- %s\n+++ %s\n", from, to)
		writeHunks(d.out, before.lines(), after.lines())
	}
}

// quote quotes a name as git does, so that no name can pass for a line of the patch.
func quote(name string) string {
	var quoted strings.Builder
	for _, c := range []byte(name) {
		switch {
		case c == '"' || c == '\\':
			quoted.Write([]byte{'\\', c})
		case c < ' ' || c > '~':
			fmt.Fprintf(&quoted, `\%03o`, c)
		default:
			quoted.WriteByte(c)
		}
	}
	if quoted.Len() == len(name) && !strings.Contains(name, " ") {
		return name
	}
	return `"` + quoted.String() + `"`
}
