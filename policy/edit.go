package policy

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/cordon/cordon/policy/internal/configfile"
	"github.com/cordon/cordon/policy/internal/hostpath"
)

// editLockTimeout is how long Set and Add wait for another edit to end. An edit takes milliseconds, so a longer wait
// means that the process with the lock is stopped.
const editLockTimeout = 10 * time.Second

// File returns the configuration file that Set and Add change: the one that opts or the environment names, or else
// the user's.
//
// Deprecated: File is exported for cordon's own use, and is not part of the stable API.
func File(opts Options) string {
	// If the home cannot be looked up, Set and Add fail with the cause, so the made-up path is never written.
	c, _ := newConfig(opts)
	return c.editedFile()
}

func (c *Config) editedFile() string {
	return cmp.Or(c.namedFile(), c.environ["CMD_LINE_MCP_CONFIG"], filepath.Join(c.configDirs()[1], configFileName))
}

// Set gives a key one value in File, and keeps the rest of the text as it is.
//
// Deprecated: Set is exported for cordon's own use, and is not part of the stable API.
func Set(opts Options, key, value string) error { return edit(opts, key, []string{value}, false) }

// Add appends to a list in File the items that it lacks, and keeps the rest of the text as it is.
//
// Deprecated: Add is exported for cordon's own use, and is not part of the stable API.
func Add(opts Options, key string, items ...string) error { return edit(opts, key, items, true) }

func edit(opts Options, key string, values []string, isList bool) error {
	c, err := newConfig(opts)
	if err != nil {
		return err
	}
	wanted, err := c.parseChange(key, values, isList)
	if err != nil {
		return err
	}
	// The file may be a symlink, as with a repository of dotfiles. Its target is replaced, so the symlink stays.
	found, err := hostpath.ResolveFromCwd(c.editedFile())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), editLockTimeout)
	defer cancel()
	return configfile.Rewrite(ctx, found.Path, func(data []byte) ([]byte, error) { return c.editText(data, wanted) })
}

// parseChange checks values against the type of key, and returns them as JSON.
func (c *Config) parseChange(key string, values []string, isList bool) (configfile.Change, error) {
	change := configfile.Change{Key: key, IsList: isList}
	root := (&Config{}).root()
	i := slices.IndexFunc(root.keys(), func(f field) bool { return f.key == key })
	if i < 0 {
		return change, fmt.Errorf("unknown key %q; %s", key, suggest(field{key: key}.name(), root, root))
	}
	target := root.keys()[i]
	switch kind := target.value.Kind(); {
	case kind == reflect.Map || kind == reflect.Slice && target.element().isSection():
		return change, fmt.Errorf("%s has keys of its own; edit %s to change it", key, c.editedFile())
	case kind == reflect.Slice && !isList:
		return change, fmt.Errorf("%s is a list; use `cordon config add`", key)
	case kind != reflect.Slice && isList:
		return change, fmt.Errorf("%s is not a list; use `cordon config set`", key)
	case isList:
		target = target.element()
	}
	for _, value := range values {
		if err := target.setText(value); err != nil {
			return change, fmt.Errorf("%s: %w", key, err)
		}
		text := string(target.json())
		// A size such as 50% is written as given, and not as this machine's number of bytes.
		if strings.HasSuffix(value, "%") {
			text = quote(value)
		}
		change.Values = append(change.Values, text)
	}
	return change, nil
}

// quote returns text as a JSON string.
func quote(text string) string { return string(field{value: reflect.ValueOf(text)}.json()) }

// editText returns data, the content of c.editedFile, with the wanted change. Both texts must load.
func (c *Config) editText(data []byte, wanted configfile.Change) ([]byte, error) {
	path := c.editedFile()
	// The flags and CORDON_* variables of this one call must not end up in the file.
	opts := Options{Environ: c.pathVariables()}
	bare, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	lower, err := bare.readFiles()
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(lower, func(f file) bool { return f.name == path }); i >= 0 {
		lower = lower[:i]
	}
	load := func(text []byte) (*Config, error) {
		root, err := configfile.Parse(path, text)
		if err != nil {
			return nil, err
		}
		return build(opts, append(slices.Clip(lower), file{name: path, root: root}))
	}
	before, err := load(data)
	if err != nil {
		return nil, err
	}
	edited, err := configfile.Apply(path, data, before.changesFor(wanted, path)...)
	if err != nil {
		return nil, err
	}
	if _, err := load(edited); err != nil {
		return nil, fmt.Errorf("nothing was changed, because the result would not load: %w", err)
	}
	return edited, nil
}

// pathVariables returns the environment without the variables that set configuration keys. The rest is still needed
// to expand paths.
func (c *Config) pathVariables() []string {
	list := []string{}
	for name, value := range c.environ {
		if !isOwnVariable(name) && !strings.HasPrefix(name, "FRIDAY_") {
			list = append(list, name+"="+value)
		}
	}
	return list
}

// setIn reports whether the file at path sets key.
func (c *Config) setIn(key, path string) bool {
	return slices.ContainsFunc(c.origins[key], func(o origin) bool { return strings.HasPrefix(o.place, path+":") })
}

// changesFor returns the changes to the file at path that have the wanted effect on c, and no other effect.
func (c *Config) changesFor(wanted configfile.Change, path string) []configfile.Change {
	var changes []configfile.Change
	// A file that lists commands and names no profile denies unlisted commands (see mergeFile). Writing the profile
	// keeps a first list from switching that on, and writing commands.unlisted keeps the profile from switching it off.
	if !c.setIn("profile", path) {
		if wanted.Key != "profile" {
			changes = append(changes, configfile.Change{Key: "profile", Values: []string{quote(c.Profile)}})
		}
		const unlisted = "commands.unlisted"
		if strings.HasPrefix(c.origin(unlisted), path+", ") && wanted.Key != unlisted {
			changes = append(changes, configfile.Change{Key: unlisted, Values: []string{quote(string(Deny))}})
		}
	}
	if !wanted.IsList {
		return append(changes, wanted)
	}

	list := c.field(wanted.Key)
	var present, items []string
	for i := range list.value.Len() {
		present = append(present, string(field{value: list.value.Index(i)}.json()))
	}
	// A file's list replaces that of the lower layers, so a new list starts as a copy of theirs.
	if !c.setIn(wanted.Key, path) && list.tag.Get("merge") != "add" {
		items = slices.Clone(present)
	}
	for _, item := range wanted.Values {
		if !slices.Contains(present, item) && !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	if len(items) == 0 {
		return changes
	}
	return append(changes, configfile.Change{Key: wanted.Key, Values: items, IsList: true})
}
