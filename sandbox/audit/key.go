package audit

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

const (
	keyFile = "audit.key"
	// keyPrefix is the version of the key file's format.
	keyPrefix = "v1:"
	keyBytes  = 32
)

func readKey(dir string) ([]byte, error) {
	path := filepath.Join(dir, keyFile)
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	digits, ok := strings.CutPrefix(strings.TrimSpace(string(text)), keyPrefix)
	key, err := hex.DecodeString(digits)
	if !ok || err != nil || len(key) != keyBytes {
		return nil, fmt.Errorf("%s is not a key that this cordon can read", path)
	}
	return key, nil
}

// makeKey needs the log's lock. The key appears whole or not at all, and is on
// disk, like the log's name, before any record depends on it.
func makeKey(dir string) ([]byte, error) {
	key := make([]byte, keyBytes)
	rand.Read(key)
	draft := filepath.Join(dir, keyFile+".new")
	f, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	_, err = f.WriteString(keyPrefix + hex.EncodeToString(key) + "\n")
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return nil, errors.Join(err, os.Remove(draft))
	}
	return key, os.Rename(draft, filepath.Join(dir, keyFile))
}

func syncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
