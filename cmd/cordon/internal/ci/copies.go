package ci

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/policy"
)

const (
	// maxFileBytes bounds what a step can make the runner hold in memory.
	maxFileBytes = 1 << 20
	// maxVariableBytes is the kernel's limit on NAME=VALUE. With a longer variable, execve(2) would fail with E2BIG
	// in every later step, including those that clean up.
	maxVariableBytes = 128<<10 - 1
	// maxNamed bounds the names in one note.
	maxNamed = 100
)

// A runnerFile is one that GitHub's runner reads after each step.
type runnerFile struct {
	variable string
	// filter returns the part of a step's text that the runner may have, and notes on the rest.
	filter func(text string, r *rules) (kept string, notes []string, err error)
}

const summaryVariable = "GITHUB_STEP_SUMMARY"

var runnerFiles = []runnerFile{
	{"GITHUB_OUTPUT", filterValues},
	{"GITHUB_STATE", filterValues},
	{"GITHUB_ENV", filterVariables},
	{"GITHUB_PATH", filterPath},
	{summaryVariable, filterSummary},
	{"GITHUB_ARTIFACTS", filterArtifacts},
}

// A privateCopy is the file that a step gets in place of a runner's file. The runner's stays open, so that its path is
// not looked up after the step has had a chance to change it.
type privateCopy struct {
	runnerFile
	real, private *os.File
}

// makeCopies creates the step's files, adds their mounts to opts, and names them in changed.
func (s *Step) makeCopies(opts *policy.Options, changed map[string]string) error {
	for _, file := range runnerFiles {
		path := os.Getenv(file.variable)
		if path == "" {
			continue
		}
		real, err := openFile(path, unix.O_RDWR|unix.O_APPEND|unix.O_CREAT|unix.O_NONBLOCK, s.Policy)
		if err != nil {
			return fmt.Errorf("%s: %w", file.variable, err)
		}
		private, err := s.createFile(file.variable, opts, changed)
		if err != nil {
			return errors.Join(fmt.Errorf("%s: %w", file.variable, err), real.Close())
		}
		s.copies = append(s.copies, privateCopy{file, real, private})
		if s.Policy.CanWrite(real.Name()) {
			opts.ReadOnly = append(slices.Clip(opts.ReadOnly), real.Name())
		}
	}
	const listVariable = "GITHUB_ARTIFACTS_LIST"
	if err := s.giveCopy(listVariable, opts, changed); err != nil {
		return fmt.Errorf("%s: %w", listVariable, err)
	}
	return nil
}

// giveCopy gives the step a copy of a file that the runner has written for it, if the variable names one.
func (s *Step) giveCopy(variable string, opts *policy.Options, changed map[string]string) error {
	if os.Getenv(variable) == "" {
		return nil
	}
	real, err := openFile(os.Getenv(variable), unix.O_RDONLY|unix.O_NONBLOCK, s.Policy)
	if err != nil {
		return err
	}
	defer real.Close()
	private, err := s.createFile(variable, opts, changed)
	if err != nil {
		return err
	}
	_, err = io.Copy(private, real)
	return errors.Join(err, private.Close())
}

// createFile makes an empty file for a variable to name. A job's session has the directory mounted for all its steps.
// A sandbox of the step's own gets the file alone.
func (s *Step) createFile(variable string, opts *policy.Options, changed map[string]string) (_ *os.File, err error) {
	if s.files == nil {
		s.private, err = newPrivateDir(s.Policy)
		if err != nil {
			return nil, err
		}
		s.files, err = os.OpenRoot(s.private.path)
		if err != nil {
			return nil, err
		}
	}
	name := strings.ToLower(variable + "-" + rand.Text())
	f, err := s.files.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	s.created, changed[variable] = append(s.created, name), f.Name()
	if s.private != nil {
		opts.Writable = append(slices.Clip(opts.Writable), f.Name())
	}
	return f, nil
}

func (s *Step) removeCopies() (err error) {
	for _, c := range s.copies {
		err = errors.Join(err, c.real.Close(), c.private.Close())
	}
	for _, name := range s.created {
		// What the step has put in a file's place goes with the job's directory.
		_ = s.files.Remove(name)
	}
	if s.files != nil {
		err = errors.Join(err, s.files.Close())
	}
	if s.private != nil {
		err = errors.Join(err, s.private.remove())
	}
	s.copies, s.created, s.files, s.private = nil, nil, nil, nil
	return err
}

// read returns up to one byte more than the limit of what the step left under the copy's name in dir. The step may have
// replaced the file, as sed -i does. If it has removed it, there is nothing to read, as for the runner.
func (c privateCopy) read(dir *os.Root) ([]byte, error) {
	name := filepath.Base(c.private.Name())
	named, err := dir.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	f := c.private
	if held, err := f.Stat(); err != nil || !os.SameFile(held, named) {
		if !named.Mode().IsRegular() {
			return nil, errors.New("the step put something other than a regular file in its place")
		}
		// If the name is swapped once more, dir still keeps the lookup among the job's own files.
		f, err = dir.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
		if err != nil {
			return nil, err
		}
		defer f.Close()
	}
	// Reading at an offset fails on a FIFO, where a plain read could wait.
	return io.ReadAll(io.NewSectionReader(f, 0, maxFileBytes+1))
}

// passOn appends to the runner's file what the filter keeps of the private copy.
func (c privateCopy) passOn(dir *os.Root, r *rules) (notes []string, err error) {
	data, err := c.read(dir)
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileBytes {
		const tooLong = "the step wrote more than the limit of 1 MiB, so none of it was passed on"
		if c.variable == summaryVariable {
			// The runner too only logs this.
			return []string{tooLong}, nil
		}
		return nil, errors.New(tooLong)
	}
	kept, notes, err := c.filter(decode(data), r)
	if kept == "" {
		return notes, err
	}
	return notes, errors.Join(err, appendLines(c.real, kept))
}

// appendLines writes text to f, starting on a new line. If cordon is only a part of the runner's step, an earlier
// command may have left a line unfinished, and the first entry must not become a part of that line.
func appendLines(f *os.File, text string) error {
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if info.Size() > 0 {
		var last [1]byte
		if _, err := f.ReadAt(last[:], info.Size()-1); err != nil {
			return err
		}
		if last[0] != '\n' {
			text = "\n" + text
		}
	}
	_, err = f.WriteString(text)
	return err
}
