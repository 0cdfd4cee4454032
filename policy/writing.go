package policy

import (
	"slices"
	"strings"

	"github.com/cordon/cordon/vet"
)

// A writer says how a program that is usually listed as reading can write.
type writer struct {
	// short holds the letters that write, and valued those after which the rest of the word is a value.
	short, valued string
	// long options may be abbreviated. words must match whole, or end in "=" and match as a prefix.
	long, words []string
	// operands is the position, from 1, of the operand that names an output file, or 0 if there is none.
	operands int
}

func writerFor(program string) writer {
	switch program {
	case "sed":
		return writer{short: "i", valued: "efl", long: []string{"--in-place"}}
	case "perl", "ruby":
		return writer{short: "i", valued: "eEIMmFCrx"}
	case "awk", "gawk":
		return writer{words: []string{"inplace", "-iinplace"}}
	case "yq":
		return writer{short: "i", valued: "op", long: []string{"--inplace", "--in-place"}}
	case "find":
		return writer{words: []string{"-delete", "-fls", "-fprint", "-fprint0", "-fprintf"}}
	case "sort":
		return writer{short: "o", valued: "ktST", long: []string{"--output"}}
	case "shuf", "iconv", "tree", "info", "time":
		return writer{short: "o", valued: "ftinLPI", long: []string{"--output"}}
	case "less":
		return writer{short: "oO", valued: "pPtT", long: []string{"--log-file"}}
	case "git":
		return writer{words: []string{"--output", "--output="}}
	case "curl":
		words := []string{"--output", "--remote-name", "--remote-name-all", "--dump-header", "--cookie-jar"}
		return writer{short: "oODc", valued: "AbdeFHmuwXx", words: words}
	case "tar":
		long := []string{"--extract", "--create", "--append", "--update", "--delete"}
		return writer{short: "xcruA", valued: "fCTX", long: long}
	case "dd":
		return writer{words: []string{"of="}}
	case "file":
		return writer{short: "C", valued: "efFmP", long: []string{"--compile"}}
	case "uniq":
		return writer{valued: "fsw", operands: 2}
	case "xxd":
		return writer{valued: "cglso", operands: 2}
	case "tee":
		return writer{operands: 1}
	}
	return writer{}
}

// writingOption returns the argument that makes a call write, or "". The table need not be complete:
// where writing needs approval, a write that it misses fails on a read-only mount.
func writingOption(call vet.Invocation) string {
	w := writerFor(call.Program)
	var operandCount int
	var optionsEnded, isValue bool
	for i, value := range call.Args {
		arg, _ := value.Literal()
		if call.Program == "tar" && i == 0 && !strings.HasPrefix(arg, "-") {
			arg = "-" + arg
		}
		name, _, _ := strings.Cut(arg, "=")
		switch {
		case slices.Contains(w.words, arg) || name != arg && slices.Contains(w.words, name+"="):
			return arg
		case isValue:
			isValue = false
		case optionsEnded || !strings.HasPrefix(arg, "-") || arg == "-":
			operandCount++
			if operandCount == w.operands && !isSink(arg) && arg != "-" {
				return value.String()
			}
		case arg == "--":
			optionsEnded = true
		case strings.HasPrefix(arg, "--"):
			if slices.ContainsFunc(w.long, func(long string) bool { return strings.HasPrefix(long, name) }) {
				return name
			}
		default:
			at := strings.IndexAny(arg, w.short+w.valued)
			if at > 0 && strings.ContainsRune(w.short, rune(arg[at])) {
				return "-" + arg[at:at+1]
			}
			isValue = at == len(arg)-1
		}
	}
	return ""
}
