package ci

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cordon/cordon/policy"
)

// FuzzFilterArtifacts checks that the runner is never told to read a file outside the workspace.
func FuzzFilterArtifacts(f *testing.F) {
	workspace, err := filepath.EvalSymlinks(f.TempDir())
	if err == nil {
		err = os.Symlink("/etc", workspace+"/link")
	}
	if err != nil {
		f.Fatal(err)
	}
	f.Setenv("GITHUB_WORKSPACE", workspace)
	p := &policy.Policy{Workspace: workspace, Mounts: []policy.Mount{{Path: workspace, Writable: true}}}
	for _, seed := range []string{
		"app.zip", "link/passwd", "link /.", "a\r/etc/passwd", "FILE:///etc/passwd", "file://../x", "/etc/x@sha256:ab",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		kept, _, _ := filterArtifacts(decode([]byte(text)), &rules{policy: p})
		for _, line := range splitLines(kept) {
			path, isFile := strings.CutPrefix(strings.TrimSpace(line), "file://")
			isInside := p.CanWrite(filepath.Clean(path)) && !strings.HasPrefix(path+"/", workspace+"/link/")
			if isFile && !isInside || !isFile && !strings.HasPrefix(line, "oci://") {
				t.Errorf("%q gives the line %q", text, line)
			}
		}
	})
}
