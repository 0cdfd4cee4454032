package source

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// maxIndexDepth bounds a chain of indexes that list indexes.
const maxIndexDepth = 4

// A manifest is an image manifest, or an index if it has no Config.
type manifest struct {
	SchemaVersion int             `json:"schemaVersion"`
	Manifests     []v1.Descriptor `json:"manifests"`
	Config        *v1.Descriptor  `json:"config"`
	Layers        []v1.Descriptor `json:"layers"`
}

func parseManifest(data []byte) (manifest, error) {
	var m manifest
	err := json.Unmarshal(data, &m)
	if err != nil {
		return m, fmt.Errorf("a manifest is not valid: %w", err)
	}
	if m.SchemaVersion != 2 {
		return m, fmt.Errorf("a manifest has schema version %d, and cordon reads 2", m.SchemaVersion)
	}
	return m, nil
}

// An opener returns the content that a descriptor names, unchecked.
type opener func(context.Context, v1.Descriptor) (io.ReadCloser, error)

// resolve follows indexes down to this platform's manifest, and reads the configuration that it names.
func (img *Image) resolve(ctx context.Context, data []byte, openManifest opener) error {
	for range maxIndexDepth {
		m, err := parseManifest(data)
		if err != nil {
			return err
		}
		if m.Config != nil {
			return img.setManifest(ctx, m)
		}
		chosen, err := choosePlatform(m.Manifests)
		if err != nil {
			return err
		}
		data, err = img.readBlob(ctx, openManifest, chosen)
		if err != nil {
			return err
		}
	}
	return errors.New("its indexes are nested too deeply")
}

func (img *Image) setManifest(ctx context.Context, m manifest) error {
	if !m.Config.MediaType.IsConfig() {
		return fmt.Errorf("it is not a container image: its configuration has the type %q", m.Config.MediaType)
	}
	config, err := img.readBlob(ctx, img.open, *m.Config)
	if err != nil {
		return err
	}
	for _, layer := range m.Layers {
		if layer.Digest == (v1.Hash{}) {
			return errors.New("its manifest has a layer without a digest")
		}
	}
	img.layers = m.Layers
	return img.setConfig(config)
}

func (img *Image) readBlob(ctx context.Context, open opener, blob v1.Descriptor) ([]byte, error) {
	if blob.Size > img.opts.MaxManifest {
		return nil, documentTooLarge(img.opts.MaxManifest)
	}
	if blob.Digest == (v1.Hash{}) {
		return nil, errors.New("a manifest has an entry without a digest")
	}
	r, err := open(ctx, blob)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	checked, err := verifyBlob(r, blob)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(checked)
}

// choosePlatform returns the entry for this machine. Of several variants it takes the oldest, which every processor
// runs. An entry without a platform is the last resort, and its configuration is checked like any other.
func choosePlatform(entries []v1.Descriptor) (v1.Descriptor, error) {
	var matching, unmarked []v1.Descriptor
	var others []string
	for _, entry := range entries {
		switch p := entry.Platform; {
		case p == nil:
			unmarked = append(unmarked, entry)
		case p.OS+"/"+p.Architecture == hostPlatform:
			matching = append(matching, entry)
		case p.OS != "unknown": // BuildKit marks its attestations so.
			others = append(others, p.String())
		}
	}
	switch {
	case len(matching) > 0:
		return slices.MinFunc(matching, func(a, b v1.Descriptor) int {
			return strings.Compare(a.Platform.Variant, b.Platform.Variant)
		}), nil
	case len(unmarked) > 0:
		return unmarked[0], nil
	case len(others) == 0:
		return v1.Descriptor{}, errors.New("its index lists no image")
	}
	return v1.Descriptor{}, wrongPlatform(strings.Join(others, ", "))
}

func wrongPlatform(platforms string) error {
	return fmt.Errorf("it is for %q, and this machine is %s", platforms, hostPlatform)
}
