// Package auth turns what a caller presents into a [Principal], and keeps the tokens.
package auth

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
)

// A Permission is something that a token may do. The values are those of supervisor.Permission.
type Permission string

// The permissions.
const (
	Vet    Permission = "vet"
	Read   Permission = "read"
	Write  Permission = "write"
	System Permission = "system"
)

func allPermissions() []Permission { return []Permission{Vet, Read, Write, System} }

// normalize returns the permissions in their usual order, with the one that others imply.
func normalize(given []Permission) ([]Permission, error) {
	for _, p := range given {
		if !slices.Contains(allPermissions(), p) {
			return nil, failure.New(failure.Invalid, "unknown permission %q: choose from vet, read, write, system", p)
		}
	}
	if len(given) == 0 {
		return nil, failure.New(failure.Invalid, "a token needs at least one of the permissions vet, read, write, system")
	}
	impliesRead := slices.Contains(given, Write) || slices.Contains(given, System)
	return slices.DeleteFunc(allPermissions(), func(p Permission) bool {
		return !slices.Contains(given, p) && (p != Read || !impliesRead)
	}), nil
}

// A Principal is an authenticated caller. Sessions, approvals, change sets and private homes each belong to one.
type Principal struct {
	// ID is unique, and is stored with what the principal owns. Name is the user in
	// the log, and can be given to a new token after this one is revoked.
	ID, Name    string
	Permissions []Permission
	// Policy is the one that holds for this caller, which for a token may not be the server's.
	Policy *policy.Policy
	// IsToken says that the principal is a token of the store or of server.tokens_file,
	// and so can be revoked or expire.
	IsToken bool
	// IsOperator says that the principal is the user who runs cordon, whom no share binds.
	IsOperator bool
	// Generation counts the reloads that came before Policy.
	Generation int
	// Root is nil unless the principal is in a session that has an overlay over its image.
	Root interface {
		Lstat(path string) (unix.Stat_t, error)
	}
	// expires is the end of a token's TTL, or zero.
	expires time.Time
	// current is nil unless the principal came from Updatable.
	current *atomic.Pointer[Principal]
}

// Updatable returns a copy of the principal, for a session to keep.
func (p *Principal) Updatable() *Principal {
	own := *p
	own.current = &atomic.Pointer[Principal]{}
	return &own
}

// Update sets what Current returns. The principal must have come from Updatable.
func (p *Principal) Update(reloaded *Principal) { p.current.Store(reloaded) }

// Current returns the principal as it has been since the last Update, or else p.
func (p *Principal) Current() *Principal {
	if p.current == nil {
		return p
	}
	return cmp.Or(p.current.Load(), p)
}

// Has reports whether the principal has the permission.
func (p *Principal) Has(permission Permission) bool {
	return slices.Contains(p.Permissions, permission)
}

// MayWrite reports whether any command of the principal can get a writable mount.
func (p *Principal) MayWrite() bool {
	return p.Has(Write) && slices.ContainsFunc(p.Policy.Mounts, func(m policy.Mount) bool { return m.Writable })
}

// WritesUnasked reports whether the principal's commands get writable mounts without an approval.
func (p *Principal) WritesUnasked() bool {
	return p.MayWrite() && !slices.Contains(p.Policy.Config.Commands.Approve, policy.Write)
}
