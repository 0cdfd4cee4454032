package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"
)

// parallelDownloads is how many layers are fetched at once. Docker fetches as many.
const parallelDownloads = 3

// Layers calls apply with the tar stream of each layer, lowest first. apply must read the stream to its end, where it
// gets an error if the layer does not match its digest or its diff id. progress is told of each stored byte that is
// fetched, from several goroutines.
func (img *Image) Layers(ctx context.Context, progress func(bytes int64), apply func(io.Reader) error) error {
	group, ctx := errgroup.WithContext(ctx)
	open := func(i int) (io.ReadCloser, error) { return img.openLayer(ctx, img.layers[i], progress) }
	if img.download {
		downloads := img.startDownloads(ctx, group, progress)
		defer downloads.discard()
		open = func(i int) (io.ReadCloser, error) { return downloads.take(ctx, i) }
	}
	group.Go(func() error {
		for i, diffID := range img.Config.RootFS.DiffIDs {
			stored, err := open(i)
			if err == nil {
				err = applyLayer(stored, diffID, apply)
			}
			if err != nil {
				return img.layerError(i, err)
			}
		}
		return nil
	})
	return group.Wait()
}

func (img *Image) layerError(i int, err error) error {
	return fmt.Errorf("layer %d of %d: %w", i+1, len(img.layers), err)
}

// applyLayer closes stored. Each decompressor reads its input to the end, and so meets the check of the digest.
func applyLayer(stored io.ReadCloser, diffID v1.Hash, apply func(io.Reader) error) error {
	defer stored.Close()
	stream, _, err := decompress(stored)
	if err != nil {
		return err
	}
	defer stream.Close()
	checked, err := verify(stream, "diff id", diffID)
	if err != nil {
		return err
	}
	return apply(checked)
}

// openLayer returns a layer as it is stored, checked against its digest. An archive's layers have only diff ids.
func (img *Image) openLayer(ctx context.Context, layer v1.Descriptor, progress func(int64)) (io.ReadCloser, error) {
	stored, err := img.open(ctx, layer)
	if err != nil {
		return nil, err
	}
	var r io.Reader = stored
	if layer.Digest != (v1.Hash{}) {
		r, err = verifyBlob(stored, layer)
		if err != nil {
			stored.Close()
			return nil, err
		}
	}
	return &countedLayer{r, stored, progress}, nil
}

type countedLayer struct {
	r io.Reader
	io.Closer
	progress func(int64)
}

func (c *countedLayer) Read(p []byte) (int, error) {
	n, err := c.r.Read(p)
	c.progress(int64(n))
	return n, err
}

// downloads has a channel for each layer, which gets its file once that is complete and checked.
type downloads []chan *os.File

func (img *Image) startDownloads(ctx context.Context, group *errgroup.Group, progress func(int64)) downloads {
	files := make(downloads, len(img.layers))
	queue := make(chan int, len(files))
	for i := range files {
		files[i] = make(chan *os.File, 1)
		queue <- i
	}
	close(queue)
	for range parallelDownloads {
		group.Go(func() error {
			for i := range queue {
				file, err := img.fetch(ctx, img.layers[i], progress)
				if err != nil {
					return img.layerError(i, err)
				}
				files[i] <- file
			}
			return nil
		})
	}
	return files
}

func (d downloads) take(ctx context.Context, i int) (io.ReadCloser, error) {
	select {
	case file := <-d[i]:
		return file, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// discard closes the files that were not taken. The downloads must have ended.
func (d downloads) discard() {
	for _, ready := range d {
		if len(ready) > 0 {
			(<-ready).Close()
		}
	}
}

// fetch copies a layer to a temporary file. The library retries a request, but not a body that breaks off.
func (img *Image) fetch(ctx context.Context, layer v1.Descriptor, progress func(int64)) (*os.File, error) {
	const attempts = 3
	for attempt := 1; ; attempt++ {
		stored, err := img.openLayer(ctx, layer, progress)
		if err != nil {
			return nil, err
		}
		file, copied, err := img.spool(stored)
		stored.Close()
		if err == nil || attempt == attempts || !errors.Is(err, errBrokeOff) {
			return file, err
		}
		progress(-copied)
	}
}

// spool copies r to a temporary file, and returns that at its start.
func (img *Image) spool(r io.Reader) (_ *os.File, copied int64, _ error) {
	file, err := img.opts.TempFile()
	if err != nil {
		return nil, 0, err
	}
	copied, err = io.Copy(file, r)
	if err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	if err != nil {
		file.Close()
		return nil, copied, err
	}
	return file, copied, nil
}
