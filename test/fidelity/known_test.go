//go:build fidelity

package fidelity

import (
	"os"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/cordon/cordon/test/internal/harness"
)

const knownFile = "known.yaml"

// A knownLoss is a test that passes only outside, for a reason that knownFile gives.
type knownLoss struct {
	suite, test string
	callers     []string
}

// covers reports whether name is the test, or one of its subtests.
func (k knownLoss) covers(name string) bool {
	return name == k.test || strings.HasPrefix(name, k.test+"/")
}

func readKnown(t *testing.T) []knownLoss {
	file, err := os.Open(knownFile)
	harness.Check(t, err)
	defer file.Close()
	var groups []struct {
		Reason string
		// Root, User and Both map a suite to its tests.
		Root, User, Both map[string][]string
	}
	decoder := yaml.NewDecoder(file)
	decoder.KnownFields(true)
	harness.Check(t, decoder.Decode(&groups))

	var known []knownLoss
	add := func(tests map[string][]string, callers ...string) {
		for suite, names := range tests {
			for _, name := range names {
				known = append(known, knownLoss{suite, name, callers})
			}
		}
	}
	for i, group := range groups {
		if group.Reason == "" {
			t.Errorf("entry %d of %s has no reason", i+1, knownFile)
		}
		add(group.Root, "root")
		add(group.User, "user")
		add(group.Both, "root", "user")
	}
	return known
}
