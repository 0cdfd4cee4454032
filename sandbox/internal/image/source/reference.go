package source

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/google/go-containerregistry/pkg/name"
)

const (
	layoutPrefix  = "oci:"
	archivePrefix = "docker-archive:"
)

// A Reference names an image in a registry, in an OCI layout directory or in an archive from "docker save".
type Reference struct {
	// Path is the absolute path of the directory or the archive. It is empty for a registry.
	Path string
	// prefix says which of the two it is, and tag chooses among the images in it.
	prefix, tag string
	remote      name.Reference
}

// ParseReference parses a registry reference, oci:DIR[:TAG] or docker-archive:FILE[:TAG]. A relative path is taken
// from the current directory.
func ParseReference(text string) (Reference, error) {
	ref, err := parseReference(text)
	if err != nil {
		return Reference{}, fmt.Errorf("%q is not NAME[:TAG], NAME@DIGEST, oci:DIR or docker-archive:FILE: %w",
			text, err)
	}
	return ref, nil
}

func parseReference(text string) (Reference, error) {
	if strings.ContainsFunc(text, unicode.IsControl) {
		return Reference{}, errors.New("it has a control character")
	}
	for _, prefix := range []string{layoutPrefix, archivePrefix} {
		rest, found := strings.CutPrefix(text, prefix)
		if !found {
			continue
		}
		path, tag, _ := strings.Cut(rest, ":")
		if path == "" {
			return Reference{}, errors.New("it has no path")
		}
		path, err := filepath.Abs(path)
		return Reference{Path: path, prefix: prefix, tag: tag}, err
	}
	// The library would take the first component of such a path for a host.
	if strings.HasPrefix(text, "/") || strings.HasPrefix(text, ".") || strings.HasPrefix(text, "~") {
		return Reference{}, errors.New("a path needs one of the two prefixes")
	}
	if strings.Contains(text, "://") {
		return Reference{}, errors.New("a registry is named without a scheme")
	}
	if strings.Contains(text, "/.") {
		return Reference{}, errors.New("a part of its name begins with a dot")
	}
	remote, err := name.ParseReference(text)
	return Reference{remote: remote}, err
}

// String returns the reference in full, so that two ways to write it give the same text.
func (r Reference) String() string {
	switch {
	case r.remote != nil:
		return r.remote.Name()
	case r.tag != "":
		return r.prefix + r.Path + ":" + r.tag
	}
	return r.prefix + r.Path
}
