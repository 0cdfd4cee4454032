// Package images builds the OCI images that the tests use, and serves them from a registry on loopback.
package images

import (
	"archive/tar"
	"bytes"
	"cmp"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/cordon/cordon/test/internal/harness"
)

// An Entry is one member of a layer. Its size is that of Body.
type Entry struct {
	tar.Header
	Body string
}

// File returns a regular file.
func File(name string, mode int64, body string) Entry {
	return Entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: mode}, body}
}

// Dir returns a directory.
func Dir(name string, mode int64) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: mode}}
}

// Symlink returns a symlink.
func Symlink(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}}
}

// HardLink returns a hard link.
func HardLink(name, target string, mode int64) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target, Mode: mode}}
}

// Tar returns a tar stream.
func Tar(t testing.TB, entries ...Entry) []byte {
	t.Helper()
	var out bytes.Buffer
	writer := tar.NewWriter(&out)
	for _, entry := range entries {
		entry.Size = int64(len(entry.Body))
		entry.ModTime = cmp.Or(entry.ModTime, time.Unix(1_700_000_000, 0))
		harness.Check(t, writer.WriteHeader(&entry.Header))
		_, err := io.WriteString(writer, entry.Body)
		harness.Check(t, err)
	}
	harness.Check(t, writer.Close())
	return out.Bytes()
}

// An Image describes an image.
type Image struct {
	// Layers are tar streams, lowest first.
	Layers [][]byte
	// Config has Env, User and WorkingDir.
	Config v1.Config
	// Architecture is this machine's if it is empty.
	Architecture string
	// Compression is "gzip", "zstd" or empty.
	Compression string
}

// With returns the image with one more layer.
func (img Image) With(t testing.TB, entries ...Entry) Image {
	t.Helper()
	img.Layers = append(img.Layers[:len(img.Layers):len(img.Layers)], Tar(t, entries...))
	return img
}

// Build returns the image in the library's form.
func (img Image) Build(t testing.TB) v1.Image {
	t.Helper()
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	built, err := mutate.ConfigFile(base, &v1.ConfigFile{
		OS: "linux", Architecture: cmp.Or(img.Architecture, runtime.GOARCH),
		Config: img.Config, RootFS: v1.RootFS{Type: "layers"},
	})
	harness.Check(t, err)
	for _, stream := range img.Layers {
		built, err = mutate.AppendLayers(built, img.layer(t, stream))
		harness.Check(t, err)
	}
	return built
}

func (img Image) layer(t testing.TB, stream []byte) v1.Layer {
	if img.Compression == "" {
		return static.NewLayer(stream, types.OCIUncompressedLayer)
	}
	stored := Compress(t, img.Compression, stream)
	layer, err := tarball.LayerFromOpener(
		func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(stored)), nil },
		tarball.WithMediaType(types.OCIUncompressedLayer+types.MediaType("+"+img.Compression)))
	harness.Check(t, err)
	return layer
}

// Compress compresses data with "gzip" or "zstd".
func Compress(t testing.TB, format string, data []byte) []byte {
	t.Helper()
	var out bytes.Buffer
	var writer io.WriteCloser = gzip.NewWriter(&out)
	var err error
	if format == "zstd" {
		writer, err = zstd.NewWriter(&out)
		harness.Check(t, err)
	}
	_, err = writer.Write(data)
	harness.Check(t, err)
	harness.Check(t, writer.Close())
	return out.Bytes()
}

// Layout writes the image as the only one of an OCI layout that every user can read, and returns its reference.
func (img Image) Layout(t testing.TB, dir string) string {
	t.Helper()
	path, err := layout.Write(dir, empty.Index)
	harness.Check(t, err)
	harness.Check(t, path.AppendImage(img.Build(t)))
	MakeReadable(t, dir)
	return "oci:" + dir
}

// Archive writes the image as "docker save" does, for every user to read, and returns its reference.
func (img Image) Archive(t testing.TB, file string) string {
	t.Helper()
	harness.Check(t, tarball.WriteToFile(file, name.MustParseReference("test:latest"), img.Build(t)))
	MakeReadable(t, file)
	return "docker-archive:" + file
}

// MakeReadable lets every user read a file or a tree.
func MakeReadable(t testing.TB, root string) {
	t.Helper()
	harness.Check(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		return cmp.Or(err, os.Chmod(path, 0o755))
	}))
}

// Busybox returns an image with a static busybox and its applets in /bin, and neither bash nor a libc. Its users are
// root, nobody and app, which has the uid and gid 1000 and the home /home/app.
func Busybox(t testing.TB) Image {
	t.Helper()
	entries := []Entry{
		Dir("bin", 0o755), Dir("etc", 0o755), Dir("root", 0o700), Dir("tmp", 0o1777), Dir("home/app", 0o755),
		File("bin/busybox", 0o755, busybox(t)),
		File("etc/passwd", 0o644, "root:x:0:0:root:/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n"+
			"nobody:x:65534:65534::/:/bin/false\n"),
		File("etc/group", 0o644, "root:x:0:\napp:x:1000:\nnogroup:x:65534:\n"),
		File("etc/shadow", 0, "root:*:19000:0:99999:7:::\n"),
	}
	for _, applet := range strings.Fields(output(t, "busybox", "--list")) {
		if applet != "busybox" {
			entries = append(entries, Symlink("bin/"+applet, "/bin/busybox"))
		}
	}
	return Image{Config: v1.Config{Env: []string{"PATH=/bin"}}}.With(t, entries...)
}

// Static returns an image whose only file is one static program, /APPLET, which is that applet of busybox.
func Static(t testing.TB, applet string) Image {
	t.Helper()
	return Image{}.With(t, File(applet, 0o755, busybox(t)))
}

// busybox returns the host's program, which is Debian's busybox-static or Fedora's busybox.
func busybox(t testing.TB) string {
	path, err := exec.LookPath("busybox")
	harness.Check(t, err)
	program, err := os.ReadFile(path)
	harness.Check(t, err)
	return string(program)
}

func output(t testing.TB, program string, args ...string) string {
	t.Helper()
	out, err := exec.Command(program, args...).Output()
	if err != nil {
		t.Fatalf("%s: %v", program, err)
	}
	return string(out)
}
