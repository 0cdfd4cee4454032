package source

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"
)

const (
	// maxMembers bounds the memory for an archive's table of contents. An image takes four members for each layer.
	maxMembers = 20_000
	// maxLinks bounds a chain of links between members. "docker save" links a layer that occurs twice.
	maxLinks = 8
)

// An archiveEntry is one image in manifest.json.
type archiveEntry struct {
	Config   string
	RepoTags []string
	Layers   []string
}

// A member is a file in an archive, or a link to another member.
type member struct {
	content *io.SectionReader
	link    string
}

// members is an archive's table of contents. A link is only ever looked up in it, and never on the host.
type members map[string]member

// openArchive does not use go-containerregistry's reader, which bounds nothing and reads the archive again for
// each layer.
func (img *Image) openArchive(ctx context.Context, ref Reference) error {
	file, err := img.openUncompressed(ctx, ref.Path)
	if err != nil {
		return err
	}
	img.close = func() { file.Close() }
	table, err := listMembers(file)
	if err != nil {
		return fmt.Errorf("it is not an archive from \"docker save\": %w", err)
	}
	data, err := table.read("manifest.json", img.opts.MaxManifest)
	if err != nil {
		return err
	}
	entry, err := chooseEntry(data, ref.tag)
	if err != nil {
		return err
	}
	for _, layer := range entry.Layers {
		content, err := table.open(layer)
		if err != nil {
			return err
		}
		// An archive names a layer by its member, and not by a digest.
		img.layers = append(img.layers, v1.Descriptor{Size: content.Size(), URLs: []string{layer}})
	}
	img.open = func(_ context.Context, layer v1.Descriptor) (io.ReadCloser, error) {
		content, err := table.open(layer.URLs[0])
		return io.NopCloser(content), err
	}
	config, err := table.read(entry.Config, img.opts.MaxManifest)
	if err != nil {
		return err
	}
	img.Digest = sha256Of(config)
	return img.setConfig(config)
}

// openUncompressed opens an archive. One that is compressed as a whole is expanded into a temporary file.
func (img *Image) openUncompressed(ctx context.Context, archive string) (*os.File, error) {
	file, err := openRegular(os.OpenFile, archive)
	if err != nil {
		return nil, err
	}
	stream, compressed, err := decompress(file)
	if err == nil && !compressed {
		return file, nil
	}
	defer file.Close()
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	// Closing the file ends the copy.
	stop := context.AfterFunc(ctx, func() { file.Close() })
	defer stop()
	expanded, size, err := img.spool(io.LimitReader(stream, img.opts.MaxSize+1))
	if err == nil && size > img.opts.MaxSize {
		expanded.Close()
		return nil, img.tooLarge()
	}
	return expanded, err
}

func listMembers(file io.ReaderAt) (members, error) {
	whole := io.NewSectionReader(file, 0, 1<<62)
	table, reader := members{}, tar.NewReader(whole)
	for range maxMembers {
		header, err := reader.Next()
		if err == io.EOF {
			return table, nil
		}
		if err != nil {
			return nil, err
		}
		if len(header.Name)+len(header.Linkname) > unix.PathMax {
			return nil, errors.New("a member has too long a name")
		}
		key := path.Join("/", header.Name)
		switch header.Typeflag {
		case tar.TypeReg:
			offset, err := whole.Seek(0, io.SeekCurrent)
			if err != nil {
				return nil, err
			}
			table[key] = member{content: io.NewSectionReader(file, offset, header.Size)}
		case tar.TypeSymlink:
			table[key] = member{link: path.Join(path.Dir(key), header.Linkname)}
		case tar.TypeLink:
			table[key] = member{link: path.Join("/", header.Linkname)}
		}
	}
	return nil, fmt.Errorf("it has %d members or more", maxMembers)
}

func (m members) open(name string) (*io.SectionReader, error) {
	found := m[path.Join("/", name)]
	for i := 0; i < maxLinks && found.link != ""; i++ {
		found = m[found.link]
	}
	if found.content == nil {
		return nil, fmt.Errorf("the archive has no file %.200q", name)
	}
	return io.NewSectionReader(found.content, 0, found.content.Size()), nil
}

func (m members) read(name string, limit int64) ([]byte, error) {
	content, err := m.open(name)
	if err != nil {
		return nil, err
	}
	return readDocument(content, limit)
}

// chooseEntry parses manifest.json, and returns the image that has the tag, or the only one.
func chooseEntry(data []byte, tag string) (archiveEntry, error) {
	var entries []archiveEntry
	err := json.Unmarshal(data, &entries)
	if err != nil {
		return archiveEntry{}, fmt.Errorf("its manifest.json is not valid: %w", err)
	}
	var tags []string
	for _, entry := range entries {
		isWanted := func(other string) bool { return fullTag(other) == fullTag(tag) }
		if tag == "" && len(entries) == 1 || tag != "" && slices.ContainsFunc(entry.RepoTags, isWanted) {
			return entry, nil
		}
		tags = append(tags, entry.RepoTags...)
	}
	switch {
	case len(entries) == 0:
		return archiveEntry{}, errors.New("its manifest.json lists no image")
	case tag == "":
		return archiveEntry{}, severalImages(tags)
	}
	return archiveEntry{}, noSuchTag(tag, tags)
}

// fullTag adds the default registry and tag, since docker leaves them out of an archive and podman does not.
func fullTag(text string) string {
	tag, err := name.NewTag(text)
	if err != nil {
		return text
	}
	return tag.Name()
}

// archiveStamp includes the ctime, which a writer cannot set back.
func archiveStamp(archive string) (string, error) {
	var stat unix.Stat_t
	err := unix.Stat(archive, &stat)
	if err != nil {
		return "", &os.PathError{Op: "stat", Path: archive, Err: err}
	}
	return fmt.Sprintf("%d:%d:%d:%d", stat.Ino, stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano()), nil
}
