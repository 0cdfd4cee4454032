package images

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/cordon/cordon/test/internal/harness"
)

// debianRecipe is part of the cache's key. Raise it when this file changes what is in the image.
const debianRecipe = 1

// Debian returns a minimal Debian: the essential packages and apt, copied with their part of dpkg's database from the
// host, so that no network is needed. It has no package sources. The layer is kept in the user's cache directory.
func Debian(t *testing.T) Image {
	t.Helper()
	_, err := exec.LookPath("dpkg-query")
	harness.Need(t, err == nil, "a host with Debian's packages")
	packages := basePackages(t)
	status := output(t, "dpkg-query", append([]string{"--status"}, packages...)...)

	cache, err := os.UserCacheDir()
	harness.Check(t, err)
	key := sha256.Sum256([]byte(status))
	cached := filepath.Join(cache, "cordon-test", fmt.Sprintf("debian-%d-%x.tar", debianRecipe, key[:8]))
	layer, err := os.ReadFile(cached)
	if err != nil {
		layer = Tar(t, debianEntries(t, packages, status)...)
		harness.Check(t, os.MkdirAll(filepath.Dir(cached), 0o700))
		draft, err := os.CreateTemp(filepath.Dir(cached), "draft-")
		harness.Check(t, err)
		_, err = draft.Write(layer)
		harness.Check(t, errors.Join(err, draft.Close()))
		harness.Check(t, os.Rename(draft.Name(), cached))
	}
	return Image{
		Layers: [][]byte{layer},
		Config: v1.Config{Env: []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}},
	}
}

// basePackages returns the essential packages and apt, with what they depend on.
func basePackages(t testing.TB) []string {
	const format = "${db:Status-Status};${Architecture};${Package};${Essential};${Provides};${Pre-Depends},${Depends}\n"
	native := strings.TrimSpace(output(t, "dpkg", "--print-architecture"))
	wanted := []string{"apt", "mawk"}
	// providers maps a real or virtual name to the package, with its architecture.
	providers, depends := map[string]string{}, map[string]string{}
	for line := range strings.Lines(output(t, "dpkg-query", "--show", "--showformat", format)) {
		field := strings.Split(line, ";")
		if field[0] != "installed" || field[1] != native && field[1] != "all" {
			continue
		}
		qualified := field[2] + ":" + field[1]
		providers[field[2]], depends[qualified] = qualified, field[5]
		for virtual := range strings.SplitSeq(field[4], ",") {
			if providers[packageName(virtual)] == "" && virtual != "" {
				providers[packageName(virtual)] = qualified
			}
		}
		if field[3] == "yes" {
			wanted = append(wanted, field[2])
		}
	}
	providers["awk"] = providers["mawk"]
	chosen := map[string]bool{}
	for ; len(wanted) > 0; wanted = wanted[1:] {
		for alternative := range strings.SplitSeq(wanted[0], "|") {
			provider := providers[packageName(alternative)]
			if provider == "" {
				continue
			}
			if !chosen[provider] {
				chosen[provider] = true
				wanted = append(wanted, strings.Split(depends[provider], ",")...)
			}
			break
		}
	}
	return slices.Sorted(maps.Keys(chosen))
}

var packageName = regexp.MustCompile(`[a-z0-9][a-z0-9+.-]+`).FindString

// unneeded matches what Debian's slim images leave out, and the character sets.
var unneeded = regexp.MustCompile(`^/usr/share/(doc|info|lintian|locale|man)/|/gconv/`)

func debianEntries(t testing.TB, packages []string, status string) []Entry {
	paths := strings.Split(output(t, "dpkg-query", append([]string{"--listfiles"}, packages...)...), "\n")
	for _, qualified := range packages {
		plain, _, _ := strings.Cut(qualified, ":")
		for _, stem := range []string{plain, qualified} {
			// The suffix has no dot, so that another package whose name goes on with one does not match.
			found, err := filepath.Glob("/var/lib/dpkg/info/" + stem + ".*")
			harness.Check(t, err)
			paths = append(paths, slices.DeleteFunc(found, func(path string) bool {
				return filepath.Base(path) != stem+filepath.Ext(path)
			})...)
		}
	}
	paths = append(paths, "/bin", "/sbin", "/lib", "/lib64", "/var/lib/dpkg/info/format")

	var entries []Entry
	seen := map[string]bool{}
	for _, path := range paths {
		if !filepath.IsAbs(path) || path == "/." || unneeded.MatchString(path) {
			continue
		}
		// A package may list /bin/sh where the file is /usr/bin/sh.
		dir, err := filepath.EvalSymlinks(filepath.Dir(path))
		path = filepath.Join(dir, filepath.Base(path))
		if err == nil && !seen[path] {
			seen[path] = true
			entries = append(entries, hostEntry(t, path)...)
		}
	}
	master := func(name string) string {
		data, err := os.ReadFile("/usr/share/base-passwd/" + name + ".master")
		harness.Check(t, err)
		return string(data)
	}
	// The packages' maintainer scripts would make these.
	return append(entries,
		File("etc/passwd", 0o644, master("passwd")), File("etc/group", 0o644, master("group")),
		File("var/lib/dpkg/status", 0o644, status), Dir("var/lib/dpkg/updates", 0o755), Dir("usr/local/bin", 0o755),
		Symlink("usr/bin/awk", "mawk"))
}

// hostEntry returns the host's file, or nothing if the host has removed it or hides it.
func hostEntry(t testing.TB, path string) []Entry {
	info, err := os.Lstat(path)
	var body []byte
	var target string
	switch {
	case err != nil:
	case info.Mode().IsRegular():
		body, err = os.ReadFile(path)
	case info.Mode()&fs.ModeSymlink != 0:
		target, err = os.Readlink(path)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	harness.Check(t, err)
	header, err := tar.FileInfoHeader(info, target)
	harness.Check(t, err)
	header.Name = path[1:]
	return []Entry{{*header, string(body)}}
}
