package mountplan

import (
	"fmt"
	"slices"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// An Extension says how to add one directory to a running sandbox.
type Extension struct {
	// Tree is what to mount: the directory, and then the entries inside it. It is empty if there is nothing to do.
	Tree Plan
	// Request and Plan describe the sandbox once Tree is mounted.
	Request Request
	Plan    Plan
}

// Extend adds m to the plan p, which was made for r.
//
// The masked paths are hidden in the Tree, and left out of the Plan: losing a protective mount of the plan ends
// the sandbox, while a lost mask is simply put back before the next job.
func (p Plan) Extend(r Request, m Mount, masked []string, stat StatFunc) (Extension, error) {
	parent := p.Innermost(m.Path)
	if parent != nil && parent.Kind == Host && parent.Writable == m.Writable &&
		(m.Layer == "" || m.Layer == parent.Layer) {
		return Extension{Request: r, Plan: p}, nil
	}

	r.Mounts = append(slices.Clone(r.Mounts), m)
	whole, err := New(r, stat)
	if err != nil {
		return Extension{}, err
	}
	added := whole.Subtree(m.Path)
	switch {
	case len(added) == 0 || added[0].Path != m.Path || !added[0].File.IsDir || parent != nil && !parent.IsPrivate():
		return Extension{}, fmt.Errorf("%s is not a directory outside the sandbox's mounts", m.Path)
	case p.HoldsPrivate(m.Path):
		return Extension{}, fmt.Errorf("%s would cover the sandbox's private home or /tmp", m.Path)
	case m.Layer != "" && !safefile.Within(m.Layer, m.Path) && p.EnclosingHostMount(m.Layer) != nil:
		return Extension{}, fmt.Errorf("the layer of %s is not hidden from commands", m.Path)
	}

	withMasks := &builder{plan: slices.Clone(added), stat: stat}
	if err := withMasks.hideAll(masked); err != nil {
		return Extension{}, err
	}
	// The entries elsewhere keep the Files that were really mounted, so that a replaced one is still noticed.
	next := p.filter(func(e Entry) bool { return !safefile.Within(e.Path, m.Path) })
	for _, e := range added {
		next = next.with(e)
	}
	return Extension{Tree: withMasks.plan, Request: r, Plan: next}, nil
}
