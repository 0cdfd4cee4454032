package session

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/internal/pathguard"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/homes"
)

// This file decides how long a home lasts, and what else is kept with it.

// outlastsCIJob reports whether a stored home would serve more than one CI job, and so must not be used. That is so
// under the ci profile for a server or a program that embeds cordon, which know of no job.
func outlastsCIJob(p *policy.Policy) bool { return p.HasJobScope() && p.CIJob() == nil }

func projectOf(p *policy.Policy) string { return cmp.Or(p.CIJob().Project, p.Workspace) }

func hasCache(p *policy.Policy, writable bool) bool {
	return writable && p.CIJob() != nil && len(p.Config.CI.Cache) > 0
}

// cacheBinds returns the mounts of ci.cache.
func cacheBinds(principal *auth.Principal, writable bool) (binds []sandbox.Bind) {
	p := principal.Policy
	if !hasCache(p, writable) {
		return nil
	}
	cache := homes.CacheOf(p.StateDir, projectOf(p), principal.ID)
	for _, entry := range p.Config.CI.Cache {
		rest := filepath.Clean(strings.TrimPrefix(entry, "~/"))
		binds = append(binds, sandbox.Bind{
			Source: homes.CachePart(cache, rest), Path: filepath.Join(p.CommandHome(), rest), IsStore: true,
		})
	}
	return binds
}

// keepWithJob has the tracker keep its records in a CI job's directory, if the files that they are about end with the
// job too. Records about any other file must stay, or a job could unmask that file for the next one.
func keepWithJob(opts *pathguard.Options, p *policy.Policy) {
	job := p.CIJob()
	if job == nil {
		return
	}
	opts.CIJobDir = job.Dir
	if p.WritesEndWithJob(p.Mounts) {
		opts.StateDir = job.Dir
	}
}

// labelHome notes whose the home and the cache of a new sandbox are, for "cordon home".
func labelHome(principal *auth.Principal, spec sandbox.Spec) error {
	p := principal.Policy
	job := p.CIJob()
	if p.HasJobScope() && p.CanWrite(p.Workspace) && (job == nil || !job.IsScratch) {
		// This directory is how a later policy.Load knows not to trust the workspace's symlinks.
		if err := os.MkdirAll(p.Homes(p.Workspace, true), 0o700); err != nil {
			return fmt.Errorf("noting the workspace: %w", err)
		}
	}
	// A label is only shown, and a home works without one. There is none to label if a mount covers the home.
	writable := spec.HomeStore == principal.HomeStore(true)
	label := homes.Label{Kind: homes.ReadOnly, Workspace: p.Workspace, Caller: principal.Name}
	if writable {
		label.Kind = homes.Writable
	}
	if writable || spec.HomeStore == principal.HomeStore(false) {
		_ = homes.Describe(spec.HomeStore, label)
	}
	if hasCache(p, writable) {
		label.Kind, label.Workspace = homes.Cache, projectOf(p)
		_ = homes.Describe(homes.CacheOf(p.StateDir, label.Workspace, principal.ID), label)
	}
	return nil
}
