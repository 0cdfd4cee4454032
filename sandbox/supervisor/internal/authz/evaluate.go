// Package authz decides what a principal may do.
//
// [Evaluator.Evaluate] is the only way to a decision. Running a command, checking it and
// previewing it all go through it, and so cannot disagree.
package authz

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/semaphore"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/internal/pathguard"
	"github.com/cordon/cordon/sandbox/internal/safefile"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/vet"
)

// largeText is the size from which texts are vetted one at a time. A hostile one can take hundreds of megabytes.
const largeText = 32 << 10

// A Subject is something that a principal asks to do. See subjects.go.
type Subject interface {
	decide(p *auth.Principal, granted policy.Grants) Decision
	// vettedBytes is the size of the text that decide gives to the vetter.
	vettedBytes() int
}

// A Decision is the answer to a Subject.
type Decision struct {
	policy.Decision
	// Cwd is the directory that the subject would act in.
	Cwd string
}

func deny(about policy.Subject, reason string, hints ...string) policy.Decision {
	return policy.Decision{Action: policy.Deny, About: about, Reason: reason, Hints: hints}
}

// overrule turns the decision into a denial, and keeps what the vetter found.
func (d *Decision) overrule(about policy.Subject, reason string, hints ...string) {
	if d.Action != policy.Deny {
		d.Action, d.About, d.Reason, d.Hints, d.Needs = policy.Deny, about, reason, hints, nil
	}
}

// Refusal returns an error of the kind for a decision that is not to allow, with the code of what it is about.
func (d Decision) Refusal(kind failure.Kind, prefix string) *failure.Error {
	err := failure.New(kind, "%s%s", prefix, d.Reason)
	if d.About == policy.AboutDirectory {
		err.Code = failure.CodeDirectory
	}
	return err
}

// An Evaluator makes decisions. It is safe for concurrent use.
type Evaluator struct {
	tokens  *auth.TokenStore
	vetSlot *semaphore.Weighted
}

// New returns an evaluator that keeps the tokens' workspaces apart.
func New(tokens *auth.TokenStore) *Evaluator { return &Evaluator{tokens, semaphore.NewWeighted(1)} }

// Evaluate decides on a subject, for a principal whose session has the grants. It
// reads the host's directories and the tokens, and changes nothing. An error means
// that there is no decision, and so that nothing may be done.
func (e *Evaluator) Evaluate(
	ctx context.Context, p *auth.Principal, granted policy.Grants, s Subject,
) (Decision, error) {
	release, err := e.acquireVetSlot(ctx, s.vettedBytes())
	if err != nil {
		return Decision{}, err
	}
	defer release()

	d := s.decide(p, granted)
	if d.Action == policy.Deny || len(d.Directories) == 0 {
		return d, nil
	}
	if err := e.denyOthersWorkspaces(p, &d); err != nil {
		return Decision{}, err
	}
	denyRestrictedDirectories(p.Policy, &d)
	return d, nil
}

// Vet judges bash text by the principal's rules, with no regard to where it would run.
func (e *Evaluator) Vet(ctx context.Context, p *auth.Principal, script string, chain bool) (vet.Report, error) {
	release, err := e.acquireVetSlot(ctx, len(script))
	if err != nil {
		return vet.Report{}, err
	}
	defer release()
	return p.Policy.Vetter().Judge(vet.Analyze(script, vet.Context{}), vet.JudgeOptions{Chain: chain}), nil
}

func (e *Evaluator) acquireVetSlot(ctx context.Context, size int) (release func(), _ error) {
	if size < largeText {
		return func() {}, nil
	}
	if e.vetSlot.Acquire(ctx, 1) != nil {
		return nil, fmt.Errorf("other large commands are being vetted: %w", context.Cause(ctx))
	}
	return func() { e.vetSlot.Release(1) }, nil
}

// denyOthersWorkspaces keeps a token from being granted a directory that overlaps another token's workspace.
func (e *Evaluator) denyOthersWorkspaces(p *auth.Principal, d *Decision) error {
	if !p.IsToken {
		return nil
	}
	tokens, unreadable, err := e.tokens.List()
	// A record that cannot be read may name any workspace.
	if err := errors.Join(append(unreadable, err)...); err != nil {
		return failure.New(failure.Storage, "the other tokens' workspaces could not be checked: %w", err)
	}
	for _, t := range tokens {
		if t.Workspace == "" || t.Workspace == p.Policy.Workspace {
			continue
		}
		for _, dir := range d.Directories {
			if safefile.Within(dir, t.Workspace) || safefile.Within(t.Workspace, dir) {
				d.overrule(policy.AboutDirectory, dir+" cannot be approved: it may hold another token's workspace")
			}
		}
	}
	return nil
}

// denyRestrictedDirectories refuses to grant a directory that would be masked or protected if it lay inside a mount.
func denyRestrictedDirectories(p *policy.Policy, d *Decision) {
	rules := PathRules(p.Guarded)
	for _, dir := range d.Directories {
		var flag string
		switch {
		case rules.Masks(dir, "/"):
			flag = "--unmask"
		case rules.Protects(dir, "/"):
			flag = "--unprotect"
		default:
			continue
		}
		d.overrule(policy.AboutDirectory, dir+" cannot be approved: it is masked or protected",
			fmt.Sprintf("The operator can lift that with %s %s.", flag, vet.Quote([]string{dir})))
	}
}

// PathRules compiles a policy's masked and protected patterns.
func PathRules(g policy.Guarded) *pathguard.Rules {
	rules := pathguard.NewRules(g.Masked, g.Unmasked, g.Protected, g.Unprotected)
	if g.ByClass {
		return rules.ByClass(g.Switches, g.ProjectSettings)
	}
	return rules
}
