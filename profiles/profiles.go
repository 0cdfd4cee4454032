// Package profiles holds the data that is built into cordon: the policy
// profiles, the agents' presets, the system call lists and the AppArmor profile.
//
// The names of the policy profiles are stable, as values of the configuration key "profile". Their contents may
// change between releases. The Go API here is exported only because cordon's other packages need it.
package profiles

import (
	"embed"
	"fmt"
	"slices"
	"strings"
)

//go:embed policy/*.yaml
var policies embed.FS

//go:embed agents/*.yaml
var agents embed.FS

//go:embed seccomp.json
var seccomp string

//go:embed apparmor/cordon
var appArmor string

//go:embed starter.yaml
var starter string

// Default is the profile in force when none is named.
//
// Deprecated: Default is exported for cordon's own use, and is not part of the stable API.
const Default = "workspace"

// CI names the profile under which cordon also exchanges files with a CI runner.
//
// Deprecated: CI is exported for cordon's own use, and is not part of the stable API.
const CI = "ci"

// packagedBinary is the path that the AppArmor profile attaches to as shipped.
const packagedBinary = "/usr/bin/cordon"

// Names lists the policy profiles.
//
// Deprecated: Names is exported for cordon's own use, and is not part of the stable API.
func Names() []string {
	return []string{Default, "readonly", "strict", CI}
}

// Policy returns the named profile as configuration files, lowest layer first.
//
// Deprecated: Policy is exported for cordon's own use, and is not part of the stable API.
func Policy(name string) ([][]byte, error) {
	if !slices.Contains(Names(), name) {
		return nil, fmt.Errorf("unknown profile %q: choose one of %s", name, strings.Join(Names(), ", "))
	}
	var layers [][]byte
	for _, file := range []string{"base", "guarded", name} {
		data, err := policies.ReadFile("policy/" + file + ".yaml")
		if err != nil {
			return nil, err
		}
		layers = append(layers, data)
	}
	return layers, nil
}

// AgentNames lists the presets of "cordon agent".
//
// Deprecated: AgentNames is exported for cordon's own use, and is not part of the stable API.
func AgentNames() []string { return []string{"claude", "codex", "gemini", "opencode", "custom"} }

// Agent returns the named preset, in YAML.
//
// Deprecated: Agent is exported for cordon's own use, and is not part of the stable API.
func Agent(name string) ([]byte, error) {
	if !slices.Contains(AgentNames(), name) {
		return nil, fmt.Errorf("there is no preset for %q: choose one of %s", name, strings.Join(AgentNames(), ", "))
	}
	return agents.ReadFile("agents/" + name + ".yaml")
}

// StarterConfig returns a commented configuration file that changes nothing.
//
// Deprecated: StarterConfig is exported for cordon's own use, and is not part of the stable API.
func StarterConfig() string { return starter }

// Seccomp returns the system call lists as JSON.
//
// Deprecated: Seccomp is exported for cordon's own use, and is not part of the stable API.
func Seccomp() []byte { return []byte(seccomp) }

// AppArmor returns a profile that lets the program at the absolute path binary,
// and no other, create user namespaces where Ubuntu restricts them.
//
// Deprecated: AppArmor is exported for cordon's own use, and is not part of the stable API.
func AppArmor(binary string) string {
	var literal strings.Builder
	for _, b := range []byte(binary) {
		// AppArmor reads the path as a pattern, so special bytes are escaped to make it match only this file.
		if b < ' ' || strings.IndexByte(`"\*?[]{}^@,`, b) >= 0 {
			fmt.Fprintf(&literal, `\x%02x`, b)
		} else {
			literal.WriteByte(b)
		}
	}
	return strings.Replace(appArmor, packagedBinary, literal.String(), 1)
}
