package shell

import (
	"cmp"
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/word"
)

// items splits input into lines, or into words. Past limit, the rest is one unknown item.
func items(input string, byWord bool, limit int) []word.Value {
	pieces := strings.SplitSeq(input, "\n")
	if byWord {
		pieces = strings.FieldsSeq(input)
	}
	var values []word.Value
	for piece := range pieces {
		if len(values) == limit {
			return append(values, word.Value{Text: word.Unknown})
		}
		if byWord {
			piece = strings.Trim(piece, `"'`)
		}
		if piece != "" {
			// A pattern here stands for the names that an earlier command printed.
			values = append(values, word.Value{Text: piece, Glob: word.IsPattern(piece)})
		}
	}
	if len(values) == 0 {
		return scalar(word.Unknown)
	}
	return values
}

// feed runs body, whose commands get their operands from feeder.
func (w *walker) feed(feeder Feeder, body func()) {
	w.nested(func() {
		w.feeder, w.in = feeder, ""
		w.subshell(body)
	})
}

// runEach runs a command once for each value, which takes the place of the marker.
func (w *walker) runEach(c *Call, template []word.Value, marker string, values []word.Value) {
	for _, value := range values {
		words := slices.Clone(template)
		for i, v := range words {
			count := strings.Count(v.Text, marker)
			if !w.spend(0, fieldCost+len(v.Text)+count*len(value.Text)) {
				return
			}
			if count > 0 {
				text := strings.ReplaceAll(v.Text, marker, value.Text)
				words[i] = word.Value{Text: text, Glob: v.Glob || value.Glob, Source: v.Source, Span: v.Span}
			}
		}
		if len(words) > 0 && w.feeder == FindExec {
			// The finding belongs to the whole find command, which picks the files.
			words[0].Span = c.Span
		}
		w.run(words, byExec)
	}
}

func (w *walker) xargs(c *Call) {
	parsed := opt.Spec{
		Valued:   "-a -d -E -I -J -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars --process-slot-var",
		Attached: "-i -e -l", Abbrev: true, Stop: true,
	}.Parse(c.Args)
	if len(parsed.Operands) == 0 {
		w.write(w.in)
		return
	}
	input := w.in
	if file, ok := parsed.Value("-a --arg-file"); ok {
		input, _ = w.content(file)
	}
	marker, replaces := parsed.Value("-I -J -i --replace")
	values := items(input, !replaces && !parsed.Has("-0 -d --null --delimiter"), maxBraceWords)
	for i := range values {
		values[i].Span = c.Span
	}
	w.feed(Xargs, func() {
		if replaces {
			w.runEach(c, parsed.Operands, cmp.Or(marker.Text, "{}"), values)
		} else {
			w.run(slices.Concat(parsed.Operands, values), byExec)
		}
	})
}

// parallel follows GNU parallel, which hands its command to a shell.
func (w *walker) parallel(c *Call) {
	template := opt.Spec{Valued: "-j -P -n -N -L -S -a -I -d --jobs --sshlogin --joblog --halt --delay --timeout", Stop: true}.
		Parse(c.Args).Operands
	values := items(w.in, false, maxBraceWords)
	if i := slices.IndexFunc(template, func(v word.Value) bool { return strings.HasPrefix(v.Text, ":::") }); i >= 0 {
		template, values = template[:i], template[i+1:]
	}
	command := word.Join(template)
	if command != "" && !strings.Contains(command, "{}") {
		command += " {}"
	}
	w.feed(Xargs, func() {
		for _, value := range values {
			if !w.spend(1, len(command)) {
				return
			}
			if command == "" {
				w.shell(source{text: value.Text, origin: c.Span}, nil)
			} else if value.Text != ":::" {
				w.shell(source{text: strings.ReplaceAll(command, "{}", `"$1"`), origin: c.Span}, list{value})
			}
		}
	})
}
