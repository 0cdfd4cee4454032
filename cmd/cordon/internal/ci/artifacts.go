package ci

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
)

// imageWithDigest matches a line of GITHUB_ARTIFACTS that names an image, for which the runner opens no file.
var imageWithDigest = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?i:oci://)?([^\s]+@sha(?:256|384|512):[0-9a-fA-F]+)$`)
})

// filterArtifacts keeps the images, and the files that commands can write to. The runner reads each file on the host,
// for its digest. Every line that is kept has its scheme, so that the runner cannot take it for the other kind.
func filterArtifacts(text string, r *rules) (string, []string, error) {
	var kept strings.Builder
	var dropped []string
	for _, line := range splitLines(text) {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		path, isFile := strings.CutPrefix(line, "file://")
		if image := imageWithDigest().FindStringSubmatch(line); image != nil && !isFile {
			kept.WriteString("oci://" + image[1] + "\n")
			continue
		}
		if !filepath.IsAbs(path) {
			path = os.Getenv("GITHUB_WORKSPACE") + "/" + path
		}
		// The runner trims a line, and would then open another file.
		path, err := resolve(path, r.policy)
		if err != nil || !r.policy.CanWrite(path) || path != strings.TrimSpace(path) {
			dropped = append(dropped, line)
			continue
		}
		kept.WriteString("file://" + path + "\n")
	}
	if dropped == nil {
		return kept.String(), nil, nil
	}
	const reason = "an artifact must be an image with its digest, or a file of the workspace that no symlink leads to"
	return kept.String(), []string{droppedNote(dropped, reason)}, nil
}
