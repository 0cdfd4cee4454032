package agent

import (
	"encoding/json"
	"maps"
	"path"
	"slices"
	"testing"

	"github.com/cordon/cordon/profiles"
)

func TestPresetsAreWellFormed(t *testing.T) {
	for _, name := range profiles.AgentNames() {
		p := mustLoad(t, name)
		patterns := slices.Concat(p.QuietHosts, p.Inherit, p.PrivateEnv, p.SharedEnv, p.Mounts, privateVariables,
			slices.Collect(maps.Values(p.Programs)))
		objects := []string{p.Managed.Text}
		for _, setting := range p.Settings {
			patterns, objects = append(patterns, setting.Path), append(objects, setting.Set)
		}
		for _, pattern := range patterns {
			if _, err := path.Match(pattern, ""); err != nil || pattern == "" {
				t.Errorf("%s: the pattern %q: %v", name, pattern, err)
			}
		}
		for _, text := range objects {
			if text != "" && !json.Valid([]byte(text)) {
				t.Errorf("%s: %s is not JSON", name, text)
			}
		}
		for _, w := range p.Wrappers {
			if w.Match.SubexpIndex("command") < 0 {
				t.Errorf("%s: %s has no command", name, w.Match)
			}
		}
		for _, provider := range p.Providers {
			for _, key := range provider.Keys {
				if matchesAny(p.Inherit, key) || matchesAny(p.SharedEnv, key) {
					t.Errorf("%s: the real %s would be passed on", name, key)
				}
			}
		}
	}
	if _, err := LoadPreset("../policy/guarded"); err == nil {
		t.Error("a file that is no preset was loaded")
	}
}
