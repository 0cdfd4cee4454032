package policy

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
)

// Withdrawn names the first thing that a sandbox of p has, that later does not allow, and that cannot be taken from a
// sandbox while it runs. It returns "" if there is none. It leaves out what is decided anew for each command or
// connection, such as the command lists, the limits and the hosts. It does no I/O.
//
// Deprecated: Withdrawn is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) Withdrawn(later *Policy) string {
	was, is := p.Config, later.Config
	modes := []string{"strict", "approval", "auto"}
	for _, change := range []struct {
		what       string
		isNarrower bool
	}{
		{"the workspace", p.Workspace != later.Workspace},
		{"the image", p.imageDiffers(later)},
		{"the mounts", p.losesMount(later)},
		{"cordon's own files", slices.ContainsFunc(later.Hidden, func(path string) bool {
			return p.isMounted(path) && !slices.Contains(p.Hidden, path)
		})},
		{"the masked paths", addsTo(was.Filesystem.Masked, is.Filesystem.Masked) ||
			addsTo(is.Filesystem.Unmasked, was.Filesystem.Unmasked) || p.Guarded.StandIns && !later.Guarded.StandIns},
		{"the protected paths", addsTo(was.Filesystem.Protected, is.Filesystem.Protected) ||
			addsTo(was.Filesystem.Switches, is.Filesystem.Switches) ||
			addsTo(was.Filesystem.ProjectSettings, is.Filesystem.ProjectSettings) ||
			addsTo(is.Filesystem.Unprotected, was.Filesystem.Unprotected) || p.Guarded.ByClass && !later.Guarded.ByClass},
		{"the secrets", losesSecret(was.Secrets, is.Secrets)},
		{"network.ssh_agent", addsTo(later.Network.sshHosts, p.Network.sshHosts)},
		{"network.publish", losesPort(p.Network.published, later.Network.published)},
		{"network.dns", was.Network.DNS != "addresses" && is.Network.DNS == "addresses"},
		{"network.proxy_ports", addsTo(was.Network.ProxyPorts, is.Network.ProxyPorts)},
		{"network.max_connections", isLower(was.Network.MaxConnections, is.Network.MaxConnections)},
		{"network.idle_timeout", isLower(was.Network.IdleTimeout, is.Network.IdleTimeout)},
		{"security.directory_mode",
			slices.Index(modes, is.Security.DirectoryMode) < slices.Index(modes, was.Security.DirectoryMode)},
		{"environment.user", p.Account() != later.Account()},
		{"environment.ignore_settings", addsTo(was.Environment.IgnoreSettings, is.Environment.IgnoreSettings)},
		{"limits.tmp_size", isLower(was.Limits.TmpSize, is.Limits.TmpSize)},
		{"stage.enabled", was.Stage.Enabled != is.Stage.Enabled},
	} {
		if change.isNarrower {
			return change.what
		}
	}
	return ""
}

// Lacks names the first thing that later allows, and that a sandbox of p cannot be given. Without one it is "".
//
// Deprecated: Lacks is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) Lacks(later *Policy) string {
	was, is := p.Config, later.Config
	switch {
	case len(is.Secrets) > len(was.Secrets):
		return "the secrets"
	case addsTo(later.BlockedFiles, p.BlockedFiles) && addsTo(is.Commands.Blocked, was.Commands.Blocked):
		return "commands.blocked"
	case addsTo(p.Network.Loopback(), later.Network.Loopback()):
		return "the ports of the host's loopback"
	case isLower(is.Limits.Memory, was.Limits.Memory):
		return "limits.memory"
	}
	return later.Withdrawn(p)
}

// addsTo reports whether other has an entry that list lacks.
func addsTo[T comparable](list, other []T) bool {
	return slices.ContainsFunc(other, func(entry T) bool { return !slices.Contains(list, entry) })
}

// isLower compares two limits, of which zero is none.
func isLower[T ~int64](was, is T) bool { return is != 0 && (was == 0 || is < was) }

func losesPort(was, is map[uint16]uint16) bool {
	lost := maps.Clone(was)
	maps.DeleteFunc(lost, func(hostPort, port uint16) bool { return is[hostPort] == port })
	return len(lost) > 0
}

func (p *Policy) losesMount(later *Policy) bool {
	was, is := p.Config.Filesystem, later.Config.Filesystem
	hasSameLists := slices.Equal(was.System, is.System) && slices.Equal(was.Toolchains, is.Toolchains)
	for _, m := range p.Mounts {
		// With the same lists, a system directory or toolchain is gone only because the host has removed it.
		if hasSameLists && !m.Writable && !p.IsChosen(m.Path) {
			continue
		}
		now, isMounted := later.mountOf(m.Path)
		if !isMounted || m.Writable && !now.Writable || m.AsOwner && !now.AsOwner {
			return true
		}
	}
	return slices.ContainsFunc(later.Mounts, func(m Mount) bool { return !m.Writable && p.CanWrite(m.Path) })
}

// losesSecret reports whether a secret is gone or has changed, or whether a new one has rules for a host's requests.
func losesSecret(was, is []Secret) bool {
	lacks := func(list []Secret, s Secret) bool {
		return !slices.ContainsFunc(list, func(other Secret) bool { return bytes.Equal(s.json(), other.json()) })
	}
	return slices.ContainsFunc(was, func(s Secret) bool { return lacks(is, s) }) ||
		slices.ContainsFunc(is, func(s Secret) bool { return len(s.Allow) > 0 && lacks(was, s) })
}

func (s Secret) json() []byte {
	text, _ := json.Marshal(s) // Every type in Config can be encoded.
	return text
}
