package policy

import (
	"errors"
	"fmt"
)

// ApprovableHost returns the entry of network.allow that a person can approve for
// text, and a port that it covers. Addresses and wildcards are for the operator to list.
//
// Deprecated: ApprovableHost is exported for cordon's own use, and is not part of the stable API.
func ApprovableHost(text string) (entry string, port uint16, err error) {
	entries, err := parseHostEntry(text)
	if err != nil {
		return "", 0, err
	}
	switch e := entries[0]; {
	case len(entries) > 1 || e.name == "" || e.name[0] == '*':
		return "", 0, errors.New("only a single name can be, and not an address, a wildcard or localhost")
	case e.port == anyPort:
		return e.name, 443, nil
	default:
		return fmt.Sprintf("%s:%d", e.name, e.port), e.port, nil
	}
}
