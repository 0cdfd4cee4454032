package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/filelock"
	"github.com/cordon/cordon/sandbox/internal/image/source"
	"github.com/cordon/cordon/sandbox/internal/image/unpack"
	"github.com/cordon/cordon/sandbox/internal/store"
)

// pull resolves a reference, makes sure of its image, and records where it led.
func (s Store) pull(ctx context.Context, ref Reference, stamp string) (img *Image, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, s.Limits.PullTimeout,
		fmt.Errorf("the pull did not finish within %v (images.pull_timeout)", s.Limits.PullTimeout))
	defer cancel()
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
	}()
	// What a killed pull left may fill the disk. If it stays, this pull can still succeed, and Prune reports it.
	_ = s.sweep()

	src, err := source.Open(ctx, ref, source.Options{
		MaxSize:      s.Limits.MaxSize,
		MaxManifest:  s.Limits.MaxManifestSize,
		MaxLayers:    s.Limits.MaxLayers,
		StallTimeout: s.Limits.StallTimeout,
		PlainHTTP:    s.PlainHTTP,
		FindHelper:   s.FindHelper,
		TempFile:     s.tempFile,
	})
	if err != nil {
		return nil, err
	}
	defer src.Close()
	img, err = s.ensure(ctx, ref, src)
	if err != nil {
		return nil, err
	}
	err = s.refs().UpdateContext(ctx, func(tx store.Tx[record]) error {
		return tx.Put(keyOf(ref), record{ref.String(), img.Digest, src.ID.Hex, stamp, time.Now().UTC()})
	})
	if err != nil {
		return nil, errors.Join(err, img.Close())
	}
	return img, nil
}

// ensure opens the image, and first unpacks it unless the store has it or another process is unpacking it.
func (s Store) ensure(ctx context.Context, ref Reference, src *source.Image) (*Image, error) {
	id, digest := src.ID.Hex, src.Digest.String()
	work := s.path("tmp", id)
	lock, err := claim(ctx, work)
	if err != nil {
		return nil, err
	}
	defer release(lock)
	// What cannot be removed now is left for the next sweep.
	defer os.RemoveAll(work)

	img, err := s.openRoot(ctx, id, digest)
	if !errors.Is(err, fs.ErrNotExist) {
		return img, err
	}
	// The process that held the lock before may have been killed, and left its draft.
	draft := filepath.Join(work, "draft")
	err = os.RemoveAll(draft)
	if err != nil {
		return nil, err
	}
	settings, err := s.build(ctx, ref, src, draft)
	if err != nil {
		return nil, err
	}
	// The lock moves with the directory, so that a prune cannot take the image before its reference is recorded.
	inUse, err := lockDir(ctx, draft, unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	// After a power cut, the rename must not be on the disk without the files. syncfs also reports late write errors.
	err = os.NewSyscallError("syncfs", unix.Syncfs(int(inUse.Fd())))
	if err == nil {
		err = os.Rename(draft, s.path("roots", id))
	}
	if err != nil {
		release(inUse)
		return nil, err
	}
	return s.newImage(id, digest, settings, inUse), nil
}

// claim makes a directory and locks it. It waits for another holder for as long as ctx allows.
func claim(ctx context.Context, dir string) (*os.File, error) {
	for ctx.Err() == nil {
		err := os.Mkdir(dir, 0o700)
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
		lock, err := lockDir(ctx, dir, unix.LOCK_EX)
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, filelock.ErrTimeout) {
			return lock, err
		}
	}
	return nil, context.Cause(ctx)
}

// build writes an image's directory.
func (s Store) build(ctx context.Context, ref Reference, src *source.Image, dir string) (Settings, error) {
	tree := &unpack.Tree{Dir: filepath.Join(dir, "rootfs"), MaxSize: s.Limits.MaxSize, MaxFiles: s.Limits.MaxFiles}
	err := os.MkdirAll(tree.Dir, 0o700)
	if err == nil {
		err = os.Chmod(tree.Dir, 0o755)
	}
	if err != nil {
		return Settings{}, err
	}
	fetched := func(int64) {}
	if s.Progress != nil {
		progress := s.Progress(ref.String(), src.Size())
		defer progress.Done()
		fetched = progress.Add
	}
	err = src.Layers(ctx, fetched, func(layer io.Reader) error { return tree.Apply(ctx, layer) })
	if err != nil {
		return Settings{}, err
	}
	process := src.Config.Process
	settings := Settings{process.Env, process.User, process.WorkingDir, tree.Size()}
	return settings, writeSettings(dir, settings)
}

// tempFile returns a file on the store's filesystem that has no name, so that a killed process leaves nothing.
func (s Store) tempFile() (*os.File, error) {
	file, err := os.CreateTemp(s.path("tmp"), "download-")
	if err != nil {
		return nil, err
	}
	// A sweep may have removed it already, and otherwise the next one does.
	_ = os.Remove(file.Name())
	return file, nil
}

// sweep removes whatever no process holds in tmp/.
func (s Store) sweep() error {
	entries, err := os.ReadDir(s.path("tmp"))
	for _, entry := range entries {
		path := s.path("tmp", entry.Name())
		if !entry.IsDir() {
			err = errors.Join(err, os.RemoveAll(path))
			continue
		}
		lock, errLock := tryLockDir(path)
		switch {
		case errLock == nil:
			err = errors.Join(err, os.RemoveAll(path))
			release(lock)
		case !errors.Is(errLock, filelock.ErrTimeout) && !errors.Is(errLock, fs.ErrNotExist):
			err = errors.Join(err, errLock)
		}
	}
	return err
}
