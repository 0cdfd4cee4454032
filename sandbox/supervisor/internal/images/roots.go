package images

import (
	"context"
	"errors"
	"io/fs"
	"sync"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/internal/image"
	"github.com/cordon/cordon/sandbox/internal/rootfs"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
)

// Roots opens the images that commands run in, and keeps them from being removed until it is closed. It is safe for
// concurrent use.
type Roots struct {
	Store *Store

	mu       sync.Mutex
	isClosed bool
	// held has one handle for each image, by its ID.
	held map[string]*image.Image
}

// Open returns the policy of commands that run in the image, which it pulls if need be.
func (r *Roots) Open(ctx context.Context, p *policy.Policy, reference string) (*policy.Policy, error) {
	if err := p.CheckImageSource(reference); err != nil {
		return nil, failure.From(err, failure.Config)
	}
	img, err := r.Store.Open(ctx, p, reference)
	if err != nil {
		return nil, err
	}
	inImage, err := p.InImage(policy.Image{
		Reference: reference, Digest: img.Digest, Dir: img.Root, Files: files{rootfs.Tree(img.Root)},
		Env: img.Env, User: img.User, WorkingDir: img.WorkingDir,
	})
	if err != nil {
		return nil, failure.From(errors.Join(err, img.Close()), failure.Config)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.isClosed:
		return nil, errors.Join(failure.ErrClosed, img.Close())
	case r.held[img.ID] != nil:
		return inImage, img.Close()
	case r.held == nil:
		r.held = map[string]*image.Image{}
	}
	r.held[img.ID] = img
	return inImage, nil
}

// Close lets the images be removed. Their sandboxes must have been closed.
func (r *Roots) Close() (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, img := range r.held {
		err = errors.Join(err, img.Close())
	}
	r.isClosed, r.held = true, nil
	return err
}

// files implements policy.ImageFiles.
type files struct{ rootfs.Tree }

func (f files) LookUpUser(text string) (policy.Account, string, error) {
	user, err := f.Tree.LookUpUser(text)
	return policy.Account{Name: user.Name, UID: user.UID, GID: user.GID}, user.Home, err
}

func (f files) Resolve(path string) (string, fs.FileInfo, error) {
	real, info, err := f.Tree.Resolve(path)
	switch {
	case rootfs.IsAbsent(err):
		return "", nil, nil
	case err != nil:
		return "", nil, err
	}
	return real, info, nil
}
