package stage

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/url"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// version is the format that this release writes. A set's directory holds:
//
//	set.json            the manifest; without it the directory is not a set
//	N/upper, N/work     the Nth layer, as overlayfs keeps it
//	N/lower             the staged directory's path, for the sandbox
//	N/baseline.json     what the host had at that layer's paths
//	PHASE.json          the journal of an apply that has not ended
const version = 1

const (
	manifestFile = "set.json"
	baselineFile = "baseline.json"
)

type manifest struct {
	ID        string        `json:"id"`
	OwnerID   string        `json:"owner_id"`
	OwnerName string        `json:"owner_name"`
	Session   string        `json:"session"`
	Workspace rawPath       `json:"workspace"`
	Profile   string        `json:"profile,omitempty"`
	Commands  []string      `json:"commands"`
	Created   time.Time     `json:"created"`
	Expires   time.Time     `json:"expires"`
	TTL       time.Duration `json:"ttl_ns"`
	Layers    []layerRecord `json:"layers"`
}

type layerRecord struct {
	Dir rawPath `json:"dir"`
	// Began is the time at which the layer was added, as fence returns it.
	Began int64 `json:"began"`
}

// A rawPath is stored percent-encoded, since JSON would replace bytes that are not UTF-8.
type rawPath string

func (p rawPath) MarshalText() ([]byte, error) {
	return []byte(strings.ReplaceAll(url.PathEscape(string(p)), "%2F", "/")), nil
}

func (p *rawPath) UnmarshalText(text []byte) error {
	path, err := url.PathUnescape(string(text))
	*p = rawPath(path)
	return err
}

type envelope[T any] struct {
	Version int `json:"version"`
	Record  T   `json:"record"`
}

func load[T any](d *dir, name string) (record T, err error) {
	data, err := d.readFile(name, math.MaxInt64)
	var e envelope[json.RawMessage]
	if err == nil {
		err = json.Unmarshal(data, &e)
	}
	if err == nil && e.Version != version {
		err = fmt.Errorf("it has format version %d, and this cordon reads %d: use the cordon that wrote it",
			e.Version, version)
	}
	if err == nil {
		err = json.Unmarshal(e.Record, &record)
	}
	if err != nil {
		return record, fmt.Errorf("reading %s: %w", name, err)
	}
	return record, nil
}

// save writes a record whole or not at all. The set's flock must be held.
func save[T any](d *dir, name string, record T) error {
	const draft = "draft"
	if err := d.unlink(draft, stamp{}); err != nil {
		return err
	}
	f, err := d.create(draft)
	if err == nil {
		err = d.change(func() error { return json.NewEncoder(f).Encode(envelope[T]{version, record}) })
		err = errors.Join(err, f.Sync(), f.Close())
	}
	if err == nil {
		err = d.change(func() error { return unix.Renameat(d.fd, draft, d.fd, name) })
	}
	if err != nil {
		_ = d.unlink(draft, stamp{}) // This only frees space. The next save removes the draft too.
		return fmt.Errorf("writing %s: %w", name, err)
	}
	return d.sync()
}
