package audit

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// A Head stands for one record, and through the chain for all before it. Its text is "SEQ:MAC".
type Head struct {
	// seq tells a record that was pruned from one that was cut off.
	seq uint64
	mac string
}

// String is empty for the head of an empty log.
func (h Head) String() string {
	if h.seq == 0 {
		return ""
	}
	return fmt.Sprintf("%d:%s", h.seq, h.mac)
}

// MarshalText returns h.String.
func (h Head) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

// UnmarshalText reads the head of a log that had records.
func (h *Head) UnmarshalText(text []byte) error {
	number, digits, _ := strings.Cut(strings.TrimSpace(string(text)), ":")
	seq, seqErr := strconv.ParseUint(number, 10, 64)
	mac, macErr := hex.DecodeString(digits)
	if seqErr != nil || macErr != nil || seq == 0 || len(mac) != sha256.Size {
		return errors.New("a head is a record's number, a colon and 64 hexadecimal digits, " +
			"as `cordon audit verify` prints it")
	}
	*h = Head{seq, hex.EncodeToString(mac)}
	return nil
}
