package policy

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// environ is the environment that cordon was started with.
type environ map[string]string

func newEnviron(list []string) environ {
	env := environ{}
	for _, variable := range list {
		if name, value, ok := strings.Cut(variable, "="); ok {
			env[name] = value
		}
	}
	return env
}

// mergeEnviron applies CORDON_<SECTION>_<KEY>. A variable adds to a list.
func (c *Config) mergeEnviron() (err error) {
	for _, f := range c.root().keys() {
		name := "CORDON_" + strings.ToUpper(strings.ReplaceAll(f.key, ".", "_"))
		// Scripts use CORDON_VERSION for the release that they install.
		if text := c.environ[name]; text != "" && f.key != "version" {
			err = errors.Join(err, c.mergeText(f, text, ",", name))
		}
	}
	return err
}

// mergeText sets a key, or adds to a list the items that separators divide text into.
func (c *Config) mergeText(f field, text, separators, place string) error {
	var err error
	isList := f.value.Kind() == reflect.Slice
	if isList {
		for _, item := range strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(separators, r) }) {
			if item = strings.TrimSpace(item); item != "" {
				member := f.element()
				err = errors.Join(err, member.setText(item))
				f.value.Set(reflect.Append(f.value, member.value))
			}
		}
	} else {
		err = f.setText(text)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", place, err)
	}
	c.record(f.key, origin{place: place}, isList)
	return nil
}

// commandEnv returns the whole environment of a command, but for PWD.
func (c *Config) commandEnv(user, home string) []string {
	env := environ{"PATH": defaultPath, "HOME": home, "USER": user, "LOGNAME": user, "SHELL": "/bin/bash"}
	for _, pattern := range slices.Concat(c.Environment.Inherit, c.Environment.Allow) {
		prefix, isWild := strings.CutSuffix(pattern, "*")
		for name, value := range c.environ {
			// A pattern never passes on cordon's own settings and tokens.
			ours := strings.HasPrefix(name, "CORDON_") || strings.HasPrefix(name, "CMD_LINE_")
			if name == pattern || isWild && strings.HasPrefix(name, prefix) && !ours {
				env[name] = value
			}
		}
	}
	maps.Copy(env, c.Environment.Set)
	delete(env, "PWD")

	var list []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		list = append(list, name+"="+env[name])
	}
	return list
}
