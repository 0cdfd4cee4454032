package sandbox

import (
	"github.com/cordon/cordon/sandbox/internal/mountplan"
	"github.com/cordon/cordon/sandbox/internal/rootfs"
)

// addLinks creates symlinks in a running sandbox. A failure is only logged: each symlink is a second name for a mount,
// and what an earlier command has put in its way must not keep later ones from starting.
func (s *Sandbox) addLinks(links []Link) {
	if len(links) == 0 {
		return
	}
	err := s.withMounts(func() error {
		plan := s.mounts.plan
		onRoot, private, err := plan.PlaceMoreSymlinks(s.layout.links, plannedLinks(links), s.mounts.request.Home)
		if err != nil {
			return err
		}
		for _, link := range private {
			if err := s.ns.Symlink(plan.Innermost(link.Path).Path, link.Path, link.Target, s.layout.owner); err != nil {
				return err
			}
		}
		return s.layout.addRootSymlinks(onRoot)
	})
	if err != nil {
		s.logger.Info("a directory is in the sandbox only under its real path", "error", err)
	}
}

func (l layout) addRootSymlinks(links []mountplan.Symlink) error {
	for _, link := range links {
		err := l.changeRootAt(link.Path, func(root *rootfs.Root) error { return root.Symlink(link.Target, link.Path) })
		if err != nil {
			return err
		}
	}
	return nil
}

func plannedLinks(links []Link) []mountplan.Symlink {
	var converted []mountplan.Symlink
	for _, link := range links {
		converted = append(converted, mountplan.Symlink(link))
	}
	return converted
}
