// Package fileop reads, writes and lists files on behalf of the file tools.
//
// It runs as a job inside the sandbox, so it sees exactly what a command sees,
// and the supervisor follows no link that a command made.
package fileop

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// Argument is the command-line argument that selects Main.
	Argument = "cordon-file-tool"
	// MaxText bounds the text of one read, and MaxEntries one listing.
	MaxText, MaxEntries = 256 << 10, 5000
)

// An Op is what a Request asks for. Each is named after its tool.
type Op string

// The operations.
const (
	Read  Op = "read_file"
	Write Op = "write_file"
	List  Op = "list_workspace"
)

// A Request arrives as JSON on standard input.
type Request struct {
	Op   Op
	Path string

	FirstLine, LastLine int
	Content             []byte
	Overwrite           bool
	Depth               int
}

// A Response leaves as JSON on standard output.
type Response struct {
	Error string
	// Text holds numbered lines. Paths are relative to the listed folder.
	Text  string
	Paths []string
	// Cut says that MaxText or MaxEntries was reached.
	Cut bool
}

// Main answers one request and does not return.
func Main() {
	var request Request
	var response Response
	err := json.NewDecoder(os.Stdin).Decode(&request)
	if err == nil {
		switch request.Op {
		case Read:
			err = response.read(request)
		case Write:
			err = write(request)
		case List:
			err = response.list(request)
		}
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err // its path may be a draft's
	}
	if err != nil {
		response = Response{Error: err.Error()}
	}
	if json.NewEncoder(os.Stdout).Encode(response) != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

var errNotAFile = errors.New("not a regular file")

func (r *Response) read(request Request) error {
	// Without O_NONBLOCK, opening a FIFO would wait for a writer.
	f, err := os.OpenFile(request.Path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return errNotAFile
	}

	reader := bufio.NewReaderSize(f, 64<<10)
	var text []byte
	for number, atStart := 1, true; number <= request.LastLine && !r.Cut; {
		part, more, err := reader.ReadLine()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if number >= request.FirstLine {
			if atStart && len(text) > 0 {
				text = append(text, '\n')
			}
			if atStart {
				text = append(strconv.AppendInt(text, int64(number), 10), ". "...)
			}
			text = append(text, part...)
			r.Cut = len(text) > MaxText
		}
		if atStart = !more; atStart {
			number++
		}
	}
	r.Text = string(text[:min(len(text), MaxText)])
	return nil
}

// write replaces the file in one step, so that a reader sees the old text or the new.
func write(request Request) error {
	path, err := destination(request.Path)
	if err != nil {
		return err
	}
	old, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		old, err = nil, os.MkdirAll(filepath.Dir(path), 0o777)
	case err != nil:
	case !old.Mode().IsRegular():
		err = errNotAFile
	case !request.Overwrite:
		err = errors.New("it exists, and overwrite is off")
	default:
		// A rename would ignore the file's own mode, which a command's write does not.
		err = unix.Access(path, unix.W_OK)
	}
	if err != nil {
		return err
	}

	draft := filepath.Join(filepath.Dir(path), fmt.Sprintf(".cordon-%x", rand.Uint64()))
	f, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	defer os.Remove(draft)
	if old != nil {
		err = f.Chmod(old.Mode().Perm())
	}
	_, writeErr := f.Write(request.Content)
	if err := errors.Join(err, writeErr, f.Sync(), f.Close()); err != nil {
		return err
	}
	if request.Overwrite {
		return unix.Rename(draft, path)
	}
	return unix.Link(draft, path) // it fails if the file has appeared meanwhile
}

// destination follows a link, a dangling one too, as a command's write would.
func destination(path string) (string, error) {
	const maxLinks = 40
	for range maxLinks {
		target, err := os.Readlink(path)
		if err != nil {
			return path, nil
		}
		if !filepath.IsAbs(target) {
			dir, err := filepath.EvalSymlinks(filepath.Dir(path))
			if err != nil {
				return "", err
			}
			target = filepath.Join(dir, target)
		}
		path = target
	}
	return "", syscall.ELOOP
}

// list goes level by level, so that a cut loses the deepest entries. It enters no link.
func (r *Response) list(request Request) error {
	if info, err := os.Stat(request.Path); errors.Is(err, fs.ErrPermission) {
		return err
	} else if err != nil || !info.IsDir() {
		return nil
	}
	r.Paths = []string{"."}
	level := []string{"."}
	for depth := 0; depth < request.Depth && len(level) > 0 && !r.Cut; depth++ {
		var next []string
		for _, dir := range level {
			entries, err := readSome(filepath.Join(request.Path, dir), MaxEntries+1-len(r.Paths))
			if err != nil && depth == 0 {
				return err
			}
			for _, entry := range entries {
				path := filepath.Join(dir, entry.Name())
				if r.Paths = append(r.Paths, path); entry.IsDir() {
					next = append(next, path)
				}
			}
			if r.Cut = len(r.Paths) > MaxEntries; r.Cut {
				break
			}
		}
		level = next
	}
	slices.Sort(r.Paths[1:])
	return nil
}

func readSome(dir string, most int) ([]fs.DirEntry, error) {
	f, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	entries, err := f.ReadDir(most)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return entries, err
}
