// Package unpack applies an image's layers, one after the other, to one directory.
//
// A layer is hostile input. containerd's archive package writes its entries, once this package has resolved their
// symlinks as if the directory were the root. That is safe only while nothing else writes to the directory. This
// package also decides what is written: files, directories and symlinks that belong to the caller, with no setuid or
// setgid bit and no extended attribute. So the directory can be the lower layer of an overlay, whose whiteouts are
// devices and extended attributes.
package unpack

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/containerd/containerd/v2/pkg/archive"
	securejoin "github.com/cyphar/filepath-securejoin"
	"github.com/docker/go-units"
	"golang.org/x/sys/unix"
)

// nameBytesPerFile is the mean length of a path that is allowed for. A layer's paths are kept in memory until its end.
const nameBytesPerFile = 256

// A Tree is a root directory that is being unpacked.
type Tree struct {
	// Dir is an absolute and clean path.
	Dir string
	// MaxSize and MaxFiles bound the sums over all layers, which include what a later layer deletes.
	MaxSize, MaxFiles int64

	// size counts the bytes of files, and streamed those of the tar streams. A sparse file adds to the first
	// alone, and padding to the second alone.
	size, streamed   int64
	files, nameBytes int64
}

// Size returns the bytes of all the files that were written.
func (t *Tree) Size() int64 { return t.size }

// Apply applies the next layer, which is a tar stream. It reads the stream to its end, so that the caller can check
// its digest.
func (t *Tree) Apply(ctx context.Context, stream io.Reader) error {
	l := &layer{tree: t, written: map[string]bool{}, cleared: map[string]bool{}, dropped: map[string]bool{}}
	stream = &meter{ctx, t, stream}
	_, err := archive.Apply(ctx, t.Dir, stream,
		archive.WithNoSameOwner(), archive.WithFilter(l.sanitize), archive.WithConvertWhiteout(l.place))
	if err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, stream)
	return err
}

func (t *Tree) tooLarge() error {
	return fmt.Errorf("it unpacks to more than %s (images.max_size)", units.BytesSize(float64(t.MaxSize)))
}

// count charges one file, whose path in the image has the given length.
func (t *Tree) count(nameLength int) error {
	t.files++
	t.nameBytes += int64(nameLength)
	if t.files > t.MaxFiles {
		return fmt.Errorf("it has more than %d files (images.max_files)", t.MaxFiles)
	}
	if (t.nameBytes-unix.PathMax)/nameBytesPerFile > t.MaxFiles {
		return fmt.Errorf("its paths are too long in all for a limit of %d files (images.max_files)", t.MaxFiles)
	}
	return nil
}

// resolve returns the absolute path in the image of an entry's name, with no symlink above its last component.
//
// The library must never meet a symlink on its way. Where one leads to another, it lets the kernel follow the second,
// and then reads the host's symlinks. Their targets would show in the image as the names of directories.
func (t *Tree) resolve(name string) (string, error) {
	parent, base := path.Split(path.Clean("/" + name))
	dir, err := securejoin.SecureJoin(t.Dir, parent)
	return path.Join("/", strings.TrimPrefix(dir, t.Dir), base), err
}

// A meter ends a tar stream that is too long, or whose context has ended.
type meter struct {
	ctx    context.Context
	tree   *Tree
	stream io.Reader
}

func (m *meter) Read(p []byte) (int, error) {
	if m.ctx.Err() != nil {
		return 0, context.Cause(m.ctx)
	}
	if m.tree.streamed > m.tree.MaxSize {
		return 0, m.tree.tooLarge()
	}
	n, err := m.stream.Read(p)
	m.tree.streamed += int64(n)
	return n, err
}

// A layer is the state of one call to Apply.
type layer struct {
	tree *Tree
	// written has the host paths of this layer's entries, and of the directories above them.
	written map[string]bool
	// cleared has the directories that hold nothing of a lower layer any more.
	cleared map[string]bool
	// dropped has the names of the devices and FIFOs, so that hard links to them are dropped too.
	dropped map[string]bool
	// dropping says that the current entry is one of those.
	dropping bool
	// dirs has the headers by which the library finds this layer's directories again at its end, to set their times.
	dirs []*tar.Header
}

// sanitize charges an entry to the limits, and rewrites its header to what may be written.
func (l *layer) sanitize(header *tar.Header) (keep bool, err error) {
	if len(header.Name) >= unix.PathMax || len(header.Linkname) >= unix.PathMax {
		return false, fmt.Errorf("the entry %.60q has too long a path", header.Name)
	}
	name, err := l.tree.resolve(header.Name)
	if err != nil {
		return false, err
	}
	// Symlinks can make the path much longer than the entry's name.
	err = l.tree.count(max(len(header.Name), len(name)))
	if err != nil || header.Typeflag == tar.TypeXGlobalHeader {
		return false, err
	}
	// The library keeps headers, and a string from a PAX record would keep up to a megabyte alive with it.
	clean := tar.Header{Typeflag: header.Typeflag, Name: strings.Clone(name), Mode: mode(header), ModTime: header.ModTime}
	l.dropping = false
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		if header.Size > l.tree.MaxSize-l.tree.size {
			return false, l.tree.tooLarge()
		}
		l.tree.size += header.Size
		clean.Typeflag, clean.Size = tar.TypeReg, header.Size
	case tar.TypeDir:
	case tar.TypeSymlink:
		clean.Linkname = header.Linkname
	case tar.TypeLink:
		clean.Linkname, err = l.tree.resolve(header.Linkname)
		if err != nil {
			return false, err
		}
		l.dropping = l.dropped[clean.Linkname]
	case tar.TypeChar, tar.TypeBlock, tar.TypeFifo:
		// In a user namespace the library would skip a device, and leave the lower layer's file in its place.
		clean.Typeflag, l.dropping = tar.TypeReg, true
	default:
		return false, fmt.Errorf("the entry %q has the unknown type %q", header.Name, header.Typeflag)
	}
	if l.dropping {
		l.dropped[clean.Name] = true
	} else {
		delete(l.dropped, clean.Name)
	}
	*header = clean
	return true, nil
}

// mode returns an entry's permissions, with those added for the owner that root would have whatever the mode. Neither
// an unprivileged cordon nor a sandbox's root has CAP_DAC_OVERRIDE, so a mode such as 0000 or 0555 would bind them.
func mode(header *tar.Header) int64 {
	mode := header.Mode&(0o777|unix.S_ISVTX) | 0o600
	if header.Typeflag == tar.TypeDir || mode&0o111 != 0 {
		mode |= 0o100
	}
	return mode
}

// place is called with the host path of each entry, which goes through no symlink, once its parents exist. It carries
// out a whiteout, and says whether the library is to write the entry.
//
// The library's own handling lets a whiteout remove entries of the same layer, which the specification forbids.
func (l *layer) place(header *tar.Header, target string) (write bool, err error) {
	dir, name := filepath.Dir(target), filepath.Base(target)
	// One entry can make two thousand parents, so those that have no entry of their own count too.
	for parent := dir; len(parent) > len(l.tree.Dir) && !l.written[parent]; parent = filepath.Dir(parent) {
		l.written[parent] = true
		err = l.tree.count(len(parent) - len(l.tree.Dir))
		if err != nil {
			return false, err
		}
	}
	if header.Typeflag != tar.TypeDir && l.written[target] {
		l.forgetDirs()
	}
	hidden, isWhiteout := strings.CutPrefix(name, ".wh.")
	switch {
	case name == ".wh..wh..opq":
		return false, l.clearLower(dir)
	case isWhiteout && (hidden == "" || hidden == "." || hidden == ".."):
		return false, errors.New("it names no file")
	case isWhiteout:
		return false, l.removeLower(filepath.Join(dir, hidden))
	case l.dropping:
		return false, os.RemoveAll(target)
	}
	l.written[target] = true
	if header.Typeflag == tar.TypeDir {
		l.dirs = append(l.dirs, header)
	}
	return true, nil
}

// forgetDirs keeps the library from looking for the directories that were written so far, since a symlink may be about
// to replace one. They lose only their times, and only in a layer that names a path twice, as no valid layer does.
func (l *layer) forgetDirs() {
	for _, header := range l.dirs {
		header.Name = "/"
	}
	l.dirs = nil
}

// removeLower removes what lower layers left at a path, and beneath it.
func (l *layer) removeLower(target string) error {
	if !l.written[target] {
		return os.RemoveAll(target)
	}
	info, err := os.Lstat(target)
	if errors.Is(err, os.ErrNotExist) || err == nil && !info.IsDir() {
		return nil
	}
	if err != nil {
		return err
	}
	return l.clearLower(target)
}

// clearLower removes what lower layers left in a directory. It reads each directory once, however many whiteouts
// name it.
func (l *layer) clearLower(dir string) error {
	if l.cleared[dir] {
		return nil
	}
	l.cleared[dir] = true
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		err = l.removeLower(filepath.Join(dir, entry.Name()))
		if err != nil {
			return err
		}
	}
	return nil
}
