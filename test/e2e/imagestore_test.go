package e2e

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/cordon/cordon/sandbox/supervisor"
	"github.com/cordon/cordon/test/internal/harness"
	"github.com/cordon/cordon/test/internal/images"
)

// markedImage returns an image whose only file, /mark, has the text.
func markedImage(t *testing.T, text string) images.Image {
	return images.Image{}.With(t, images.File("mark", 0o644, text))
}

// pullImage pulls an image, and returns it with its directory in the store.
func pullImage(f *harness.Fixture, ref string) (img supervisor.Image, dir string) {
	f.T.Helper()
	img = harness.Decode[supervisor.Image](f.T, f.Cordon("image", "pull", "--json", ref).Want(f.T, 0).Stdout)
	return img, filepath.Join(f.State, "images/roots", strings.TrimPrefix(img.ID, "sha256:"))
}

// wantMark pulls an image from markedImage, and checks its text.
func wantMark(f *harness.Fixture, ref, want string) {
	f.T.Helper()
	_, dir := pullImage(f, ref)
	got, err := os.ReadFile(dir + "/rootfs/mark")
	if err != nil || string(got) != want {
		f.T.Errorf("%s has the mark %.40q, want %.40q: %v", ref, got, want, err)
	}
}

// wantStored checks how many images the store has, and that no pull has left anything.
func wantStored(f *harness.Fixture, want int) {
	f.T.Helper()
	roots, err := os.ReadDir(f.State + "/images/roots")
	harness.Check(f.T, err)
	left, err := os.ReadDir(f.State + "/images/tmp")
	harness.Check(f.T, err)
	if len(roots) != want || len(left) != 0 {
		f.T.Errorf("the store has %d images, want %d, and %v in tmp", len(roots), want, left)
	}
}

func TestImageStoreUnpacksEachKindOfReference(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		registry := images.NewRegistry(t, nil)
		layered := func(compression, text string) images.Image {
			return images.Image{Compression: compression}.With(t,
				images.Dir("shut", 0o555), images.File("shut/shadow", 0, text), images.File("shut/gone", 0o444, ""),
			).With(t, images.HardLink("mark", "shut/shadow", 0o4000), images.File("shut/.wh.gone", 0, ""))
		}
		wantMark(f, registry.Push(t, "app:gzip", layered("gzip", "1")), "1")
		wantMark(f, registry.PushIndex(t, "app:index", images.Image{Architecture: "mips"}, layered("zstd", "2")), "2")
		wantMark(f, layered("", "3").Layout(t, f.Path("layout")), "3")
		wantMark(f, layered("gzip", "4").Archive(t, f.Path("a.tar"))+":test", "4")
		layered("", "5").Archive(t, f.Path("b.tar"))
		compressed := images.Compress(t, "gzip", []byte(f.Read("b.tar")))
		wantMark(f, "docker-archive:"+f.Write("b.tgz", string(compressed)), "5")
		wantStored(f, 5)

		harness.Check(t, filepath.Walk(f.State+"/images", func(path string, info fs.FileInfo, err error) error {
			harness.Check(t, err)
			stat, _ := info.Sys().(*syscall.Stat_t) // Linux has no other type.
			isOpen := info.Name() == "images" && info.Mode().Perm() != 0o700
			if int(stat.Uid) != f.UID || info.Mode()&fs.ModeSetuid != 0 || info.Name() == "gone" || isOpen {
				t.Errorf("%s has the owner %d and the mode %v", path, stat.Uid, info.Mode())
			}
			return nil
		}))
		f.Cordon("image", "prune", "--all").Want(t, 0, "removed oci:"+f.Path("layout"))
		wantStored(f, 0)
	})
}

func TestImageStoreCommands(t *testing.T) {
	t.Parallel()
	f, registry := harness.NewFixture(t, harness.Self()), images.NewRegistry(t, nil)
	f.Cordon("image", "list", "--json").Want(t, 0, "[]")
	ref := registry.Push(t, "app:1", markedImage(t, "old"))
	first := f.Cordon("image", "pull", ref).Want(t, 0, "cordon: pulling "+ref)
	if strings.Count(first.Stderr, "\n") != 1 || strings.Contains(first.Stderr, "\r") {
		t.Errorf("without a terminal, the pull printed %q", first.Stderr)
	}
	pinned := registry.Host + "/app@" + strings.TrimSpace(first.Stdout)
	old, oldDir := pullImage(f, pinned)
	wantStored(f, 1)
	f.Cordon("image", "remove", pinned).Want(t, 0, "removed "+pinned)
	wantStored(f, 1)

	registry.Push(t, "app:1", markedImage(t, "new"))
	wantMark(f, ref, "new")
	listed := harness.Decode[[]supervisor.Image](t, f.Cordon("image", "list", "--json").Stdout)
	if len(listed) != 2 || listed[0].ID != old.ID || listed[0].Reference != "" || listed[1].Reference != ref {
		t.Fatalf("the list is %+v", listed)
	}

	// A sandbox holds this lock.
	inUse, err := os.Open(oldDir)
	harness.Check(t, err)
	defer inUse.Close()
	harness.Check(t, syscall.Flock(int(inUse.Fd()), syscall.LOCK_SH))
	f.Cordon("image", "list").Want(t, 0, ref, old.ID[7:19], "in use")
	f.Cordon("image", "remove", old.ID[7:19]).Want(t, supervisor.CodeConfig, "is using")
	f.Cordon("image", "prune").Want(t, 0, "no image was removed")
	harness.Check(t, syscall.Flock(int(inUse.Fd()), syscall.LOCK_UN))
	f.Cordon("image", "prune", "--unused", "1h", "--json").Want(t, 0, old.ID)
	wantStored(f, 1)

	records, err := filepath.Glob(f.State + "/images/refs/*.json")
	harness.Check(t, err)
	harness.Check(t, os.Chtimes(records[0], time.Time{}, time.Now().Add(-2*time.Hour)))
	f.Cordon("image", "prune", "--unused", "1h").Want(t, 0, "removed "+ref)
	pullImage(f, markedImage(t, "local").Archive(t, f.Path("a.tar")))
	harness.Check(t, os.Remove(f.Path("a.tar")))
	f.Cordon("image", "prune").Want(t, 0, "a.tar")
	wantStored(f, 0)
	f.Cordon("image", "remove", ref).Want(t, supervisor.CodeConfig, "no such image")
	f.Cordon("image", "pull", "./layout").Want(t, supervisor.CodeConfig, "oci:DIR")
}

func TestImageStoreChoosesATagInALayout(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	ref := markedImage(t, "first").Layout(t, f.Path("layout"))
	harness.Check(t, layout.Path(f.Path("layout")).AppendImage(markedImage(t, "second").Build(t),
		layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": "two"})))
	f.Cordon("image", "pull", ref).Want(t, supervisor.CodeExecution, "several images", "two")
	f.Cordon("image", "pull", ref+":three").Want(t, supervisor.CodeExecution, "no image with the tag")
	wantMark(f, ref+":two", "second")
}

func TestImageStoreRefusesWrongAndOversizedImages(t *testing.T) {
	t.Parallel()
	f, registry := harness.NewFixture(t, harness.Self()), images.NewRegistry(t, nil)
	refused := func(ref string, texts ...string) {
		t.Helper()
		f.Cordon("image", "pull", ref).Want(t, supervisor.CodeExecution, texts...)
		wantStored(f, 0)
	}
	foreign := images.Image{Architecture: "mips"}
	refused(registry.Push(t, "app:foreign", foreign), "linux/mips", "this machine is")
	refused(registry.PushIndex(t, "app:index", foreign), "linux/mips", "this machine is")
	refused(registry.Host+"/app:missing", "no such image")

	// The store shares images by their configuration, so this one would take the place of the genuine one.
	config, err := markedImage(t, "genuine").Build(t).RawConfigFile()
	harness.Check(t, err)
	forged := images.File("layer", 0o644, string(markedImage(t, "forged").Layers[0]))
	refused(handMadeArchive(f, config, forged), "diff id")

	// Byte 4 of a gzip stream is in its timestamp, so the changed layer still has its diff id.
	inLayout := images.Image{Compression: "gzip"}.With(t).Layout(t, f.Path("layout"))
	blobs, err := filepath.Glob(f.Path("layout/blobs/sha256/*"))
	if err != nil || len(blobs) != 3 {
		t.Fatalf("the layout has the blobs %q: %v", blobs, err)
	}
	for _, blob := range blobs {
		data, err := os.ReadFile(blob)
		harness.Check(t, err)
		data[4] ^= 1
		harness.Check(t, os.WriteFile(blob, data, 0o644))
		refused(inLayout, "does not match its digest")
		data[4] ^= 1
		harness.Check(t, os.WriteFile(blob, data, 0o644))
	}
	refused(registry.PushBuilt(t, "app:chart", mutate.ConfigMediaType(foreign.Build(t), "application/x-chart")),
		"not a container image")

	bomb := images.Image{Compression: "zstd", Config: v1.Config{Env: []string{"A=" + strings.Repeat("a", 2000)}}}.
		With(t, images.File("zeros", 0o644, strings.Repeat("\x00", 1<<20))).With(t, images.Dir("a/b", 0o755))
	ref := registry.Push(t, "app:bomb", bomb)
	for _, limit := range []string{
		"max_size: 100", "max_size: 100K", "max_files: 2", "max_layers: 1",
		"max_manifest_size: 100", "max_manifest_size: 2K",
	} {
		f.Configure("images: {" + limit + "}")
		key, _, _ := strings.Cut(limit, ":")
		refused(ref, "images."+key)
	}
	f.Configure("")
	pullImage(f, ref)
}

// handMadeArchive writes an archive whose one layer is the member "layer", and returns its reference.
func handMadeArchive(f *harness.Fixture, config []byte, members ...images.Entry) string {
	manifest, err := json.Marshal([]struct {
		Config string
		Layers []string
	}{{"config", []string{"layer"}}})
	harness.Check(f.T, err)
	members = append(members, images.File("config", 0o644, string(config)),
		images.File("manifest.json", 0o644, string(manifest)))
	return "docker-archive:" + f.Write("made.tar", string(images.Tar(f.T, members...)))
}

// The canary is the very layer that the image lacks, so a reader that followed a link to it would succeed.
func TestImageStoreReadsNothingOutsideALayoutOrArchive(t *testing.T) {
	t.Parallel()
	f, img := harness.NewFixture(t, harness.Self()), markedImage(t, "secret")
	canary := f.Write("canary", string(img.Layers[0]))
	digest, _, err := v1.SHA256(bytes.NewReader(img.Layers[0]))
	harness.Check(t, err)
	ref, blob := img.Layout(t, f.Path("layout")), f.Path("layout/blobs/sha256/"+digest.Hex)
	harness.Check(t, os.Rename(blob, f.Path("layout/inside")))
	for _, target := range []string{canary, "../../../canary"} {
		harness.Check(t, os.Symlink(target, blob))
		f.Cordon("image", "pull", ref).Want(t, supervisor.CodeExecution, "escapes")
		harness.Check(t, os.Remove(blob))
	}
	harness.Check(t, syscall.Mkfifo(blob, 0o644))
	f.Cordon("image", "pull", ref).Want(t, supervisor.CodeExecution, "not a regular file")
	harness.Check(t, os.Remove(blob))

	config, err := img.Build(t).RawConfigFile()
	harness.Check(t, err)
	for _, kind := range []byte{tar.TypeSymlink, tar.TypeLink} {
		for _, target := range []string{canary, "canary", "layer"} {
			link := images.Entry{Header: tar.Header{Typeflag: kind, Name: "layer", Linkname: target}}
			f.Cordon("image", "pull", handMadeArchive(f, config, link)).Want(t, supervisor.CodeExecution, "has no file")
		}
	}
	// A command could have made this symlink.
	img.Archive(t, f.Path("private.tar"))
	harness.Check(t, os.Symlink(f.Path("private.tar"), f.Path("ws/image.tar")))
	f.Cordon("image", "pull", "docker-archive:image.tar").Want(t, supervisor.CodeConfig, "symbolic link")
	wantStored(f, 0)

	// The controls have links that stay inside.
	harness.Check(t, os.Symlink("../../inside", blob))
	wantMark(f, ref, "secret")
	f.Cordon("image", "remove", ref).Want(t, 0)
	wantMark(f, handMadeArchive(f, config, images.Symlink("layer", "inside"),
		images.File("inside", 0o644, string(img.Layers[0]))), "secret")
}

func TestImageStoreSurvivesAFullDisk(t *testing.T) {
	f := harness.RootFixture(t)
	large := markedImage(t, strings.Repeat("x", 2<<20))
	downloaded := images.NewRegistry(t, nil).Push(t, "app:large", large)
	small, unpacked := markedImage(t, "small").Layout(t, f.Path("small")), large.Layout(t, f.Path("large"))
	script := fmt.Sprintf(`cordon image pull %[1]s
		cordon image pull %[2]s 2>&1 | grep -c 'no space left'
		cordon image pull %[3]s 2>&1 | grep -c 'no space left'
		echo "left: [$(ls %[4]s/images/tmp)] $(cat %[4]s/images/roots/*/rootfs/mark)."
		mount -o remount,size=8m %[4]s && cordon image pull %[3]s && cat %[4]s/images/roots/*/rootfs/mark | wc -c
		cat /dev/zero >%[4]s/filler; cordon image prune --all && du -sk %[4]s/images`,
		small, downloaded, unpacked, f.State)
	f.InMountNamespace("mount -t tmpfs -o size=1m,mode=700 none "+f.Mkdir("state"), "sh", "-c", script).
		Want(t, 0, "\n1\n1\nleft: [] small.", fmt.Sprintln(2<<20+len("small")), "\n0\t")
}

func TestImageStoreIsItsOwnersAlone(t *testing.T) {
	f, other := harness.RootFixture(t), harness.NewFixture(t, harness.UnprivilegedUser())
	ref := markedImage(t, "private").Layout(t, f.Path("layout"))
	_, dir := pullImage(f, ref)
	for _, open := range []string{f.Dir, f.State, f.State + "/images/roots", dir} {
		harness.Check(t, os.Chmod(open, 0o755))
	}
	other.Finish(other.Unconfined("cat", dir+"/rootfs/mark")).Want(t, 1, "Permission denied")
	harness.Check(t, os.Chmod(f.State+"/images", 0o755))
	other.Finish(other.Unconfined("cat", dir+"/rootfs/mark")).Want(t, 0, "private")
	f.Cordon("image", "pull", ref).Want(t, supervisor.CodeExecution, "must have the mode 0700")

	// That user could swap a directory for a symlink while root unpacks.
	harness.Check(t, os.Chmod(f.State+"/images", 0o700))
	harness.Check(t, os.Chown(f.State, other.UID, other.GID))
	f.Cordon("image", "pull", ref).Want(t, supervisor.CodeExecution, "belongs to another user")
}

func TestImageStoreResolvesATagOnceAndNoticesALocalChange(t *testing.T) {
	t.Parallel()
	f, registry := harness.NewFixture(t, harness.Self()), images.NewRegistry(t, nil)
	printing := func(text string) images.Image {
		return images.Static(t, "cat").With(t, images.File("mark", 0o644, text))
	}
	run := func(ref, want string) {
		t.Helper()
		f.Cordon("run", "--image", ref, "--", "/cat", "/mark").Want(t, 0, want)
	}
	ref := registry.Push(t, "app:1", printing("<old>"))
	run(ref, "<old>")
	registry.Push(t, "app:1", printing("<new>"))
	requests := registry.Requests.Load()
	run(ref, "<old>")
	if registry.Requests.Load() != requests {
		t.Error("a stored image needed the registry")
	}
	pullImage(f, ref)
	run(ref, "<new>")

	for _, text := range []string{"<old>", "<new>"} {
		run(printing(text).Layout(t, f.Path("layout")), text)
		archive := printing(text).Archive(t, f.Path("a.tar"))
		harness.Check(t, os.Chtimes(f.Path("a.tar"), time.Time{}, time.Unix(1, 0)))
		run(archive, text)
	}

	session := strings.TrimSpace(f.Cordon("session", "start", "--image", ref).Want(t, 0).Stdout)
	defer f.Cordon("session", "stop", session)
	f.Cordon("image", "prune", "--all").Want(t, 0, "removed")
	wantStored(f, 1)
	f.Cordon("exec", session, "--", "/cat", "/mark").Want(t, 0, "<new>")
}
