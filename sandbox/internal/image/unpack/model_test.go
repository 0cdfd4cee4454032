package unpack

import (
	"archive/tar"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// An inode is a file of the model. Hard links share one.
type inode struct {
	mode uint32
	text string
}

func (n *inode) is(kind uint32) bool { return n != nil && n.mode&unix.S_IFMT == kind }

// A model is a root as the OCI specification defines it, by absolute path. A layer's whiteouts apply to the lower
// layers, wherever they stand among its entries, and then the entries apply in order.
type model map[string]*inode

func (m model) removeBeneath(dir string) {
	maps.DeleteFunc(m, func(p string, _ *inode) bool { return strings.HasPrefix(p, strings.TrimSuffix(dir, "/")+"/") })
}

func (m model) remove(p string) {
	delete(m, p)
	m.removeBeneath(p)
}

// canHold reports whether each directory above p is one, or is missing.
func (m model) canHold(p string) bool {
	for p = path.Dir(p); p != "/"; p = path.Dir(p) {
		if m[p] != nil && !m[p].is(unix.S_IFDIR) {
			return false
		}
	}
	return true
}

func (m model) put(p string, n *inode) {
	for dir := path.Dir(p); dir != "/" && m[dir] == nil; dir = path.Dir(dir) {
		m[dir] = &inode{mode: unix.S_IFDIR | 0o755}
	}
	if !n.is(unix.S_IFDIR) || !m[p].is(unix.S_IFDIR) {
		m.remove(p)
	}
	m[p] = n
}

// pick returns the path of a random inode of a kind, or "".
func (m model) pick(random *rand.Rand, kind uint32) string {
	paths := slices.DeleteFunc(slices.Sorted(maps.Keys(m)), func(p string) bool { return !m[p].is(kind) })
	if len(paths) == 0 {
		return ""
	}
	return paths[random.IntN(len(paths))]
}

func (m model) snapshot() map[string]string {
	links, all := map[*inode]int{}, map[string]string{}
	for _, n := range m {
		links[n]++
	}
	for p, n := range m {
		all[p] = describe(n.mode, links[n], n.text)
	}
	return all
}

// randomLayer returns a layer that a builder could have made on top of the model, and applies it to the model.
func (m model) randomLayer(random *rand.Rand) []entry {
	var whiteouts, entries []entry
	var used []string
	lower := maps.Clone(m)
	for range random.IntN(3) {
		target := m.pick(random, []uint32{unix.S_IFDIR, unix.S_IFREG, unix.S_IFLNK}[random.IntN(3)])
		switch {
		case target == "" || slices.ContainsFunc(used, func(dir string) bool { return within(dir, target) }):
		case m[target].is(unix.S_IFDIR) && random.IntN(2) == 0:
			whiteouts, used = append(whiteouts, file(target+"/.wh..wh..opq", "")), append(used, target)
			m.removeBeneath(target)
		default:
			whiteouts = append(whiteouts, file(path.Join(path.Dir(target), ".wh."+path.Base(target)), ""))
			used = append(used, path.Dir(target))
			m.remove(target)
		}
	}
	for range random.IntN(10) {
		name := ""
		for range 1 + random.IntN(3) {
			name += "/" + string(rune('a'+random.IntN(3)))
		}
		e, n := m.randomEntry(random, name)
		// A builder writes no entry beneath a file, and keeps the directories that the layer has used already.
		isUsed := slices.ContainsFunc(used, func(dir string) bool { return within(dir, name) })
		if !m.canHold(name) || isUsed && !n.is(unix.S_IFDIR) {
			continue
		}
		used = append(used, path.Dir(name))
		if n.is(unix.S_IFDIR) {
			used = append(used, name)
		}
		// A parent that takes the place of something whited out gets an entry of its own.
		for _, parent := range []string{name[:2], name[:min(4, len(name))]} {
			if parent != name && m[parent] == nil && lower[parent] != nil {
				entries = append(entries, dir(parent))
				m.put(parent, &inode{mode: unix.S_IFDIR | 0o755})
			}
		}
		entries = append(entries, e)
		m.put(name, n)
	}
	for _, whiteout := range whiteouts {
		entries = slices.Insert(entries, random.IntN(len(entries)+1), whiteout)
	}
	return entries
}

func within(p, dir string) bool { return p == dir || strings.HasPrefix(p, dir+"/") }

func (m model) randomEntry(random *rand.Rand, name string) (entry, *inode) {
	mode := []uint32{0o700, 0o755, 0o775}[random.IntN(3)]
	target := m.pick(random, unix.S_IFREG)
	switch choice := random.IntN(6); {
	case choice < 2:
		return entry{kind: tar.TypeDir, name: name[1:] + "/", mode: int64(mode)}, &inode{mode: unix.S_IFDIR | mode}
	case choice == 2:
		return symlink(name, "/absolute"+target), &inode{unix.S_IFLNK | 0o777, "/absolute" + target}
	case choice == 3 && target != "" && !within(target, name):
		return entry{kind: tar.TypeLink, name: name, text: target[1:], mode: int64(m[target].mode & 0o777)}, m[target]
	}
	text := fmt.Sprint(random.Uint32())
	return entry{kind: tar.TypeReg, name: "." + name, text: text, mode: int64(mode)}, &inode{unix.S_IFREG | mode, text}
}

func TestLayersFollowTheModel(t *testing.T) {
	for seed := range uint64(200) {
		random, want, tree := rand.New(rand.NewPCG(seed, 0)), model{}, newTree(t)
		var layers [][]entry
		for range 5 {
			layers = append(layers, want.randomLayer(random))
		}
		err := apply(t, tree, layers...)
		if got := snapshot(t, tree.Dir); err != nil || !maps.Equal(got, want.snapshot()) {
			t.Fatalf("seed %d: %v\nlayers %v\ngot  %q\nwant %q", seed, err, layers, got, want.snapshot())
		}
	}
}

// Debian has /bin -> usr/bin, and later layers go on writing to /bin.
func TestSymlinksLeadWithinTheRoot(t *testing.T) {
	tree := newTree(t)
	check(t, apply(t, tree,
		[]entry{file("usr/bin/old", "1"), symlink("bin", "usr/bin"), symlink("sbin", "/usr/bin")},
		[]entry{file("bin/new", "2"), hardLink("link", "sbin/new"), file("sbin/.wh.old", "")}))
	got := snapshot(t, tree.Dir)
	if got["/usr/bin/new"] != "100644 2 2" || got["/link"] != "100644 2 2" || got["/usr/bin/old"] != "" {
		t.Errorf("got %q", got)
	}
}
