package policy

import (
	"os"
	"testing"
)

// Stored approvals are keyed on the hash. If this test fails, a renamed, added or reordered field has changed the
// hash of every policy, and the approvals that users have given no longer apply.
func TestHashOfAFixedPolicy(t *testing.T) {
	r := &resolver{Policy: &Policy{
		Config: &Config{Profile: "ci"}, Workspace: "/ws", User: "ann", Home: "/home/ann",
		Mounts: []Mount{{Path: "/ws", Writable: true, AsOwner: true}}, Links: []Link{{Path: "/bin", Target: "/usr/bin"}},
	}}
	check(t, r.computeHash())
	if want := "0f7066ef6f2c137a4cffcee331345e1d61d9c0adfb9166c6620889cbabb231ce"; r.Hash() != want {
		t.Errorf("got %s, want %s", r.Hash(), want)
	}
}

func TestHardLinkOfABlockedProgramKeepsTheHash(t *testing.T) {
	s := newSite(t)
	tool := s.write("bin/tool", "")
	config, opts := "commands: {blocked: ["+tool+"]}", Options{ReadOnly: []string{s.dir + "/bin"}}
	before := s.policy(config, opts)
	check(t, os.Link(tool, tool+"5.1"))
	if after := s.policy(config, opts); len(after.BlockedFiles) != 2 || after.Hash() != before.Hash() {
		t.Errorf("blocked %q, with the hash %s, want %s", after.BlockedFiles, after.Hash(), before.Hash())
	}
}
