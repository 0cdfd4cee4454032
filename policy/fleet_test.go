package policy

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestFleetSettings(t *testing.T) {
	key := filepath.Join(t.TempDir(), "fleet.key")
	load := func(change string) (*Policy, error) {
		environ := []string{"HOME=" + t.TempDir()}
		for _, setting := range []string{"SERVICE=pods.test", "POD=a-b-12", "PORT=8701", "KEY_FILE=" + key, change} {
			environ = append(environ, "CORDON_SERVER_FLEET_"+setting)
		}
		return Load(Options{Workspace: t.TempDir(), Environ: environ})
	}
	p, err := load("PORT=1")
	if err != nil {
		t.Fatal(err)
	}
	if set, ordinal := p.Config.Server.Fleet.SplitPod(); set != "a-b" || ordinal != 12 {
		t.Errorf("the pod is number %d of %q", ordinal, set)
	}
	if !slices.Contains(p.Hidden, key) || !slices.Contains(p.Config.ReloadedFiles(), key) {
		t.Errorf("the key file is not among %q and %q", p.Hidden, p.Config.ReloadedFiles())
	}
	for _, change := range []string{
		"SERVICE=", "SERVICE=pods", "SERVICE=pods.test:1", "POD=cordon", "POD=a-01", "PORT=65536", "KEY_FILE=key",
		"WORKSPACES=here",
	} {
		name, _, _ := strings.Cut(strings.ToLower(change), "=")
		if _, err := load(change); err == nil || !strings.Contains(err.Error(), "server.fleet."+name) {
			t.Errorf("%s gave %v", change, err)
		}
	}
}
