package policy

import "testing"

func TestStateDirIsThatOfLoadConfig(t *testing.T) {
	s := newSite(t)
	for _, test := range []struct{ config, variable, want string }{
		{"profile: strict", "A=b", s.dir + "/home/.local/state/cordon"},
		{"profile: strict", "XDG_STATE_HOME=/xdg", "/xdg/cordon"},
		{"state_dir: ~/own", "A=b", s.dir + "/home/own"},
		{"state_dir: ~/own", "CORDON_STATE_DIR=/named/", "/named"},
		{"state_dir: relative", "A=b", ""},
		{"state_dr: /misspelt", "A=b", ""},
	} {
		opts := Options{
			ConfigFile: s.write("named.yaml", test.config), Environ: []string{"HOME=" + s.dir + "/home", test.variable},
		}
		got, err := StateDir(opts)
		config, loadErr := LoadConfig(opts)
		if got != test.want || (err == nil) != (loadErr == nil) || err == nil && got != config.StateDir {
			t.Errorf("%+v: got %q and %v, and LoadConfig %v", test, got, err, loadErr)
		}
	}
}
