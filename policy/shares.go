package policy

import (
	"cmp"
	"errors"
	"fmt"
)

// A Share bounds what all the sessions of one token use together. A limit that the operator has not set has a default,
// which is all of the server's total but a reserve. One that is set to zero in limits.per_token is the whole total.
type Share struct {
	// Sessions also bounds MCP's own sessions, at four times the number.
	Sessions int64 `json:"sessions,omitzero"`
	Jobs     int64 `json:"jobs,omitzero"`
	// Connections are those to the HTTP server.
	Connections int64   `json:"connections,omitzero"`
	Memory      Size    `json:"memory,omitzero"`
	CPUs        float64 `json:"cpus,omitzero"`
	Pids        int64   `json:"pids,omitzero"`
	// Spool is the disk space of the output that is kept for jobs.
	Spool Size `json:"spool,omitzero"`
}

const (
	// Below this a job is killed before its program has been loaded.
	minMemory = 1 << 20
	// These are the kernel's own bounds.
	maxPids, minCPUs, maxCPUs = 1 << 22, 0.01, 1 << 16
	// A share also holds each sandbox's pid 1, and the process that sets the sandbox up.
	minSharedMemory Size = 32 << 20
	minSharedPids        = 32
)

// check returns the first of the share's keys that has an impossible value, and what is wrong with it.
func (s Share) check() (key string, _ error) {
	switch {
	case s.Memory != 0 && s.Memory < minSharedMemory:
		return "memory", fmt.Errorf("a sandbox needs at least %v", minSharedMemory)
	case s.CPUs != 0 && !(s.CPUs >= minCPUs && s.CPUs <= maxCPUs):
		return "cpus", fmt.Errorf("it must lie between %v and %d", minCPUs, maxCPUs)
	case s.Pids != 0 && (s.Pids < minSharedPids || s.Pids > maxPids):
		return "pids", fmt.Errorf("it must lie between %d and %d", minSharedPids, maxPids)
	case min(s.Sessions, s.Jobs, s.Connections, int64(s.Spool)) < 0:
		return "sessions, jobs, connections or spool", errors.New("it cannot be less than 0")
	}
	return "", nil
}

func (c *Config) checkShares() error {
	if total := c.Limits.TotalMemory; total != 0 && total < minSharedMemory {
		return c.invalid("limits.total_memory", "a sandbox needs at least %v", minSharedMemory)
	}
	if key, err := c.Limits.PerToken.check(); err != nil {
		return c.invalid("limits.per_token."+key, "%v", err)
	}
	return nil
}

// overrideShare lays a token's own limits over limits.per_token.
func (c *Config) overrideShare(own Share) {
	keys := fieldOf(&c.Limits.PerToken).children()
	for i, given := range fieldOf(&own).children() {
		if !given.value.IsZero() {
			keys[i].value.Set(given.value)
			c.record("limits.per_token."+given.key, origin{place: "the token"}, false)
		}
	}
}

// fitLimits lowers each command's limits to those that it shares with others. So its runtime sizes itself to what it
// can really have, and cgroup v1 refuses a CPU quota above the parent's anyway.
func (c *Config) fitLimits() {
	limits := &c.Limits
	fit(c, "limits.memory", &limits.Memory, "limits.total_memory", limits.TotalMemory)
	if c.flags.scope != nil {
		fit(c, "limits.memory", &limits.Memory, "limits.per_token.memory", limits.PerToken.Memory)
		fit(c, "limits.pids", &limits.Pids, "limits.per_token.pids", limits.PerToken.Pids)
		fit(c, "limits.cpus", &limits.CPUs, "limits.per_token.cpus", limits.PerToken.CPUs)
	}
}

// fit lowers a limit to a shared one, unless that is zero. It records the origin even if the limit was low enough,
// because a limit that the operator has set needs a cgroup.
func fit[T Size | int64 | float64](c *Config, key string, limit *T, sharedKey string, shared T) {
	if shared > 0 {
		*limit = min(cmp.Or(*limit, shared), shared)
		c.record(key, origin{place: "at most " + sharedKey}, true)
	}
}
