package policy

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// File returns the configuration file that Set and Add change: the named one, or else the user's.
func File(opts Options) string {
	c := newConfig(opts)
	return cmp.Or(c.namedFile(), c.environ["CMD_LINE_MCP_CONFIG"], filepath.Join(c.configDirs()[1], configFileName))
}

// Set gives a key one value in File, and keeps the rest of the text as it is.
func Set(opts Options, key, value string) error { return edit(opts, key, []string{value}, false) }

// Add appends to a list in File the items that it lacks, and keeps the rest of the text as it is.
func Add(opts Options, key string, items ...string) error { return edit(opts, key, items, true) }

func edit(opts Options, key string, values []string, isList bool) error {
	root := (&Config{}).root()
	i := slices.IndexFunc(root.keys(), func(f field) bool { return f.key == key })
	if i < 0 {
		return fmt.Errorf("unknown key %q; %s", key, suggest(key[strings.LastIndexByte(key, '.')+1:], root, root))
	}
	target := root.keys()[i]
	switch kind := target.value.Kind(); {
	case kind == reflect.Map || kind == reflect.Slice && target.element().isSection():
		return fmt.Errorf("%s has keys of its own; edit %s to change it", key, File(opts))
	case kind == reflect.Slice && !isList:
		return fmt.Errorf("%s is a list; use `cordon config add`", key)
	case kind != reflect.Slice && isList:
		return fmt.Errorf("%s is not a list; use `cordon config set`", key)
	case isList:
		target = target.element()
	}
	texts := make([]string, len(values))
	for i, value := range values {
		if err := target.setText(value); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
		// A share of the memory stays a share.
		if texts[i] = string(target.json()); strings.HasSuffix(value, "%") {
			texts[i] = quote(value)
		}
	}
	return rewrite(File(opts), func(data []byte) ([]byte, error) {
		return editText(opts, data, change{key, texts, isList})
	})
}

func quote(text string) string { return string(field{value: reflect.ValueOf(text)}.json()) }

// A change sets a key, or adds to it. Its values are JSON.
type change struct {
	key    string
	values []string
	isList bool
}

func editText(opts Options, data []byte, wanted change) ([]byte, error) {
	path := File(opts)
	// What a variable says today must not be written into the file.
	opts = Options{Environ: newConfig(opts).pathVariables()}
	lower, err := newConfig(opts).readFiles()
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(lower, func(f file) bool { return f.name == path }); i >= 0 {
		lower = lower[:i]
	}
	load := func(text []byte) (*Config, error) {
		root, err := parse(path, text)
		if err != nil {
			return nil, err
		}
		return build(opts, append(slices.Clip(lower), file{name: path, root: root}))
	}
	before, err := load(data)
	if err != nil {
		return nil, err
	}

	doc := newDocument(path, data)
	for _, c := range before.changesFor(wanted, path) {
		if err := doc.apply(c); err != nil {
			return nil, err
		}
	}
	if _, err := load(doc.bytes()); err != nil {
		return nil, fmt.Errorf("nothing was changed, because the result would not load: %w", err)
	}
	return doc.bytes(), nil
}

// pathVariables returns the environment without what would act as a layer.
func (c *Config) pathVariables() []string {
	list := []string{}
	for name, value := range c.environ {
		if !strings.HasPrefix(name, "CORDON_") && !strings.HasPrefix(name, "CMD_LINE_") && !strings.HasPrefix(name, "FRIDAY_") {
			list = append(list, name+"="+value)
		}
	}
	return list
}

func (c *Config) setIn(key, path string) bool {
	return slices.ContainsFunc(c.origins[key], func(from origin) bool { return strings.HasPrefix(from.place, path+":") })
}

// changesFor adds what it takes for the wanted change to alter nothing else.
func (c *Config) changesFor(wanted change, path string) []change {
	var changes []change
	// With lists and no profile a file refuses the unlisted; with a profile it does not.
	if !c.setIn("profile", path) {
		if wanted.key != "profile" {
			changes = append(changes, change{key: "profile", values: []string{quote(c.Profile)}})
		}
		if strings.HasPrefix(c.origin("commands.unlisted"), path+", ") && wanted.key != "commands.unlisted" {
			changes = append(changes, change{key: "commands.unlisted", values: []string{quote(string(Deny))}})
		}
	}
	if !wanted.isList {
		return append(changes, wanted)
	}

	list := c.field(wanted.key)
	var present, items []string
	for i := range list.value.Len() {
		present = append(present, string(field{value: list.value.Index(i)}.json()))
	}
	// A file's list replaces the one below, so a new one starts as a copy of that.
	if !c.setIn(wanted.key, path) && list.tag.Get("merge") != "add" {
		items = slices.Clone(present)
	}
	for _, item := range wanted.values {
		if !slices.Contains(present, item) && !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	if len(items) == 0 {
		return changes
	}
	return append(changes, change{wanted.key, items, true})
}

// rewrite replaces a file in one step, and keeps its mode, its owner and any link to it.
func rewrite(path string, alter func([]byte) ([]byte, error)) error {
	found, err := locateRelative(path)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(found.path), 0o755); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(found.path))
	if err != nil {
		return err
	}
	defer dir.Close()
	// Two edits at once would lose one.
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); err != nil {
		return os.NewSyscallError("flock", err)
	}
	data, err := readLimited(found.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if data, err = alter(data); err != nil {
		return err
	}

	draft, err := os.CreateTemp(dir.Name(), ".cordon-config-")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	if old, statErr := os.Stat(found.path); statErr != nil {
		err = draft.Chmod(0o644)
	} else if stat, ok := old.Sys().(*syscall.Stat_t); ok {
		err = errors.Join(draft.Chown(int(stat.Uid), int(stat.Gid)), draft.Chmod(old.Mode().Perm()))
	}
	_, writeErr := draft.Write(data)
	if err := errors.Join(err, writeErr, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), found.path)
}
