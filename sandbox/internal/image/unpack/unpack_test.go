package unpack

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// An entry is a member of a layer. text is a file's content or a link's target.
type entry struct {
	kind       byte
	name, text string
	mode       int64
	xattrs     map[string]string
}

func file(name, text string) entry {
	return entry{kind: tar.TypeReg, name: name, text: text, mode: 0o644}
}
func dir(name string) entry { return entry{kind: tar.TypeDir, name: name, mode: 0o755} }
func symlink(name, target string) entry {
	return entry{kind: tar.TypeSymlink, name: name, text: target}
}
func hardLink(name, target string) entry {
	return entry{kind: tar.TypeLink, name: name, text: target, mode: 0o644}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tarOf(t testing.TB, entries []entry) []byte {
	var out bytes.Buffer
	writer := tar.NewWriter(&out)
	for _, e := range entries {
		header := &tar.Header{Typeflag: e.kind, Name: e.name, Linkname: e.text, Mode: e.mode, Uid: 7, Gid: 7}
		header.PAXRecords = map[string]string{}
		for name, value := range e.xattrs {
			header.PAXRecords["SCHILY.xattr."+name] = value
		}
		if e.kind == tar.TypeReg {
			header.Linkname, header.Size = "", int64(len(e.text))
		}
		check(t, writer.WriteHeader(header))
		_, err := writer.Write([]byte(e.text)[:header.Size])
		check(t, err)
	}
	check(t, writer.Close())
	return out.Bytes()
}

// newTree returns a tree whose parent directory is the test's own too.
func newTree(t testing.TB) *Tree {
	tree := &Tree{Dir: filepath.Join(t.TempDir(), "root"), MaxSize: 1 << 20, MaxFiles: 1000}
	check(t, os.Mkdir(tree.Dir, 0o755))
	return tree
}

func apply(t testing.TB, tree *Tree, layers ...[]entry) error {
	for _, entries := range layers {
		err := tree.Apply(t.Context(), bytes.NewReader(tarOf(t, entries)))
		if err != nil {
			return err
		}
	}
	return nil
}

// snapshot describes everything beneath root, by its path from there.
func snapshot(t testing.TB, root string) map[string]string {
	found := map[string]string{}
	check(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		var stat unix.Stat_t
		err = cmp.Or(err, unix.Lstat(path, &stat))
		if err != nil || path == root {
			return err
		}
		var text string
		switch stat.Mode & unix.S_IFMT {
		case unix.S_IFDIR:
			stat.Nlink = 1
		case unix.S_IFLNK:
			text, err = os.Readlink(path)
		case unix.S_IFREG:
			var data []byte
			data, err = os.ReadFile(path)
			text = string(data)
		}
		found[path[len(root):]] = describe(stat.Mode, int(stat.Nlink), text)
		return err
	}))
	return found
}

func describe(mode uint32, links int, text string) string {
	return fmt.Sprintf("%o %d %s", mode, links, text)
}

// applyCarelessly is the control: it unpacks as a program would that trusts the layer.
func applyCarelessly(root string, e entry) error {
	path := filepath.Join(root, e.name)
	hidden, isWhiteout := strings.CutPrefix(filepath.Base(path), ".wh.")
	switch {
	case hidden == ".wh..opq":
		children, err := os.ReadDir(filepath.Dir(path))
		for _, child := range children {
			err = errors.Join(err, os.RemoveAll(filepath.Join(filepath.Dir(path), child.Name())))
		}
		return err
	case isWhiteout:
		return os.RemoveAll(filepath.Join(filepath.Dir(path), hidden))
	case e.kind == tar.TypeSymlink:
		return os.Symlink(e.text, path)
	case e.kind == tar.TypeLink:
		return os.Link(filepath.Join(root, e.text), path)
	case e.kind == tar.TypeDir:
		return errors.Join(os.MkdirAll(path, 0o755), os.Chmod(path, fs.FileMode(e.mode)))
	}
	return os.WriteFile(path, []byte(e.text), 0o644)
}

func TestNoEntryReachesOutsideTheRoot(t *testing.T) {
	// OUT stands for the absolute path of the directory "out", which is beside the root and holds the canary.
	for name, entries := range map[string][]entry{
		"dot-dot":                     {file("../out/canary", "x")},
		"dot-dot further in":          {dir("a"), file("a/../../out/new", "x")},
		"absolute symlink":            {symlink("l", "OUT"), file("l/canary", "x")},
		"relative symlink":            {symlink("l", "../out"), file("l/new", "x")},
		"chain of symlinks":           {symlink("a", "."), symlink("b", "a/.."), file("b/out/canary", "x")},
		"file over a symlink":         {symlink("l", "OUT/canary"), file("l", "x")},
		"directory over a symlink":    {symlink("l", "OUT"), {kind: tar.TypeDir, name: "l", mode: 0o777}},
		"hard link":                   {hardLink("h", "../out/canary")},
		"hard link through a symlink": {symlink("l", "OUT"), hardLink("h", "l/canary")},
		"hard link to a symlink":      {symlink("l", "OUT/canary"), hardLink("h", "l"), file("h", "x")},
		"whiteout":                    {file("../out/.wh.canary", "")},
		"whiteout through a symlink":  {symlink("l", "OUT"), file("l/.wh.canary", "")},
		"whiteout of the parent":      {file(".wh...", "")},
		"opaque through a symlink":    {symlink("l", "OUT"), file("l/.wh..wh..opq", "")},
	} {
		changesOutside := func(t *testing.T, unpack func(*Tree, []entry)) bool {
			tree := newTree(t)
			parent := filepath.Dir(tree.Dir)
			check(t, os.Mkdir(parent+"/out", 0o755))
			check(t, os.WriteFile(parent+"/out/canary", []byte("secret"), 0o600))
			before := snapshot(t, parent)
			var aimed []entry
			for _, e := range entries {
				e.text = strings.Replace(e.text, "OUT", parent+"/out", 1)
				aimed = append(aimed, e)
			}
			unpack(tree, aimed)
			check(t, os.MkdirAll(parent, 0o700))
			after := snapshot(t, parent)
			maps.DeleteFunc(after, func(path, _ string) bool { return strings.HasPrefix(path, "/root/") })
			return !maps.Equal(before, after)
		}
		t.Run(name, func(t *testing.T) {
			// Refusing the layer is as good as confining it.
			inOneLayer := func(tree *Tree, entries []entry) { t.Log(apply(t, tree, entries)) }
			inALayerEach := func(tree *Tree, entries []entry) {
				for _, e := range entries {
					t.Log(apply(t, tree, []entry{e}))
				}
			}
			if changesOutside(t, inOneLayer) || changesOutside(t, inALayerEach) {
				t.Error("something outside the root has changed")
			}
			careless := func(tree *Tree, entries []entry) {
				for _, e := range entries {
					check(t, applyCarelessly(tree.Dir, e))
				}
			}
			if !changesOutside(t, careless) {
				t.Error("the control changed nothing outside the root")
			}
		})
	}
}

func TestNoEntryCarriesAuthority(t *testing.T) {
	capability := "\x01\x00\x00\x02\x00\x20\x00\x00" + strings.Repeat("\x00", 12)
	tree := newTree(t)
	check(t, apply(t, tree, []entry{file("replaced", "lower")}, []entry{
		{kind: tar.TypeDir, name: "./", mode: 0o7000},
		{kind: tar.TypeReg, name: "su", mode: 0o6755, xattrs: map[string]string{"security.capability": capability}},
		{kind: tar.TypeLink, name: "su2", text: "su", mode: 0o4755},
		{kind: tar.TypeReg, name: "shadow", text: "x", xattrs: map[string]string{"user.overlay.metacopy": "y"}},
		{kind: tar.TypeDir, name: "shut", mode: 0o2555, xattrs: map[string]string{"user.overlay.redirect": "/x"}},
		{kind: tar.TypeReg, name: "shut/program", mode: 0o010},
		{kind: tar.TypeDir, name: "tmp", mode: 0o1777, xattrs: map[string]string{"trusted.overlay.opaque": "y"}},
		{kind: tar.TypeChar, name: "replaced"}, {kind: tar.TypeBlock, name: "disk"}, {kind: tar.TypeFifo, name: "fifo"},
		hardLink("disk2", "disk"),
	}))
	want := map[string]string{
		"/su": "100755 2 ", "/su2": "100755 2 ", "/shadow": "100600 1 x",
		"/shut": "40755 1 ", "/shut/program": "100710 1 ", "/tmp": "41777 1 ",
	}
	if got := snapshot(t, tree.Dir); !maps.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	for path := range want {
		var stat unix.Stat_t
		check(t, unix.Lstat(tree.Dir+path, &stat))
		names := make([]byte, 1024)
		n, err := unix.Llistxattr(tree.Dir+path, names)
		check(t, err)
		// SELinux labels every file.
		if kept := strings.ReplaceAll(string(names[:n]), "security.selinux\x00", ""); kept != "" {
			t.Errorf("%s has the attributes %q", path, kept)
		}
		if int(stat.Uid) != os.Geteuid() {
			t.Errorf("%s belongs to %d", path, stat.Uid)
		}
	}
}

func TestLimits(t *testing.T) {
	deep := strings.Repeat("d/", 30) + "f"
	long := strings.Repeat(strings.Repeat("n", 250)+"/", 12)
	for name, test := range map[string]struct {
		layers   [][]entry
		size     int64
		files    int64
		wantText string
	}{
		"one file":        {[][]entry{{file("a", strings.Repeat("x", 9000))}}, 8000, 99, "images.max_size"},
		"headers":         {[][]entry{{dir("a")}, {dir("b")}, {dir("c")}}, 2000, 99, "images.max_size"},
		"entries":         {[][]entry{{dir("a"), dir("a")}, {file(".wh.a", "")}}, 1 << 20, 2, "images.max_files"},
		"implied parents": {[][]entry{{file(deep, "")}}, 1 << 20, 20, "images.max_files"},
		"long paths":      {[][]entry{{file(long+"a", ""), file(long+"b", "")}}, 1 << 20, 20, "paths are too long"},
	} {
		t.Run(name, func(t *testing.T) {
			check(t, apply(t, newTree(t), test.layers...))
			tree := newTree(t)
			tree.MaxSize, tree.MaxFiles = test.size, test.files
			err := apply(t, tree, test.layers...)
			if err == nil || !strings.Contains(err.Error(), test.wantText) {
				t.Errorf("got %v, want an error with %q", err, test.wantText)
			}
		})
	}
}

func FuzzApply(f *testing.F) {
	f.Add(tarOf(f, []entry{symlink("l", "../a"), file("l/f", "x"), hardLink("h", "a/f"), file("a/.wh.f", "")}))
	f.Fuzz(func(t *testing.T, layer []byte) {
		tree := newTree(t)
		t.Log(tree.Apply(t.Context(), bytes.NewReader(layer)))
		beside, err := os.ReadDir(filepath.Dir(tree.Dir))
		if err != nil || len(beside) != 1 || !beside[0].IsDir() {
			t.Errorf("the root's parent holds %v: %v", beside, err)
		}
	})
}

// A symlink of the host must not show in the image, through where an entry lands or through an error.
func TestNoEntryLooksOutsideTheRoot(t *testing.T) {
	// In each, a symlink leads to another, which leads to OUT. There "link" is a symlink to "/secret".
	chain := []entry{dir("secret"), file("secret/file", "x"), symlink("b", "OUT"), symlink("a", "/b")}
	for name, entries := range map[string][]entry{
		"file":      append(chain, file("a/link/new", "x")),
		"hard link": append(chain, hardLink("new", "a/link/file")),
		"whiteout":  append(chain, file("a/link/.wh.file", "")),
		// The library finds a directory again at the end of the layer, to set its times.
		"replaced directory": append([]entry{dir("a/link")}, chain...),
	} {
		t.Run(name, func(t *testing.T) {
			out := t.TempDir()
			entries = slices.Clone(entries)
			for i := range entries {
				entries[i].text = strings.Replace(entries[i].text, "OUT", out, 1)
			}
			unpack := func() (files map[string]string, isAccepted bool) {
				tree := newTree(t)
				err := apply(t, tree, entries)
				return snapshot(t, tree.Dir), err == nil
			}
			want, wasAccepted := unpack()
			check(t, os.Symlink("/secret", out+"/link"))
			if got, isAccepted := unpack(); !maps.Equal(got, want) || isAccepted != wasAccepted {
				t.Errorf("with the host's symlink: %q, %v\nwithout it: %q, %v", got, isAccepted, want, wasAccepted)
			}
		})
	}
}

func TestDirectoriesKeepTheirTimes(t *testing.T) {
	tree := newTree(t)
	check(t, apply(t, tree, []entry{dir("a"), file("a/f", ""), symlink("l", "/a"), dir("l/d"), file("l/d/f", "")}))
	for _, path := range []string{"/a", "/a/d"} {
		info, err := os.Stat(tree.Dir + path)
		check(t, err)
		if info.ModTime().Unix() != 0 {
			t.Errorf("%s has the time %v, and not its entry's", path, info.ModTime())
		}
	}
}
