package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cordon/cordon/vet"
)

// check looks for mistakes that the type of a key does not catch, and compiles the patterns, the network rules and
// the vetter.
func (c *Config) check() error {
	const (
		// Results are held in memory and sent as one message.
		maxOutput = 64 << 20
		minSpool  = 1 << 10
	)
	switch limits := c.Limits; {
	case limits.Memory != 0 && limits.Memory < minMemory:
		return c.invalid("limits.memory",
			"%d bytes is too little for any program; give a unit, as in 256M", limits.Memory)
	case limits.Pids > maxPids:
		return c.invalid("limits.pids", "the most is %d", maxPids)
	case limits.CPUs != 0 && (limits.CPUs < minCPUs || limits.CPUs > maxCPUs):
		return c.invalid("limits.cpus", "it must lie between %v and %d", minCPUs, maxCPUs)
	case (c.Server.TLSCert == "") != (c.Server.TLSKey == ""):
		return errors.New("server.tls_cert and server.tls_key (--tls-cert, --tls-key) go together")
	case c.Stage.Expiry == 0:
		return c.invalid("stage.expiry", "it must be more than 0, such as 7d")
	case limits.TmpSize == 0:
		return c.invalid("limits.tmp_size", "it must be more than 0")
	case c.Output.SpoolSize < minSpool:
		return c.invalid("output.spool_size", "it must be at least %v", Size(minSpool))
	case c.Output.MaxSize == 0 || c.Output.MaxSize > maxOutput:
		return c.invalid("output.max_size", "it must lie between 1 and %v", Size(maxOutput))
	}
	if err := errors.Join(c.checkShares(), c.checkCI(), c.checkImages()); err != nil {
		return err
	}
	if err := c.checkFleet(); err != nil {
		return err
	}
	for name, value := range c.Environment.Set {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(value, 0) {
			return c.invalid("environment.set", "%q is not a variable that can be set", name)
		}
	}
	patterns, err := c.compilePatterns()
	if err != nil {
		return err
	}
	if err := c.compileSecrets(); err != nil {
		return err
	}
	network, err := c.Network.Rules()
	if bad, ok := errors.AsType[*networkError](err); ok {
		return fmt.Errorf("%s: %w", c.origin(bad.key), err)
	}
	if err != nil {
		return err
	}
	c.patterns, c.network = patterns, network
	return c.checkVet()
}

func (c *Config) checkVet() error {
	vetter, err := c.Vetter()
	c.vetter = vetter
	if err != nil {
		var places []string
		for _, key := range []string{"vet.disable", "vet.severity", "vet.rules"} {
			if c.SetByOperator(key) {
				places = append(places, c.origin(key))
			}
		}
		return fmt.Errorf("%s: %w", strings.Join(places, ", "), err)
	}
	for _, exemption := range c.Vet.Allow {
		known := slices.Contains(c.Vet.Disable, exemption.Rule) ||
			slices.ContainsFunc(vetter.Rules(), func(r vet.Rule) bool { return r.ID == exemption.Rule })
		if !known || exemption.Command == "" {
			return c.invalid("vet.allow", "each entry needs a command and a rule that `cordon rules` lists; "+
				"this one has the rule %q", exemption.Rule)
		}
	}
	return nil
}
