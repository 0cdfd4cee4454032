package source

import (
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"
)

// tagAnnotation holds an image's tag in the index of a layout.
const tagAnnotation = "org.opencontainers.image.ref.name"

// openLayout reads through an os.Root, because go-containerregistry's reader follows a symlink to any file.
func (img *Image) openLayout(ctx context.Context, ref Reference) error {
	root, err := openDir(ref.Path)
	if err != nil {
		return err
	}
	img.close = func() { root.Close() }
	img.open = func(_ context.Context, blob v1.Descriptor) (io.ReadCloser, error) {
		return openRegular(root.OpenFile, path.Join("blobs", blob.Digest.Algorithm, blob.Digest.Hex))
	}
	data, err := readIndex(root, img.opts.MaxManifest)
	if err != nil {
		return err
	}
	index, err := parseManifest(data)
	if err != nil {
		return err
	}
	entries, err := chooseTag(index.Manifests, ref.tag)
	if err != nil {
		return err
	}
	chosen, err := choosePlatform(entries)
	if err != nil {
		return err
	}
	data, err = img.readBlob(ctx, img.open, chosen)
	if err != nil {
		return err
	}
	img.Digest = chosen.Digest
	return img.resolve(ctx, data, img.open)
}

// chooseTag returns the entries that have the tag. Without a tag, they must all be one image's.
func chooseTag(entries []v1.Descriptor, tag string) ([]v1.Descriptor, error) {
	var tags []string
	var tagged []v1.Descriptor
	digests := map[v1.Hash]bool{}
	for _, entry := range entries {
		tags = append(tags, entry.Annotations[tagAnnotation])
		digests[entry.Digest] = true
		if entry.Annotations[tagAnnotation] == tag {
			tagged = append(tagged, entry)
		}
	}
	slices.Sort(tags)
	tags = slices.Compact(tags)
	unmarked := slices.ContainsFunc(entries, func(entry v1.Descriptor) bool { return entry.Platform == nil })
	switch {
	case tag != "" && len(tagged) == 0:
		return nil, noSuchTag(tag, tags)
	case tag != "":
		return tagged, nil
	case len(digests) > 1 && (len(tags) > 1 || unmarked):
		return nil, severalImages(tags)
	}
	return entries, nil
}

// shownTags bounds the tags in an error.
const shownTags = 20

func noSuchTag(tag string, tags []string) error {
	return fmt.Errorf("it has no image with the tag %q; its tags are %.100q", tag, tags[:min(len(tags), shownTags)])
}

func severalImages(tags []string) error {
	return fmt.Errorf("it holds several images; add :TAG to choose one of %.100q", tags[:min(len(tags), shownTags)])
}

// layoutStamp hashes the index, which names everything else by its digest.
func layoutStamp(dir string, limit int64) (string, error) {
	root, err := openDir(dir)
	if err != nil {
		return "", err
	}
	defer root.Close()
	data, err := readIndex(root, limit)
	return sha256Of(data).String(), err
}

// openDir adds a slash, so that a FIFO is an error and is not waited for.
func openDir(dir string) (*os.Root, error) { return os.OpenRoot(dir + "/") }

func readIndex(root *os.Root, limit int64) ([]byte, error) {
	file, err := openRegular(root.OpenFile, "index.json")
	if err != nil {
		return nil, fmt.Errorf("it is not an OCI layout: %w", err)
	}
	defer file.Close()
	return readDocument(file, limit)
}

// openRegular opens a regular file for reading. It does not wait for a FIFO's writer.
func openRegular(open func(string, int, os.FileMode) (*os.File, error), name string) (*os.File, error) {
	file, err := open(name, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", name)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}
