package policy

import (
	"encoding"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// A field is a key of the configuration, or a section of keys, with the place that holds its value.
type field struct {
	key   string
	value reflect.Value
	tag   reflect.StructTag
}

func (c *Config) root() field { return fieldOf(c) }

// fieldOf returns the section whose keys are the fields of a struct.
func fieldOf[T any](section *T) field { return field{value: reflect.ValueOf(section).Elem()} }

func (f field) isSection() bool { return f.value.Kind() == reflect.Struct }

// isChoice reports whether f holds one word out of those in its "oneof" tag.
func (f field) isChoice() bool { return f.value.Kind() == reflect.String && f.tag.Get("oneof") != "" }

func (f field) name() string { return f.key[strings.LastIndexByte(f.key, '.')+1:] }

func (f field) children() []field {
	var fields []field
	for i := range f.value.NumField() {
		tag := f.value.Type().Field(i).Tag
		if name, _, _ := strings.Cut(tag.Get("json"), ","); name != "" {
			fields = append(fields, field{strings.TrimPrefix(f.key+"."+name, "."), f.value.Field(i), tag})
		}
	}
	return fields
}

// keys lists everything beneath f that holds a value.
func (f field) keys() []field {
	if !f.isSection() {
		return []field{f}
	}
	var fields []field
	for _, child := range f.children() {
		fields = append(fields, child.keys()...)
	}
	return fields
}

// element returns a new, empty member for a list or a map.
func (f field) element() field {
	return field{f.key, reflect.New(f.value.Type().Elem()).Elem(), f.tag}
}

// setText parses text into f, which must hold a single value.
func (f field) setText(text string) error {
	if parser, ok := f.value.Addr().Interface().(encoding.TextUnmarshaler); ok {
		return parser.UnmarshalText([]byte(text))
	}
	if strings.ContainsRune(text, 0) {
		return fmt.Errorf("%q contains a NUL byte", text)
	}
	word := strings.ToLower(strings.TrimSpace(text))
	switch f.value.Kind() {
	case reflect.String:
		if choices := strings.Fields(f.tag.Get("oneof")); len(choices) > 0 {
			i := slices.IndexFunc(choices, func(choice string) bool { return foldWord(choice) == foldWord(word) })
			if i < 0 {
				return fmt.Errorf("%q is not one of %s", text, strings.Join(choices, ", "))
			}
			text = choices[i]
		}
		f.value.SetString(text)
	case reflect.Bool:
		yes := slices.Contains([]string{"true", "yes", "on", "1"}, word)
		if !yes && !slices.Contains([]string{"false", "no", "off", "0"}, word) {
			return fmt.Errorf("%q is not true or false", text)
		}
		f.value.SetBool(yes)
	case reflect.Int64:
		n, err := strconv.ParseInt(word, 10, 64)
		if err != nil || n < 0 {
			return fmt.Errorf("%q is not a whole number of 0 or more", text)
		}
		f.value.SetInt(n)
	case reflect.Float64:
		n, err := strconv.ParseFloat(word, 64)
		if err != nil || !(n >= 0) || math.IsInf(n, 0) {
			return fmt.Errorf("%q is not a number of 0 or more", text)
		}
		f.value.SetFloat(n)
	default:
		return fmt.Errorf("%q is a single value, where %s is expected", text, f.shape())
	}
	return nil
}

// foldWord drops case and separators, so that "Read-Only", "readonly" and "read_only" are equal.
func foldWord(word string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || r == ' ' {
			return -1
		}
		return r
	}, strings.ToLower(word))
}

func (f field) shape() string {
	switch f.value.Kind() {
	case reflect.Struct, reflect.Map:
		return "a section of keys and values"
	case reflect.Slice:
		return "a list"
	}
	return "a single value"
}

// suggest returns the end of the message for the unknown key name in section: the nearest key, or else all of them.
func suggest(name string, section, root field) string {
	const nearEnough = 2
	best, bestDistance := "", nearEnough+1
	// The section's own keys come first, and so win a tie with a key that belongs elsewhere.
	for _, f := range append(section.children(), root.keys()...) {
		if d := editDistance(foldWord(name), foldWord(f.name())); d < bestDistance && d < len(name)/2+1 {
			best, bestDistance = f.key, d
		}
	}
	if best != "" {
		return fmt.Sprintf("did you mean %q?", best)
	}
	var names []string
	for _, f := range section.children() {
		names = append(names, f.name())
	}
	return "the keys here are " + strings.Join(names, ", ")
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

// content says what an empty f lacks.
func (f field) content() string {
	if f.value.Kind() == reflect.Slice {
		return "entries"
	}
	return "a value"
}
