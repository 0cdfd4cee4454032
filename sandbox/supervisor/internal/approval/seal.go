package approval

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/internal/store"
)

// A command or its input may hold a password. Redacting it for good would not do: the
// person must see exactly what they approve, and a preview must run it. So such a
// request is stored redacted, with the real texts beside it under AES-GCM. That keeps
// passwords out of searches and copies of approvals/. It does not keep them from
// whoever can read the key, which lies in keys/ in the same state directory.

const (
	sealKeyName = "approvals"
	sealKeySize = 32
)

// sealedTexts are the fields of a Record that can quote the command or its input.
type sealedTexts struct {
	Command string        `json:"command"`
	Argv    []string      `json:"argv"`
	Input   string        `json:"input"`
	Reason  string        `json:"reason"`
	Needs   []policy.Need `json:"needs"`
}

// seal returns r as it is to be stored.
func (s *Store) seal(r Record) (Record, error) {
	redacted := s.recorder.Redact(r.Command)
	// Input is always sealed, since a password that is typed at a prompt has no pattern.
	if redacted == r.Command && r.Input == "" {
		return r, nil
	}
	aead, err := s.cipher(true)
	if err != nil {
		return Record{}, err
	}
	plain, err := json.Marshal(sealedTexts{r.Command, r.Argv, r.Input, r.Reason, r.Needs})
	if err != nil {
		return Record{}, err
	}
	r.Sealed = aead.Seal(nil, nil, plain, []byte(r.ID))
	r.Command, r.Argv, r.Needs = redacted, nil, r.lastingNeeds()
	// The first release can open the record too, and shows the reason to the person.
	r.Input, r.Reason = "", "its full text is encrypted, and only a newer cordon shows it; do not approve it unseen"
	return r, nil
}

// unseal returns a stored record with its real texts.
func (s *Store) unseal(r Record) (Record, error) {
	if r.Sealed == nil {
		return r, nil
	}
	aead, err := s.cipher(false)
	if errors.Is(err, fs.ErrNotExist) {
		return Record{}, fmt.Errorf("the approval %s is %w: its key is gone", r.ID, store.ErrCorrupt)
	}
	if err != nil {
		return Record{}, err
	}
	var texts sealedTexts
	plain, err := aead.Open(nil, nil, r.Sealed, []byte(r.ID))
	if err == nil {
		err = json.Unmarshal(plain, &texts)
	}
	if err != nil {
		return Record{}, fmt.Errorf("the approval %s is %w: %w", r.ID, store.ErrCorrupt, err)
	}
	r.Command, r.Argv, r.Input, r.Reason, r.Needs = texts.Command, texts.Argv, texts.Input, texts.Reason, texts.Needs
	r.Sealed = nil
	return r, nil
}

// cipher returns the state directory's cipher. With create, it makes a key if there is no
// usable one, and the caller must hold the approvals' lock so that only one is made.
func (s *Store) cipher(create bool) (cipher.AEAD, error) {
	var key []byte
	err := s.keys.View(func(tx store.Tx[[]byte]) error {
		entry, err := tx.Get(sealKeyName)
		key = entry.Record
		if err == nil && len(key) != sealKeySize {
			return fmt.Errorf("the approvals' key is %w", store.ErrCorrupt)
		}
		return err
	})
	if create && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, store.ErrCorrupt)) {
		key = make([]byte, sealKeySize)
		rand.Read(key)
		err = s.keys.Update(func(tx store.Tx[[]byte]) error { return tx.Put(sealKeyName, key) })
	}
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
