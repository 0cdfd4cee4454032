package vet_test

import (
	"testing"

	"github.com/cordon/cordon/vet"
)

func TestLooksAreFewAndOnlyForWhatMayBeLost(t *testing.T) {
	t.Parallel()
	where := vet.Context{Dir: "/srv/shop", Home: "/home/ada", Workspace: "/srv/shop"}
	for script, want := range map[string]int{
		"make test > build.log && git commit -am fix": 0,
		"echo 1 > src/db/models.py; rm src/old.py":    0,
		"./export > users.csv":                        0,
		"rm -rf src; rm -rf src":                      1,
		"rm -rf part{1..100}":                         16,
	} {
		looks := 0
		new(vet.Vetter).Judge(vet.Analyze(script, where), vet.JudgeOptions{Contents: func(string) vet.Contents {
			looks++
			return vet.Contents{}
		}})
		if looks != want {
			t.Errorf("%q: got %d looks, want %d", script, looks, want)
		}
	}
}
