package shell

import (
	"cmp"
	"encoding/base64"
	"path"
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/word"
)

// output collects what commands write to a pipe, a file or a substitution.
type output struct {
	strings.Builder
	branches int
	// varied is set when some of the lines may be missing or changed in a real run.
	varied bool
	// reader is the last command that made some of it from the files that it names.
	reader *Call
}

func (w *walker) newOutput() *output { return &output{branches: w.branches} }

func (o *output) vary() {
	if o != nil {
		o.varied = true
	}
}

func (w *walker) write(text string) {
	if w.out == nil || !w.spend(0, len(text)) {
		return
	}
	if w.branches > w.out.branches {
		w.out.vary()
	}
	w.out.WriteString(text)
}

// emit works out what a call writes, to files and to standard output.
func (w *walker) emit(c *Call) {
	if c.Program == "curl" || c.Program == "wget" {
		w.download(c)
		return
	}
	w.touchFiles(c)
	if w.out == nil {
		return
	}
	if word.In(c.Program, lineFilters) || word.In(c.Program, "cat awk sed cut jq yq paste nl iconv") {
		w.out.reader = c
	}
	w.write(w.outputOf(c))
}

const (
	// silentPrograms write nothing of interest to standard output.
	silentPrograms = ": true false exit return break continue sleep mkdir rm touch chmod cp mv exec wait"
	// lineFilters pass on some of their input's lines, unchanged.
	lineFilters = "grep egrep fgrep rg head tail sort uniq tac shuf"
	// fileReaders put something made from their file operands on standard output.
	fileReaders = "tar zip gzip bzip2 xz zstd base64 base32 xxd od hexdump strings awk sed cut jq openssl gpg dd pv " +
		"zcat gunzip bzcat xzcat more less nl paste"
)

func (w *walker) outputOf(c *Call) string {
	if word.In(c.Program, silentPrograms) {
		return ""
	}
	if text, ok := w.pathOutput(c); ok {
		return text + "\n"
	}
	if len(w.hashed) > 0 && (word.In(c.Program, digestPrograms) || c.Program == "openssl") {
		return word.Digest + "\n"
	}
	if hole := cmp.Or(origin(c), secretOrigin(c)); hole != "" {
		return hole + word.Taints(w.in)
	}
	if statement := generatedSQL(c); statement != "" {
		return statement + ";\n" + word.Unknown + "\n"
	}
	switch c.Program {
	case "echo":
		return echo(c.Args)
	case "printf":
		return w.printf(opt.Spec{Stop: true}.Parse(c.Args).Operands)
	case "tee":
		return w.in
	case "cat":
		if operands := opt.GNU(c.Args, "").Operands; len(operands) > 0 {
			text := w.contents(operands)
			if text != "" {
				// Something unseen may have changed a file since the script wrote it.
				w.out.vary()
			}
			return text
		}
		return w.in
	}
	if word.In(c.Program, lineFilters) {
		return w.filter(c)
	}
	input := w.in
	if word.In(c.Program, fileReaders) {
		input += w.contents(c.Args)
	}
	switch prefix, suffix, wraps := sedWrapping(c); {
	case wraps:
		return w.wrapLines(prefix, suffix)
	case word.Has(w.in, word.Every) && c.Program == "awk" && strings.ContainsAny(word.Join(c.Args), "/=~"):
		return word.Unknown + "\n"
	case word.Has(w.in, word.Below+word.Every) && word.In(c.Program, "tr sed cut awk"):
		// These reshape a list of names more often than they pick from it.
		return w.in
	case decodes(c):
		return decoded(c, input)
	case word.In(c.Program, "tr sed") && w.in != "" && word.Known(w.in):
		// An edit may well leave the text as it is.
		w.out.vary()
		return w.in
	}
	return word.Unknown + word.Taints(input) + "\n"
}

// sedWrapping recognises s/^/prefix/ and s/.*/prefix&suffix/, which turn names into commands.
func sedWrapping(c *Call) (prefix, suffix string, ok bool) {
	if c.Program != "sed" || len(c.Args) == 0 {
		return "", "", false
	}
	script := c.Args[len(c.Args)-1].Text
	if len(script) < 2 || script[0] != 's' {
		return "", "", false
	}
	parts := strings.SplitN(script, script[1:2], 4)
	if len(parts) < 4 {
		return "", "", false
	}
	if parts[1] == "^" {
		return parts[2], "", true
	}
	prefix, suffix, ok = strings.Cut(parts[2], "&")
	return prefix, suffix, ok && parts[1] == ".*"
}

func (w *walker) wrapLines(prefix, suffix string) string {
	var b strings.Builder
	for _, line := range items(w.in, false, maxOptions) {
		if w.spend(0, len(prefix)+len(suffix)) {
			b.WriteString(prefix + line.Text + suffix + "\n")
		}
	}
	return b.String()
}

// pathOutput returns the output of programs that print names of files.
func (w *walker) pathOutput(c *Call) (string, bool) {
	if !word.In(c.Program, "pwd mktemp whoami hostname uname which command type dirname basename realpath readlink ls git") {
		return "", false
	}
	parsed := opt.Spec{}.Parse(c.Args)
	first := parsed.Operand(0)
	switch c.Program {
	case "pwd":
		return c.Dir, true
	case "mktemp":
		return word.Temp, true
	case "which", "command", "type":
		return word.NonEmpty + "/" + first, true
	case "dirname":
		return parentOf(first), true
	case "basename":
		if word.Known(first) && len(parsed.Operands) == 1 {
			return path.Base(first), true
		}
	case "realpath", "readlink":
		return place.Resolve(c.Dir, first), true
	case "ls":
		return listing(parsed), true
	case "git":
		return w.gitOutput(c)
	}
	return word.NonEmpty, true
}

func parentOf(name string) string {
	switch {
	case strings.Contains(name, "/"), word.Known(name):
		return path.Dir(name)
	case word.Has(name, word.Home+word.Cwd+word.Temp):
		return name + "/.."
	}
	return word.NonEmpty
}

func listing(ls opt.Parsed) string {
	if len(ls.Operands) == 0 {
		return "*"
	}
	names := make([]string, len(ls.Operands))
	for i, operand := range ls.Operands {
		names[i] = word.Some
		if operand.Glob || ls.Has("-d") {
			names[i] = operand.Text
		}
	}
	return strings.Join(names, "\n")
}

// filter returns the lines that grep, head and their like may pass on.
func (w *walker) filter(c *Call) string {
	parsed := opt.Spec{Valued: "-n -c -e -m -k -A -B -C"}.Parse(c.Args)
	files := parsed.Operands
	greps := strings.HasSuffix(c.Program, "grep") || c.Program == "rg"
	if greps && !parsed.Has("-e") && len(files) > 0 {
		files = files[1:]
	}
	input := w.in
	if len(files) > 0 {
		input = w.contents(files)
	}
	w.out.vary()
	switch {
	case greps && parsed.Has("-l -L --files-with-matches") && len(files) > 0:
		return files[0].Text + "/" + word.Below + "/" + word.Some + "\n"
	case input == "":
		return word.Unknown + "\n"
	case parsed.Has("-v --invert-match") || word.In(c.Program, "sort uniq tac"):
		return input
	case strings.HasSuffix(input, "/*\n") || input == "*\n":
		return strings.TrimSuffix(input, "*\n") + word.Some + "\n"
	}
	return strings.ReplaceAll(input, word.Every, word.Unknown)
}

func decodes(c *Call) bool {
	switch c.Program {
	case "base64", "base32", "basenc", "gzip", "xz", "bzip2", "zstd":
		return opt.GNU(c.Args, "").Has("-d -D --decode --decompress")
	case "openssl", "gpg":
		return word.AnyIn(c.Args, "-d --decrypt")
	case "tr":
		// These ranges rotate the alphabet.
		return strings.Contains(strings.ToLower(word.Join(c.Args)), "n-z")
	case "xxd":
		return slices.ContainsFunc(c.Args, func(v word.Value) bool { return strings.HasPrefix(v.Text, "-r") })
	}
	return word.In(c.Program, "rev uudecode zcat gunzip bzcat xzcat")
}

// decoded marks the output of a decoder. Unpacking a file is not hiding it, so that stays unknown.
func decoded(c *Call, input string) string {
	if word.Like(c.Program, "*z*") && !word.Has(input, word.Decoded) {
		return word.Unknown + word.Taints(input) + "\n"
	}
	text := word.Decoded + word.Taints(input) + "\n"
	if plain, err := base64.StdEncoding.DecodeString(strings.TrimSpace(input)); err == nil && c.Program == "base64" {
		// What it decodes to is judged too, on a line of its own.
		text += word.Sanitize(strings.ToValidUTF8(strings.ReplaceAll(string(plain), "\x00", ""), "")) + "\n"
	}
	return text
}

func echo(args []word.Value) string {
	flags := ""
	for len(args) > 0 && opt.IsOption(args[0].Text) && strings.Trim(args[0].Text[1:], "neE") == "" {
		flags, args = args[0].Text+flags[:min(len(flags), maxNesting)], args[1:]
	}
	text := word.Join(args)
	if strings.Contains(flags, "e") {
		text = unescapeEcho(text)
	}
	if strings.Contains(flags, "n") {
		return text
	}
	return text + "\n"
}

// unescapeEcho decodes the escapes of echo -e, where an octal number starts with a zero.
func unescapeEcho(text string) string {
	return word.Unescape(strings.ReplaceAll(text, `\01`, `\1`))
}

func (w *walker) printf(args []word.Value) string {
	if len(args) == 0 {
		return ""
	}
	format := word.Unescape(args[0].Text)
	var b strings.Builder
	for args = args[1:]; w.spend(0, len(format)); {
		rest := formatOnce(&b, format, args)
		if len(rest) == 0 || len(rest) == len(args) {
			break
		}
		args = rest
	}
	return b.String()
}

// formatOnce writes one pass of a printf format, and returns the arguments that it did not use.
func formatOnce(b *strings.Builder, format string, args []word.Value) []word.Value {
	for {
		before, after, found := strings.Cut(format, "%")
		b.WriteString(before)
		verb := strings.TrimLeft(after, "-+ #0123456789.")
		if !found || verb == "" {
			return args
		}
		format = verb[1:]
		if verb[0] == '%' {
			b.WriteByte('%')
			continue
		}
		arg := ""
		if len(args) > 0 {
			arg, args = args[0].Text, args[1:]
		}
		switch plain := len(verb) == len(after); {
		case plain && verb[0] == 'b':
			b.WriteString(unescapeEcho(arg))
		case plain && verb[0] == 'q':
			b.WriteString(word.Quote(arg, false))
		case plain && verb[0] == 's':
			b.WriteString(arg)
		default:
			b.WriteString(word.NonEmpty + word.Taints(arg))
		}
	}
}
