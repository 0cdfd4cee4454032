// Package agent fits cordon to a coding agent, for "cordon agent".
//
//	the agent's sandbox                 cordon                      the commands' sandbox
//	agent -> shim at /bin/bash --> [Runner] -> supervisor ------> the real bash
//
// A [Preset] is the data on one agent. [Prepare] turns it into options for the policy and the supervisor. Package
// inside has the two roles that cordon's own binary plays in the agent's sandbox.
package agent

import (
	"bytes"
	"fmt"
	"path"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/cordon/cordon/profiles"
)

// A Preset says how one agent is installed, finds its model and starts its shell. Lists of variables and hosts may
// have patterns with "*".
type Preset struct {
	Name string `yaml:"-"`
	// Program is looked for in PATH. It is empty if the user names it. Args come before the user's own.
	Program string   `yaml:"program"`
	Args    []string `yaml:"args"`

	Providers []Provider `yaml:"providers"`
	// LoginHosts are allowed, and LoginPorts published, if no provider has a key.
	LoginHosts []string `yaml:"login_hosts"`
	LoginPorts []string `yaml:"login_ports"`
	// QuietHosts are those of telemetry and updates. Their refusal gets no hint.
	QuietHosts []string `yaml:"quiet_hosts"`
	// PlaceholderSuffix ends the placeholders of the keys.
	PlaceholderSuffix string `yaml:"placeholder_suffix"`

	// Inherit lists the host's variables that the agent gets, and Env has more.
	Inherit []string          `yaml:"inherit"`
	Env     map[string]string `yaml:"env"`
	// CommandEnv has the variables that the agent would set for each command. Whatever else it sets is passed on as a
	// part of that command, unless PrivateEnv lists it and SharedEnv does not.
	CommandEnv map[string]string `yaml:"command_env"`
	PrivateEnv []string          `yaml:"private_env"`
	SharedEnv  []string          `yaml:"shared_env"`
	// OutputFiles lists variables that name a file in the agent's home, to which a command is to append.
	OutputFiles []string `yaml:"output_files"`
	// Programs are those that the agent would put on its commands' PATH. Each is "." for the agent's own binary,
	// or a pattern among its npm dependencies. If the agent is a lone binary, that also stands in for a match that
	// would have another name than the program.
	Programs map[string]string `yaml:"programs"`

	// Mounts and Settings are patterns, relative to the home. Mounts are read-only, and commands get them too.
	Mounts   []string  `yaml:"mounts"`
	Settings []Setting `yaml:"settings"`
	// Moved says where such a path, and all beneath it, lies on the host if the variable that it names is set.
	Moved map[string]string `yaml:"moved"`

	// Managed is a settings file in JSON that outranks the user's and the project's.
	Managed ManagedSettings `yaml:"managed"`

	// Skip has regular expressions for scripts that only set the agent's shell up. They succeed without being run.
	Skip     []*regexp.Regexp `yaml:"skip"`
	Wrappers []Wrapper        `yaml:"wrappers"`
}

// A Provider is one service with models.
type Provider struct {
	// Keys are the variables that may hold its API key, and BaseURL is the one that may name another host than Hosts.
	Keys    []string `yaml:"keys"`
	BaseURL string   `yaml:"base_url"`
	Hosts   []string `yaml:"hosts"`
}

// A Setting is a file that the agent rewrites, and so gets a copy of.
type Setting struct {
	Path string `yaml:"path"`
	// Only lists the top-level keys to take from a JSON file. Without it all are taken.
	Only []string `yaml:"only"`
	// Set is a JSON object whose values the copy always has.
	Set string `yaml:"set"`
}

// ManagedSettings are a read-only file at the absolute Path, in the agent's sandbox alone.
type ManagedSettings struct {
	Path string `yaml:"path"`
	Text string `yaml:"text"`
	// RulesFrom is the file, relative to the workspace, to which the agent saves permission rules. Cordon keeps those
	// from the host, and adds them to Text in later runs.
	RulesFrom string `yaml:"rules_from"`
}

// A Wrapper is the text that an agent puts around the model's command.
//
// That text is never run. Cordon runs its own, which is Before, the command as one quoted word, and After. So nothing
// that a pattern lets through can run unchecked.
type Wrapper struct {
	// Match has the model's text as its group "command". Before and After can name other groups as ${name}, which must
	// match nothing that needs quotes.
	Match  *regexp.Regexp `yaml:"match"`
	Before string         `yaml:"before"`
	After  string         `yaml:"after"`
	// Preamble is set if the group is a list of steps that ends with an eval of the model's text. It matches the steps
	// that are the agent's own. A group of another form is checked whole.
	Preamble *regexp.Regexp `yaml:"preamble"`
}

// LoadPreset returns a built-in preset.
func LoadPreset(name string) (Preset, error) {
	text, err := profiles.Agent(name)
	if err != nil {
		return Preset{}, err
	}
	preset := Preset{Name: name}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(&preset); err != nil {
		return Preset{}, fmt.Errorf("the preset %s: %w", name, err)
	}
	return preset, nil
}

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matches, _ := path.Match(pattern, name) // A test checks that the presets' patterns are well-formed.
		return matches
	})
}
