package policy

import (
	"bytes"
	"encoding/json"
	"reflect"
)

// A Setting is one key of the merged configuration.
type Setting struct {
	Key   string          `json:"key"`
	Value json.RawMessage `json:"value"`
	// Origin names the files and lines, variables or flags that the value came from.
	Origin string `json:"origin"`
}

// Settings lists every key. The values in environment.set are left out, since they may be secrets.
func (c *Config) Settings() []Setting {
	shown := *c
	shown.Environment.Set = map[string]string{}
	for name := range c.Environment.Set {
		shown.Environment.Set[name] = "(set)"
	}
	var settings []Setting
	for _, f := range shown.root().keys() {
		settings = append(settings, Setting{f.key, f.json(), c.origin(f.key)})
	}
	return settings
}

// json returns the value as JSON, which YAML reads too.
func (f field) json() []byte {
	switch kind := f.value.Kind(); {
	case kind == reflect.Slice && f.value.Len() == 0:
		return []byte("[]")
	case kind == reflect.Map && f.value.Len() == 0:
		return []byte("{}")
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(f.value.Interface()) // every type in Config can be encoded
	return bytes.TrimSpace(text.Bytes())
}
