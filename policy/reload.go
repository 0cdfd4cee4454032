package policy

import (
	"bytes"
	"fmt"
	"os"
	"slices"
)

// fixedKeys cannot change while a server runs.
func fixedKeys() []string {
	return []string{
		"state_dir", "server.name", "server.version", "server.description", "security.refuse_chown",
		"limits.cgroup_parent", "stage.enabled", "stage.max_size", "stage.expiry", "audit.enabled", "audit.execs",
	}
}

// Reload reads the configuration files again, and returns the policy that they give with the same flags and
// environment. kept lists the keys that have changed and cannot change in a running server. They have their old values.
//
// Deprecated: Reload is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) Reload() (_ *Policy, kept []string, _ error) {
	running := p.Config
	for _, f := range running.files {
		// readFiles would pass over a default file that has gone, and a pipe is empty by now. Either may allow more.
		info, err := os.Stat(f.name)
		if err != nil {
			return nil, nil, fmt.Errorf("%w; to do without a file that is in use, leave it empty or restart", err)
		}
		if !info.Mode().IsRegular() {
			return nil, nil, fmt.Errorf("%s is not a regular file, and so cannot be read again", f.name)
		}
	}
	files, err := running.readFiles()
	if err != nil {
		return nil, nil, err
	}
	opts := running.flags
	opts.pinned = nil
	c, err := build(opts, files)
	if err != nil {
		return nil, nil, err
	}

	kept = slices.DeleteFunc(append(fixedKeys(), fleetKeys()...), func(key string) bool {
		return bytes.Equal(c.field(key).json(), running.field(key).json())
	})
	// A listener cannot start or stop speaking TLS.
	if (c.Server.TLSCert == "") != (running.Server.TLSCert == "") {
		kept = append(kept, "server.tls_cert", "server.tls_key")
	}
	for _, key := range kept {
		c.flags.pinned = append(c.flags.pinned, running.field(key))
	}
	c.applyPinned()
	reloaded, err := resolve(c)
	return reloaded, kept, err
}

// applyPinned gives the keys that Reload has kept their old values. The tokens' policies get them in this way too.
func (c *Config) applyPinned() {
	for _, old := range c.flags.pinned {
		c.field(old.key).value.Set(old.value)
		c.record(old.key, origin{place: "the start of the server"}, false)
	}
}
