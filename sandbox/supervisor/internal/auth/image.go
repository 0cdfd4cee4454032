package auth

import (
	"context"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
)

// lookupImageTimeout bounds the opening of an image in Lookup, which has no context. The image is in the store by then,
// unless its directory has changed.
const lookupImageTimeout = 5 * time.Second

// An ImageOpener returns the policy of commands that run in the image with that reference.
type ImageOpener func(ctx context.Context, p *policy.Policy, reference string) (*policy.Policy, error)

// An ImageError says that a principal's image could not be opened.
type ImageError struct {
	Principal *Principal
	Err       error
}

func (e *ImageError) Error() string { return e.Err.Error() }
func (e *ImageError) Unwrap() error { return e.Err }

type imageKey struct {
	policy    *policy.Policy
	reference string
}

// InImage returns the principal with an image as its root. An empty reference stands for the one that the principal's
// configuration names, if any. A reference keeps leading to the same image until the next reload.
func (a *Authenticator) InImage(ctx context.Context, p *Principal, reference string) (*Principal, error) {
	if reference == "" {
		reference = p.Policy.Config.Filesystem.Image
	}
	if reference == "" {
		return p, nil
	}
	if a.OpenImage == nil {
		return nil, failure.New(failure.Config, "the image %s cannot be opened here", reference)
	}
	images, key := &a.current.Load().images, imageKey{p.Policy.OnHost(), reference}
	known, isKnown := images.Load(key)
	if !isKnown {
		opened, err := a.OpenImage(ctx, key.policy, reference)
		if err != nil {
			return nil, &ImageError{p, err}
		}
		known, _ = images.LoadOrStore(key, opened)
	}
	own := *p
	own.Policy, _ = known.(*policy.Policy) // The map holds nothing else.
	return &own, nil
}

// OpenImages opens the images of the server, of its templates and of the tokens in its file, so that no caller waits
// for a pull.
func (a *Authenticator) OpenImages(ctx context.Context) error {
	g := a.current.Load()
	operator := g.operator(g.server.User)
	if _, err := a.InImage(ctx, operator, ""); err != nil {
		return err
	}
	for name, reference := range g.server.Config.Server.Templates {
		if _, err := a.InImage(ctx, operator, reference); err != nil {
			return failure.New(failure.Config, "the template %s: %w", name, err)
		}
	}
	// Whoever uses the file's tokens meets an error in it, and reports that.
	tokens, _ := a.tokens.fromFile()
	for id, t := range tokens {
		if t.Image == "" {
			continue
		}
		holder, err := g.holderOf(id, t)
		if err != nil {
			return err
		}
		if _, err := a.InImage(ctx, holder, ""); err != nil {
			return failure.New(failure.Config, "%s: the token %s: %w", t.File, t.Name, err)
		}
	}
	return nil
}
