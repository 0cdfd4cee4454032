package audit

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"strings"
)

const (
	keyFile = "audit.key"
	// keyPrefix is the version of the key file's format.
	keyPrefix = "v1:"
	keyBytes  = 32
	// maxKeyFile keeps a wrong file from filling memory.
	maxKeyFile = 1 << 10
)

func readKey(d *directory) ([]byte, error) {
	f, err := d.open(keyFile, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxKeyFile))
	if err != nil {
		return nil, err
	}
	digits, ok := strings.CutPrefix(strings.TrimSpace(string(text)), keyPrefix)
	key, err := hex.DecodeString(digits)
	if !ok || err != nil || len(key) != keyBytes {
		return nil, fmt.Errorf("%s is not a key that this cordon can read", f.Name())
	}
	return key, nil
}

// makeKey creates the key file, which appears whole or not at all. The log's flock must be held.
// The caller must flush the directory before any record depends on the key.
func makeKey(d *directory) ([]byte, error) {
	const draft = keyFile + ".new"
	key := make([]byte, keyBytes)
	rand.Read(key) // It never fails.
	if err := d.writeDraft(draft, []byte(keyPrefix+hex.EncodeToString(key)+"\n")); err != nil {
		return nil, err
	}
	if err := d.rename(draft, keyFile); err != nil {
		return nil, err
	}
	return key, nil
}
