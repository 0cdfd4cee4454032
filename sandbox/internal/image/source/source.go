// Package source reads an image from a registry, an OCI layout directory or a docker archive. It trusts none of them:
// it bounds what it reads, and checks each manifest, configuration and layer against its digest.
package source

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"runtime"
	"time"

	"github.com/docker/go-units"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// maxZstdWindow bounds the memory that a zstd stream can ask for. It is the default limit of the zstd program.
const maxZstdWindow = 128 << 20

// Options say how an image is read. Every limit must be positive.
type Options struct {
	// MaxSize bounds the sum of the layers as they are stored, and MaxManifest each index, manifest and configuration.
	MaxSize, MaxManifest int64
	MaxLayers            int
	// StallTimeout is the longest that a registry or a credential helper may stay silent.
	StallTimeout time.Duration
	// PlainHTTP lists the registries, other than loopback, that may be reached without TLS.
	PlainHTTP []string
	// FindHelper locates a credential helper.
	FindHelper FindHelper
	// TempFile returns a new file that disappears when it is closed.
	TempFile func() (*os.File, error)
}

// An Image is an image whose configuration has been read, and whose layers have not. It must be closed.
type Image struct {
	// Digest is that of the manifest or index that the reference led to. An archive has neither, and gives its ID.
	Digest v1.Hash
	// ID is the digest of the configuration. That lists the layers' diff ids, so it stands for the whole content.
	ID     v1.Hash
	Config Config

	layers []v1.Descriptor
	// open returns a layer as it is stored.
	open func(ctx context.Context, layer v1.Descriptor) (io.ReadCloser, error)
	// download says that layers come over a network, and so are fetched ahead into temporary files.
	download bool
	close    func()
	opts     Options
}

// Config is the part of an image's configuration that cordon uses.
type Config struct {
	OS           string `json:"os"`
	Architecture string `json:"architecture"`
	Process      struct {
		Env        []string
		User       string
		WorkingDir string
	} `json:"config"`
	RootFS struct {
		DiffIDs []v1.Hash `json:"diff_ids"`
	} `json:"rootfs"`
}

// Open finds the image for this machine's platform, and reads its configuration.
func Open(ctx context.Context, ref Reference, opts Options) (*Image, error) {
	img := &Image{opts: opts, close: func() {}}
	var err error
	switch ref.prefix {
	case layoutPrefix:
		err = img.openLayout(ctx, ref)
	case archivePrefix:
		err = img.openArchive(ctx, ref)
	default:
		err = img.openRegistry(ctx, ref)
	}
	if err != nil {
		img.Close()
		return nil, err
	}
	return img, nil
}

// Stamp returns a text that changes when a directory or an archive does. It is empty for a registry, which it does
// not contact.
func Stamp(ref Reference, maxManifest int64) (string, error) {
	switch ref.prefix {
	case layoutPrefix:
		return layoutStamp(ref.Path, maxManifest)
	case archivePrefix:
		return archiveStamp(ref.Path)
	}
	return "", nil
}

// Close releases the image's files and connections.
func (img *Image) Close() { img.close() }

// Size returns the bytes of all layers as they are stored.
func (img *Image) Size() (size int64) {
	for _, layer := range img.layers {
		size += layer.Size
	}
	return size
}

// setConfig parses the configuration, and checks it and the list of layers before any layer is read.
func (img *Image) setConfig(data []byte) error {
	err := json.Unmarshal(data, &img.Config)
	if err != nil {
		return fmt.Errorf("its configuration is not valid: %w", err)
	}
	img.ID = sha256Of(data)
	if platform := img.Config.OS + "/" + img.Config.Architecture; platform != hostPlatform {
		return wrongPlatform(platform)
	}
	if len(img.layers) > img.opts.MaxLayers {
		return fmt.Errorf("it has %d layers, and the limit is %d (images.max_layers)",
			len(img.layers), img.opts.MaxLayers)
	}
	if listed := len(img.Config.RootFS.DiffIDs); listed != len(img.layers) {
		return fmt.Errorf("it has %d layers, but its configuration lists %d", len(img.layers), listed)
	}
	room := img.opts.MaxSize
	for _, layer := range img.layers {
		if layer.Size < 0 || layer.Size > room {
			return img.tooLarge()
		}
		room -= layer.Size
	}
	return nil
}

const hostPlatform = "linux/" + runtime.GOARCH

func (img *Image) tooLarge() error {
	return fmt.Errorf("it is larger than %s (images.max_size)", units.BytesSize(float64(img.opts.MaxSize)))
}

// readDocument reads an index, a manifest or a configuration.
func readDocument(r io.Reader, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err == nil && int64(len(data)) > limit {
		return nil, documentTooLarge(limit)
	}
	return data, err
}

func documentTooLarge(limit int64) error {
	return fmt.Errorf("a manifest or configuration is larger than %s (images.max_manifest_size)",
		units.BytesSize(float64(limit)))
}

var (
	gzipMagic = []byte{0x1f, 0x8b}
	zstdMagic = []byte{0x28, 0xb5, 0x2f, 0xfd}
)

// decompress goes by the first bytes, since an archive has no media types and registries' are often wrong.
func decompress(r io.Reader) (_ io.ReadCloser, compressed bool, _ error) {
	buffered := bufio.NewReaderSize(r, 256<<10)
	head, err := buffered.Peek(len(zstdMagic))
	switch {
	case err != nil && err != io.EOF:
		return nil, false, err
	case bytes.HasPrefix(head, gzipMagic):
		stream, err := gzip.NewReader(buffered)
		return stream, true, err
	case bytes.HasPrefix(head, zstdMagic):
		// Without concurrency, the decoder reads r only within Read.
		stream, err := zstd.NewReader(buffered,
			zstd.WithDecoderMaxWindow(maxZstdWindow), zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, true, err
		}
		return stream.IOReadCloser(), true, nil
	}
	return io.NopCloser(buffered), false, nil
}
